"""The Airflow DAG of which the deployment's benchmark makes its copies. It is never due while that runs."""

import itertools
from datetime import date

from probes import Asset, Quick, manual

with manual("estate", schedule=f"0 0 1 {(date.today().month + 5) % 12 + 1} *", tags=["estate"]):  # noqa: DTZ011
    tasks = [Quick(task_id=f"step_{number}") for number in range(9)]
    tasks.append(Quick(task_id="step_9", outlets=[Asset("original")]))
    for first, second in itertools.pairwise(tasks):
        first >> second
