"""What a watcher needs from Airflow, on every version."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol, TypeAlias

from sla_triggers.model.snapshot import Instance, Run

#: By run id, then task id. What does not exist is left out.
InstancesByRun: TypeAlias = dict[str, dict[str, list[Instance]]]


class WatcherKey(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str


class StateReader(Protocol):
    """Every method but ``can_tell_times`` blocks. All but ``with_times`` work in the triggerer as on a worker."""

    def read_tasks(self, dag_id: str, run_ids: Collection[str], task_ids: Collection[str]) -> InstancesByRun: ...

    def read_run_state(self, dag_id: str, run_id: str) -> str: ...

    def read_own_run(self, task_instance: Any) -> Any:
        """Return Airflow's run for the task instance of a trigger that started without a worker."""

    def can_tell_times(self, run: Run) -> bool:
        """Whether ``with_times`` can add anything to what ``read_tasks`` gave."""

    def with_times(self, dag_id: str, run: Run, instance: Instance) -> Instance:
        """Add the exact start and end. Only on a worker."""

    def get_xcom(self, watcher: WatcherKey, key: str) -> Any:
        """Both XCom methods bypass a custom XCom backend, because reports read Airflow's own table."""

    def set_xcom(self, watcher: WatcherKey, key: str, value: Any) -> None: ...
