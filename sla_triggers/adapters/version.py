"""Which Airflow this is, and what it can do."""

from __future__ import annotations

import re

import airflow

#: The version's numbers without any suffix, such as ``b2`` or ``+astro.1``.
RELEASE = tuple(int(number) for number in re.findall(r"\d+", airflow.__version__)[:3])
VERSION = RELEASE[:2]
AIRFLOW_3 = VERSION >= (3, 0)

#: 3.1 and 3.2 ignore ``start_from_trigger``, and 3.0 tells such a trigger nothing about its run.
CAN_START_IN_TRIGGERER = not AIRFLOW_3 or VERSION >= (3, 3)
#: A task that ends in the triggerer sends the DAG processor a callback, which 3.0 takes for a parse that found no DAG.
#: The processor can then deactivate every DAG of the file.
CAN_END_IN_TRIGGERER = VERSION != (3, 0)
#: An XCom belongs to one attempt, so a retry or a clear hides the record.
XCOMS_BELONG_TO_AN_ATTEMPT = VERSION >= (3, 4)
#: The supervisor of 3.0 fails a task whose process is killed, as for lack of memory, whatever its ``retries``.
RETRIES_KILLED_TASKS = VERSION != (3, 0)
HAS_ASYNC_NOTIFIERS = VERSION >= (3, 1)
#: A run that ``TriggerDagRunOperator`` starts is manual, and 3.0 names no user for any run. 3.2 names the parent's.
TASKS_CAN_TELL_WHO_STARTED_A_RUN = VERSION not in ((3, 0), (3, 2))

#: 3.0 answers a DAG's callback about Variables and Connections, but not about tasks or XComs.
DAG_CALLBACKS_CAN_READ_TASKS = VERSION != (3, 0)


def refuse_unsupported_airflow() -> None:
    """The package's metadata excludes these releases too, but Airflow can be changed after the install."""
    if (3, 0, 0) <= RELEASE < (3, 0, 5):
        raise RuntimeError(
            f"sla_triggers cannot run on Airflow {airflow.__version__}. The triggerer of 3.0.0 to 3.0.4 cannot save an "
            "XCom or a Variable, and the first save would stop every trigger on it. Upgrade Airflow to 3.0.6 or later."
        )
