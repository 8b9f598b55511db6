"""Why work is late."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeAlias

from sla_triggers.spec.choices import CauseKind
from sla_triggers.text.durations import format_rounded

_NEEDS_A_PERSON = (
    CauseKind.FAILED,
    CauseKind.SKIPPED,
    CauseKind.PAUSED,
    CauseKind.IMPORT_ERROR,
    CauseKind.NO_PRODUCER,
    CauseKind.SCHEDULER_DOWN,
)


@dataclass(frozen=True)
class Cause:
    """What lost the time, or one step of the chain between that and the late work. What is not known is None."""

    kind: CauseKind
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    url: str | None = None
    #: With ``no_producer``, the asset that has none. With ``no_run``, the asset that an ``a & b`` waits for anew.
    asset: str | None = None
    #: The assets that this step has yet to update, and that the late work is waiting for.
    late_assets: tuple[str, ...] = ()
    map_index: int = -1
    #: The task instance's state, such as ``deferred`` or ``up_for_retry``.
    state: str | None = None
    is_sensor: bool = False
    log_url: str | None = None
    #: When the task failed, or the DAG was paused.
    since: datetime | None = None
    paused_by: str | None = None
    #: The type of the task's exception. The first line of its text is here only with ``[sla_triggers] error_text``.
    error: str | None = None
    error_text: str | None = None
    #: The number of the try that failed, and how many are allowed in all. Airflow's own ``max_tries`` is one less.
    tries: int | None = None
    max_tries: int | None = None
    #: How many of the DAG's runs in a row have failed since the work became due, and whether another is under way.
    failed_runs: int = 0
    is_running_again: bool = False
    #: How long the task has taken, and how long it usually takes. With no task, ``took`` is how late the run started.
    took: timedelta | None = None
    usually_takes: timedelta | None = None

    @property
    def has_stopped(self) -> bool:
        """True if the work will not go on by itself, so that no finish can be expected."""
        return self.kind in _NEEDS_A_PERSON and not self.is_running_again

    def __str__(self) -> str:
        match self.kind:
            case CauseKind.RUNNING:
                return f"{self.dag_id} {self._activity()}"
            case CauseKind.SLOW:
                return f"{self.dag_id} {self._time_lost()}"
            case CauseKind.NO_RUN if self.asset:
                return f"{self.dag_id} last ran before all of its inputs were new, and waits for {self.asset} again"
            case CauseKind.FAILED:
                runs = f" in its last {self.failed_runs} runs" if self.failed_runs > 1 else ""
                return f"{self.dag_id} failed{self._at_task()}{runs}"
        return {
            CauseKind.QUEUED: f"{self.dag_id} has a run that is still queued",
            CauseKind.SKIPPED: f"{self.dag_id} skipped " + (self._task() if self.task_id else "its work"),
            CauseKind.PAUSED: f"{self.dag_id} is paused",
            CauseKind.IMPORT_ERROR: f"{self.dag_id} has an import error",
            CauseKind.NO_RUN: f"{self.dag_id} has not started a run",
            CauseKind.NO_PRODUCER: f"No DAG has {self.asset} as an outlet",
            CauseKind.SCHEDULER_DOWN: "The scheduler is down",
        }[self.kind]

    def _task(self) -> str:
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return f"{'sensor' if self.is_sensor else 'task'} {self.task_id}{index}"

    def _at_task(self) -> str:
        return f" at {self._task()}" if self.task_id else ""

    def _activity(self) -> str:
        if self.state == "up_for_retry":
            return f"is waiting to retry {self._task()}"
        if self.state in ("scheduled", "queued"):
            return f"is waiting for a slot to run {self._task()}"
        is_waiting = self.is_sensor or self.state == "up_for_reschedule"
        return f"is still {'waiting' if is_waiting else 'running'}{self._at_task()}"

    def _time_lost(self) -> str:
        took, usual = format_rounded(self.took or timedelta(0)), format_rounded(self.usually_takes or timedelta(0))
        if self.failed_runs:
            return f"lost {took} to a failed run, and was then run again"
        if self.task_id is None:
            return f"started {took} late"
        return f"{'waited' if self.is_sensor else 'spent'} {took}{self._at_task()} (usually {usual})"


#: From the cause to the late work.
Chain: TypeAlias = tuple[Cause, ...]


def late_assets_in(chain: Iterable[Cause]) -> list[str]:
    """Return the names of the assets through which lateness travelled, from the cause to the late work."""
    return [name for step in chain for name in step.late_assets]


def present_cause(chain: Iterable[Cause]) -> Cause | None:
    """Return the first step that still holds the work up. The time may have been lost before it, in finished work."""
    return next((step for step in chain if step.kind != CauseKind.SLOW), None)
