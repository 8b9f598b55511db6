"""What a callback is told."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sla_triggers.facts.snapshot import Run
from sla_triggers.spec.choices import CauseKind, Event, Reason
from sla_triggers.spec.labels import Labels
from sla_triggers.text.durations import ZoneKey
from sla_triggers.text.ids import stable_id


@dataclass(frozen=True)
class TaskState:
    task_id: str
    #: -1 if the task is not mapped, or not yet expanded.
    map_index: int
    state: str | None
    #: The start and the end of the current try, where Airflow tells them.
    start_date: datetime | None = field(default=None, compare=False, repr=False)
    end_date: datetime | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return f"{self.task_id}{index} ({self.state or 'not started'})"


@dataclass(frozen=True)
class Cause:
    """Why work is late: the run or asset upstream that holds it up, or one step of the chain between the two."""

    kind: CauseKind
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    url: str | None = None
    #: With ``no_producer``, the asset that has none.
    asset: str | None = None
    #: The assets that this step has yet to update, and that the late work is waiting for.
    late_assets: tuple[str, ...] = ()

    def __str__(self) -> str:
        task = f" at task {self.task_id}" if self.task_id else ""
        return {
            CauseKind.RUNNING: f"{self.dag_id} is still running{task}",
            CauseKind.QUEUED: f"{self.dag_id} has a run that is queued",
            CauseKind.FAILED: f"{self.dag_id} failed{task}",
            CauseKind.SKIPPED: f"{self.dag_id} skipped " + (f"task {self.task_id}" if self.task_id else "its work"),
            CauseKind.PAUSED: f"{self.dag_id} is paused",
            CauseKind.IMPORT_ERROR: f"{self.dag_id} does not import",
            CauseKind.NO_RUN: f"{self.dag_id} has no run for it",
            CauseKind.NO_PRODUCER: f"No DAG has {self.asset} as an outlet",
            CauseKind.SCHEDULER_DOWN: "The scheduler is down",
        }[self.kind]


def late_assets_in(chain: Iterable[Cause]) -> list[str]:
    """Return the names of the assets through which lateness travelled, from the cause to the late work."""
    return [name for step in chain for name in step.late_assets]


@dataclass(frozen=True)
class SlaAlert:
    """
    Found by callbacks at ``context["sla"]``, and by templates at ``{{ sla }}``.

    :param name: The SLA's name.
    :param dag_id: The watched DAG; for an asset, the monitor.
    :param run_id: The watched run, or None if the alert is about no run.
    :param event: ``"warning"``, ``"miss"`` or ``"recovery"``.
    :param reason: ``"late"``, ``"not_started"``, ``"failed"``, ``"skipped"``, ``"no_run"`` or ``"stale"``; a recovery
        repeats its miss's. A warning can also be ``"unverified"``: the work may be late, and Airflow cannot tell;
        or ``"predicted"``.
    :param deadline: When the work was due.
    :param noticed_at: When the watcher saw what it reports.
    :param tasks: The late task instances; in a recovery, the watched ones.
    :param blocking: The unfinished ancestors of ``tasks`` that wait for nothing unfinished themselves, and
        the failed tasks at the root of any ``upstream_failed``.
    :param alert_id: The same each time that this alert is delivered; use it to drop repeats.
    :param incident_id: Shared by the misses of one incident and its recovery.
    :param summary: At most 1,000 characters for a person: the culprit first, then the deadline.
    :param url: The watched run in the Airflow UI.
    :param asset: The watched asset's name.
    :param cause: Only in a monitor's warnings and misses.
    :param chain: The steps from the cause to the late work, a ``Cause`` for each DAG.
    :param producers: The DAGs that update the asset.
    :param related: The other alerts in this message.
    :param labels: The SLA's, with the DAG's ``owner`` unless they name one.
    :param reminder: 0 for the miss itself, and then 1, 2 and so on.
    :param repeat: True in a monitor's miss or warning if its incident has already had a message about these SLAs.
    :param incident_url: The incident on the page in Airflow's UI. None before Airflow 3.1.1, which has no page.
    :param limit: With a learned limit, what it was.
    :param basis: Where that limit comes from, in words.
    :param expected_at: In a ``"predicted"`` warning, when the work is now expected to be done.
    :param probability: In such a warning, how likely the miss is.
    :param test: True if the alert is a sample from ``sla-triggers test-alert``.
    """

    name: str
    dag_id: str
    run_id: str | None
    event: Event
    reason: Reason
    deadline: datetime
    noticed_at: datetime
    tasks: tuple[TaskState, ...]
    blocking: tuple[TaskState, ...]
    alert_id: str
    incident_id: str
    summary: str
    url: str
    asset: str | None = None
    cause: Cause | None = None
    related: tuple[SlaAlert, ...] = ()
    labels: Labels = field(default_factory=dict, hash=False)
    reminder: int = 0
    limit: timedelta | None = None
    basis: str | None = None
    expected_at: datetime | None = None
    probability: float | None = None
    test: bool = False
    chain: tuple[Cause, ...] = ()
    producers: tuple[str, ...] = ()
    repeat: bool = False
    incident_url: str | None = None

    def __str__(self) -> str:
        return self.summary


def shortened(alert: SlaAlert, most_tasks: int | None) -> SlaAlert:
    related = tuple(shortened(related_alert, most_tasks) for related_alert in alert.related)
    return replace(alert, tasks=alert.tasks[:most_tasks], blocking=alert.blocking[:most_tasks], related=related)


class WorkNames(NamedTuple):
    """How the alerts of one deadline name their work."""

    dag_id: str
    run_id: str | None
    url: str
    #: The zone of the times in a summary, unless the deadline has a zone of its own.
    zone: ZoneKey
    asset: str | None = None
    #: The work in words, if the deadline is for any update and not for one run.
    update: str = ""


def id_in_run(run: Run, *parts: str) -> str:
    """Return an id for something of one watcher in one run. It stays the same through retries and restarts."""
    return stable_id(run.dag_id, run.run_id, run.started_at.isoformat(), run.watcher_id, *parts)
