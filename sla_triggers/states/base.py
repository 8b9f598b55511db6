"""What a watcher needs from Airflow, whichever major it is."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol, TypeAlias

from sla_triggers.core.snapshot import Instance, Run

#: By run id, then task id. What does not exist is left out.
Found: TypeAlias = dict[str, dict[str, list[Instance]]]


class WatcherKey(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str


class StateReader(Protocol):
    """Every method but ``can_tell_times`` blocks. Each works on a worker and in the triggerer, or says not."""

    def read_tasks(self, dag_id: str, run_ids: Collection[str], task_ids: Collection[str]) -> Found: ...

    def read_run_state(self, dag_id: str, run_id: str) -> str: ...

    def read_own_run(self, task_instance: Any) -> Any:
        """Return Airflow's run for the task instance of a trigger that started without a worker."""

    def can_tell_times(self, run: Run) -> bool:
        """Whether ``with_times`` can add anything to what ``read_tasks`` gave."""

    def with_times(self, dag_id: str, run: Run, instance: Instance) -> Instance:
        """Add the exact start and end. Only on a worker."""

    def get_xcom(self, watcher: WatcherKey, key: str) -> Any:
        """Like ``set_xcom``, this passes by any custom XCom backend: reports read records straight from the table."""

    def set_xcom(self, watcher: WatcherKey, key: str, value: Any) -> None: ...
