"""Lists the deadlines that an SLA on an age had, and tells which of them were surely met."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from sla_triggers.facts.metadata import STARTED_BY_ASSETS, AssetEvent, ListTriggers, RunInfo
from sla_triggers.simulation.stored_history import StoredHistory
from sla_triggers.simulation.uneventful import PastDeadline, time_that_must_be_left
from sla_triggers.spec.business_hours import Limit
from sla_triggers.spec.plan import Rule


class SureUpdates:
    """An update makes nothing fresh if it began in a backfill or a rerun. This finds those that surely did not."""

    def __init__(self, history: StoredHistory) -> None:
        self._history = history
        #: By DAG id and run id, what is known of the runs that assets have started.
        self._is_sure: dict[tuple[str, str], bool] = {}

    def of_dag(self, dag_id: str) -> tuple[list[datetime], list[datetime]]:
        """Return the times of the updates that surely count, and of the others."""
        successes = [run for run in self._history.runs_of(dag_id) if run.state == "success"]
        doubtful = {run.run_id for run in self._doubtful(successes)}
        ends = [(run.end, run.run_id in doubtful) for run in successes if run.end]
        return [end for end, is_doubtful in ends if not is_doubtful], [end for end, is_doubtful in ends if is_doubtful]

    def of_asset(self, events: Sequence[AssetEvent]) -> tuple[list[datetime], list[datetime]]:
        """Return the times of the updates that surely count, and of the others."""
        doubtful: set[tuple[str | None, str | None]] = set()
        for dag_id in {event.dag_id for event in events if event.dag_id}:
            doubtful.update(run.key for run in self._doubtful(self._history.runs_of(dag_id)))
        sure = [event.at for event in events if (event.dag_id, event.run_id) not in doubtful]
        return sure, [event.at for event in events if (event.dag_id, event.run_id) in doubtful]

    def _doubtful(self, runs: Iterable[RunInfo], downstream: Collection[str] = ()) -> list[RunInfo]:
        """:param downstream: The DAGs through which the search has come to these runs. Assets can form a circle."""
        unusual = [run for run in runs if run.run_type != "scheduled" or run.is_cleared]
        started_by_assets = (run for run in unusual if run.run_type in STARTED_BY_ASSETS and not run.is_cleared)
        self._follow_upstream([run for run in started_by_assets if run.key not in self._is_sure], downstream)
        triggered = {trigger.triggered for trigger in self._history.read_all(ListTriggers())} if unusual else ()

        def is_sure(run: RunInfo) -> bool:
            is_started_by_a_person = run.run_type == "manual" and run.dag_id not in triggered
            return not run.is_cleared and self._is_sure.get(run.key, is_started_by_a_person)

        return [run for run in unusual if not is_sure(run)]

    def _follow_upstream(self, runs: Sequence[RunInfo], downstream: Collection[str]) -> None:
        """A run brings new data if any update that started it did, so the last of those is enough to be sure."""
        runs = [run for run in runs if run.dag_id not in downstream]
        if not runs:
            return
        makers = {run: events[-1].run if events else None for run, events in self._history.consumed_events(runs)}
        dag_ids = {*downstream, *(run.dag_id for run in runs)}
        doubtful = set(self._doubtful(set(filter(None, makers.values())), dag_ids))
        self._is_sure.update((run.key, maker not in doubtful) for run, maker in makers.items())


def past_ages(
    rule: Rule, limit: Limit, sure: Iterable[datetime], doubtful: Iterable[datetime], first_seen: datetime
) -> list[PastDeadline]:
    """Return a deadline for each gap between two updates."""
    is_sure = dict.fromkeys(doubtful, False) | dict.fromkeys(sure, True)
    if min(is_sure, default=first_seen) >= first_seen:  # With no earlier update, the first age counts from then.
        is_sure[first_seen] = False
    deadlines, time_left = [], time_that_must_be_left(rule)
    for origin, update in itertools.pairwise(sorted(is_sure)):
        due_at = limit.after(origin)
        is_met = is_sure[origin] and is_sure[update] and due_at - update > time_left
        deadlines.append(PastDeadline(origin, due_at, update if is_met else None, update))
    return deadlines
