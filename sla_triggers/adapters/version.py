"""Which Airflow this is, and what it can do."""

from __future__ import annotations

import airflow

VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])
AIRFLOW_3 = VERSION >= (3, 0)

#: 3.1 and 3.2 ignore ``start_from_trigger``, and 3.0 tells such a trigger nothing about its run.
CAN_START_IN_TRIGGERER = not AIRFLOW_3 or VERSION >= (3, 3)
#: Ending there sends the DAG processor a callback, which 3.0 takes for a parse that found no DAG. It can then
#: deactivate every DAG of the file.
CAN_END_IN_TRIGGERER = VERSION != (3, 0)
#: An XCom belongs to one attempt, so a retry or a clear hides the record.
XCOMS_BELONG_TO_AN_ATTEMPT = VERSION >= (3, 4)
HAS_ASYNC_NOTIFIERS = VERSION >= (3, 1)

#: 3.0 answers a DAG's callback about Variables and Connections, but not about tasks or XComs.
DAG_CALLBACKS_CAN_READ_TASKS = VERSION != (3, 0)
