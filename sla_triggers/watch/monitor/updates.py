"""Keeps the promises that span runs: ready by a time of day, and fresh. Each subject always owes its next update."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from sla_triggers.forecast.limits import gaps_between, learn_limit
from sla_triggers.judge.duties import (
    Update,
    counts_from,
    deadline_of,
    first_update,
    hours_of,
    judge_update,
    new_duty,
    own_zone,
    with_cause,
    with_learned_limits,
    zone_of_duty,
)
from sla_triggers.model.choices import IfSkipped, Until
from sla_triggers.model.durations import zone_of
from sla_triggers.model.metadata import AssetEvent, RunInfo
from sla_triggers.model.progress import SHARED
from sla_triggers.model.promise import Duty, DutyKey, Promise, Subject
from sla_triggers.model.snapshot import LONG_AGO, SUCCEEDED, UNSTARTED, Instance
from sla_triggers.model.time_of_day import TimeOfDay, deadline_after, deadline_before, in_zone
from sla_triggers.watch.history import RUNS_LOOKED_BACK_AT
from sla_triggers.watch.messages import Steps
from sla_triggers.watch.monitor.look import MonitorLook, is_pending


class UpdateDuties:
    """Lives for one look."""

    def __init__(self, look: MonitorLook) -> None:
        self._look, self._catalog = look, look.catalog

    def follow(self, promise: Promise, subject: Subject, duties: list[Duty], *, is_selected: bool) -> Steps[None]:
        look = self._look
        # A duty from before an edit, or before a new holiday, gives way to one that is worked out afresh.
        outdated = [duty for duty in duties if is_pending(duty) and not (is_selected and _still_fits(promise, duty))]
        for duty in outdated:
            look.drop(duty)
        todo = deque(sorted((duty for duty in duties if duty not in outdated), key=lambda duty: duty.key.origin))
        history: list[Update] = []
        if is_selected and all(duty.has_successor for duty in todo):
            first, history = yield from self._first_duty(promise, subject)
            todo += [] if first.key in look.state.duties else [first]
        updates = history + (yield from self._recent_updates(promise, subject))
        while todo:
            duty = todo.popleft()
            if duty.progress.awaits_history:
                duty = yield from self._with_limit(promise, duty)
                if duty.progress.closed:  # It is still learning, and begins afresh at the next update.
                    look.keep(promise, duty, [])
                    continue
            done_at = first_update(promise, duty, updates)
            duty, alerts = judge_update(look.monitor_id, promise, duty, done_at, look.times)
            if alerts and not done_at:
                cause = yield from look.causes.of(subject, duty.key.origin)
                alerts = [with_cause(alert, cause, promise, duty) for alert in alerts]
            origin = done_at if promise.since else None if is_pending(duty) else duty.progress.worst.deadline
            if origin and is_selected and not duty.has_successor:
                todo.append(new_duty(promise, duty.key._replace(origin=origin), zone_of_duty(duty)))
                duty = replace(duty, has_successor=True)
            look.keep(promise, duty, alerts)

    def _with_limit(self, promise: Promise, duty: Duty) -> Steps[Duty]:
        """A learned age comes from the gaps between the updates before this one."""
        assert promise.learned is not None
        origin, zone = duty.key.origin, zone_of_duty(duty)
        unnarrowed = replace(promise, tasks=())  # Reading the tasks of so many runs would hold the look up.
        updates = yield from self._history(unnarrowed, duty.key.subject, None, RUNS_LOOKED_BACK_AT)
        gaps = gaps_between((one.at for one in updates if one.at <= origin), hours_of(promise, zone))
        return with_learned_limits(promise, duty, {SHARED: learn_limit(promise.learned, gaps, origin, zone, "gaps")})

    def _first_duty(self, promise: Promise, subject: Subject) -> Steps[tuple[Duty, list[Update]]]:
        look, due = self._look, promise.due
        zone = yield from look.zone_for(promise, subject)
        if isinstance(due, TimeOfDay):
            due = in_zone(due, zone_of(zone))
            origin = deadline_before(due, deadline_after(due, look.now))
            duty = new_duty(promise, DutyKey(promise.name, subject, origin), zone)
            return duty, (yield from self._history(promise, subject, counts_from(due, duty)))
        updates = yield from self._history(promise, subject, None)
        origin = max((one.at for one in updates), default=look.state.first_seen[promise.name, subject])
        return new_duty(promise, DutyKey(promise.name, subject, origin), zone), []

    def _history(
        self, promise: Promise, subject: Subject, since: datetime | None, latest: int = 1
    ) -> Steps[list[Update]]:
        """Return the updates from a moment on, or else the latest."""
        catalog = self._catalog
        if subject.is_asset:
            asset = catalog.assets.get(subject.name)
            # With thousands of assets, a request for each would hold up every deadline for minutes.
            if asset and asset.last_update:
                if asset.last_update == LONG_AGO or (since and asset.last_update < since):
                    return []
                if not since and latest == 1:
                    return [Update(asset.last_update, None)]
            which = {"since": since} if since else {"latest": latest}
            events = (yield from catalog.ask("events", asset_id=asset.asset_id, **which)) if asset else []
            return (yield from self._of_events(promise, events))
        wanted = {"updated_since": since} if since else {"states": ("success",), "latest": latest}
        return (yield from self._of_runs(promise, (yield from catalog.ask("runs", dag_id=subject.name, **wanted))))

    def _recent_updates(self, promise: Promise, subject: Subject) -> Steps[list[Update]]:
        if subject.is_asset:
            return (yield from self._of_events(promise, self._catalog.events.get(subject.name, ())))
        return (yield from self._of_runs(promise, self._look.runs_of(subject.name)))

    def _of_events(self, promise: Promise, events: Iterable[AssetEvent]) -> Steps[list[Update]]:
        updates = []
        for event in events:
            needs_run = promise.since is None and event.dag_id and event.run_id
            updates.append(Update(event.at, (yield from self._look.source_run(event)) if needs_run else None))
        return updates

    def _of_runs(self, promise: Promise, runs: Iterable[RunInfo]) -> Steps[list[Update]]:
        if not promise.tasks:
            return [Update(run.end, run) for run in runs if run.state == "success" and run.end]
        updates = []
        for run in runs:
            graph = yield from self._catalog.shape("graph", run.dag_id)
            watched = self._look.tasks_of(promise, graph) if graph and run.state != "queued" else set()
            tasks = (yield from self._catalog.tasks(run, fresh=self._look.is_at_deadline)) if watched else {}
            if at := _done_at(promise, [one for task_id in watched for one in tasks.get(task_id, ())]):
                updates.append(Update(at, run))
        return updates


def _still_fits(promise: Promise, duty: Duty) -> bool:
    if promise.learned or duty.progress.worst.learned:
        return bool(promise.learned and duty.progress.worst.learned)
    zone = own_zone(promise) or zone_of_duty(duty)
    expected = deadline_of(promise, duty.key.origin, zone), promise.warn_before
    return expected == (duty.progress.worst.deadline, duty.progress.warn_before)


def _done_at(promise: Promise, instances: Sequence[Instance]) -> datetime | None:
    if promise.until == Until.STARTED:
        has_started = all(one.state not in UNSTARTED for one in instances)
        return max((one.start for one in instances if one.start), default=None) if has_started else None
    states = {one.state for one in instances}
    if not states <= SUCCEEDED or ("success" not in states and promise.if_skipped == IfSkipped.MISS):
        return None
    return max((one.end for one in instances if one.end), default=None)
