"""Follows the SLAs that are about each run of a DAG, or about each tick of its schedule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sla_triggers.facts.metadata import ACTIVE, GetRun, GetScheduledRun, ListRuns, ListRunsSince, RunInfo, Tick
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, NO_RUN, Instance, Run
from sla_triggers.incidents.grouping import Ending
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import SHARED, Progress
from sla_triggers.judge.learning import limits_for
from sla_triggers.judge.set_deadline import open_learned, open_sla
from sla_triggers.loop.requests import Compute, Steps
from sla_triggers.monitor.causes import with_cause_of_run
from sla_triggers.monitor.journal import Problem
from sla_triggers.monitor.look import Look, due_of, run_in_words
from sla_triggers.monitor.schedules import INSTANT, keepers_from
from sla_triggers.monitor.updates import arrivals_in, done
from sla_triggers.monitor.work import as_whole, is_about_whole_runs, trusted_end, with_tasks
from sla_triggers.record.monitor_record import Owed, OwedKey, Subject
from sla_triggers.spec.choices import Event, Outcome, Since
from sla_triggers.spec.limits import TooMuchToWatch, check_size
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import TimeOfDay

_RUNS_SEARCHED = 100
_CLEARED = "the run was cleared before the monitor saw how it had ended"


class OwedRuns:
    """What one SLA asks of one DAG's runs, for the length of one look."""

    def __init__(self, look: Look, rule: Rule, subject: Subject) -> None:
        self._look, self._catalog, self._rule = look, look.catalog, rule
        self._subject, self._dag_id = subject, subject.name
        self._first_seen = look.state.first_seen.get((rule.name, subject), look.now)

    def follow(self, known: Sequence[Owed], *, is_selected: bool) -> Steps[None]:
        look = self._look
        todo = {owed.key: owed for owed in known if is_selected or owed.open_checks}
        for owed in known:
            if owed.key not in todo:
                look.drop(owed)
        has_ticks = is_selected and self._rule.since == Since.SCHEDULED_START
        if has_ticks:
            todo |= yield from self._new_ticks(list(todo))
        # The run that a time of day is waiting for can have ended long before the monitor first looks.
        is_first = has_ticks and self._rule.time_of_day and self._first_seen > look.changes_since
        for run in [*((yield from self._latest_runs())[:1] if is_first else ()), *look.catalog.runs_of(self._dag_id)]:
            key = self._key_of(run)
            if key in todo:
                todo[key] = todo[key].but(run_id=run.run_id)
            elif key and is_selected and key not in look.state.decided:
                new = yield from self._of_run(key, run)
                todo |= {key: new} if new else {}
        for owed in todo.values():
            yield from self._judge(owed)
        if has_ticks:  # The next tick may have been dropped just now, and a later one must take its place.
            for owed in (yield from self._new_ticks([key for key in todo if key in look.state.owed])).values():
                yield from self._judge(owed)

    def _key_of(self, run: RunInfo) -> OwedKey | None:
        name, since = self._rule.name, self._rule.since
        if since == Since.SCHEDULED_START:
            return OwedKey(name, self._subject, run.run_after, "" if run.run_type == "scheduled" else run.run_id)
        return OwedKey(name, self._subject, run.start, run.run_id) if run.start and run.state != "queued" else None

    def _of_run(self, key: OwedKey, run: RunInfo) -> Steps[Owed | None]:
        # What was over, or overdue, before that is catch-up, or an old run that someone has touched.
        void_until = max(self._first_seen, self._look.changes_since)
        if self._rule.time_of_day:
            tick = None if key.run_id else (yield from self._owed_tick_after(run.run_after - INSTANT))
            if not (tick and tick.at == run.run_after):
                return None
            return (yield from self._open(key, run, void_until, tick.moved_by))
        has_ended_before = run.state not in ACTIVE and (run.end or key.origin) < void_until
        return None if has_ended_before else (yield from self._open(key, run, void_until))

    def _owed_tick_after(self, moment: datetime) -> Steps[Tick | None]:
        zone = yield from self._look.zone_for(self._rule, self._subject)
        due = due_of(self._rule, zone)
        time_of_day = due if isinstance(due, TimeOfDay) else None
        days_off = self._rule.days_off and self._rule.days_off._replace(timezone=zone)
        while tick := (yield from self._look.schedules.owed_after(self._dag_id, moment, time_of_day)):
            if not (days_off and days_off.holds(tick.at)):
                break
            moment = days_off.end_of_day(tick.at) - INSTANT
        return tick

    def _new_ticks(self, keys: Sequence[OwedKey]) -> Steps[dict[OwedKey, Owed]]:
        """Return what is owed for each tick since the last look, and for the next."""
        look, found = self._look, dict[OwedKey, Owed]()
        if any(key.origin > look.now and not key.run_id for key in keys):
            return found
        moment = max(self._first_seen, look.state.read_until or look.now)
        while tick := (yield from self._owed_tick_after(moment)):
            key, moment = OwedKey(self._rule.name, self._subject, tick.at), tick.at
            if key not in look.state.decided:
                owed = None if key in keys else (yield from self._open(key, None, None, tick.moved_by))
                found |= {key: owed} if owed else {}
                if tick.at > look.now:
                    break
        return found

    def _open(
        self, key: OwedKey, run: RunInfo | None, void_until: datetime | None, moved_by: timedelta = timedelta(0)
    ) -> Steps[Owed | None]:
        """Return None if nothing is owed."""
        rule = self._rule
        if rule.watch:
            rule = with_tasks(self._rule, (yield from self._catalog.graph(self._dag_id)))
            if not rule.tasks:
                return None
        zone = yield from self._look.zone_for(rule, self._subject)
        due, facts = due_of(rule, zone), facts_of(key, run)
        rule = replace(rule, days_off=rule.days_off._replace(timezone=zone)) if rule.days_off else rule
        progress = open_sla(rule, due, replace(facts, tick_moved_by=moved_by), void_until)
        if progress.closed:
            return None
        deadline = progress.worst.deadline
        counts_from = keepers_from(due, deadline, key.origin) if isinstance(due, TimeOfDay) and deadline else None
        progress = progress.but(timezone=zone, decisive=frozenset(), remind_every=rule.remind_every)
        owed = Owed(key, progress, counts_from=counts_from, void_until=void_until)
        return owed.but(run_id=run.run_id, started_at=run.start) if run else owed

    def _judge(self, owed: Owed) -> Steps[None]:
        """What is at hand can show that all is well. An alert needs the run and its tasks read afresh."""
        look, rule = self._look, self._rule
        run = self._catalog.runs.get((self._dag_id, owed.run_id or ""))
        is_to_come = owed.key.origin > look.now and not (owed.run_id or owed.open_checks)
        if is_to_come and not (owed.progress.awaits_history or look.is_due(owed)):
            return None if look.state.owed.get(owed.key) is owed else look.keep(rule, owed)
        owed = (yield from self._with_limits(owed)) if owed.progress.awaits_history else owed
        if owed.progress.awaits_history or (owed.progress.closed and not owed.open_checks):
            return look.keep(rule, owed)
        # A run that the catalog does not have has ended or been deleted. Only a closed miss need not ask which.
        is_unseen = bool(owed.run_id and not run)
        is_due = look.is_due(owed) or (is_unseen and not owed.progress.closed)
        is_still_absent = bool(owed.open_checks and not owed.run_id)
        judged, alerts = (
            (owed, ()) if is_due or is_unseen or is_still_absent else (yield from self._judged(owed, run, fresh=False))
        )
        if is_due or alerts:
            run = yield from self._fresh_run(owed)
            if run is None and (owed.run_id or not (owed.open_checks or (yield from self._is_still_owed(owed)))):
                return look.give_up(owed, Ending(f"{self._dag_id}: run {owed.run_id} has been deleted."))
            owed = owed.but(run_id=run and run.run_id)
            judged, alerts = yield from self._judged(owed, run, fresh=True)
        judged, alerts = yield from self._with_other_runs(owed, judged, alerts)
        explained = []
        for alert in alerts:
            if alert.event != Event.RECOVERY:
                chain = yield from look.diagnose(judged, look.causes.of_run(self._dag_id, run, alert, owed.key.origin))
                alert = with_cause_of_run(alert, chain, owed) if chain else alert
            explained.append(alert)
        return look.keep(rule, judged, explained)

    def _with_limits(self, owed: Owed) -> Steps[Owed]:
        history, progress = self._look.histories.of(self._dag_id), owed.progress
        if history is None:
            return owed
        rule, zone = with_tasks(self._rule, (yield from self._catalog.graph(self._dag_id))), progress.timezone or "UTC"
        earlier = [run for run in history if run.run_id != owed.run_id]
        limits = yield Compute(partial(limits_for, rule, earlier, progress.during, owed.key.origin, zone))
        opened = open_learned(
            replace(rule, days_off=None, in_backfills=True), progress, limits, facts_of(owed.key, None), owed.void_until
        )
        return owed.but(progress=opened.but(timezone=zone, decisive=frozenset()))

    def _judged(self, owed: Owed, run: RunInfo | None, *, fresh: bool) -> Steps[tuple[Owed, Sequence[SlaAlert]]]:
        look, rule = self._look, self._rule
        if run is None:
            return look.judge(rule, owed, look.evidence(rule, owed, Instance(""), NO_RUN))
        if _has_lost_its_times(owed, run):
            return owed.but(progress=Progress.ended(Outcome.VOID, _CLEARED, owed.progress.worst.deadline)), ()
        before, owed = owed, owed.but(started_at=run.start if run.state == "running" else None)
        is_failing = run.state == "failed" or run.key in self._catalog.failing
        needs_tasks = fresh or is_failing or owed.open_checks or not is_about_whole_runs(rule)
        if run.state in ACTIVE and not needs_tasks:
            return owed, ()  # Nothing can be decided until it ends or its deadline comes.
        graph = (yield from self._catalog.graph(self._dag_id, fresh=fresh)) if needs_tasks else None
        if graph is None:  # A run that succeeds in time costs no request.
            whole = Instance("") if run.state in ACTIVE else as_whole(run)
            return look.judge(rule, owed, look.evidence(rule, owed, whole, run.state))
        rule, tasks = with_tasks(self._rule, graph), (yield from self._catalog.tasks(run, fresh=fresh))
        starts = (one.start for instances in tasks.values() for one in instances if one.start)
        # The run may have been cleared between the two reads.
        is_suspect = run.end and any(start > run.end for start in starts)
        if is_suspect and (again := (yield from self._catalog.ask(GetRun(*run.key), again=True))) and again != run:
            return (yield from self._judged(before, again, fresh=True))
        try:
            check_size(sum(len(tasks.get(task_id, ())) for task_id in rule.tasks))
        except TooMuchToWatch as error:
            look.problems[f"size {rule.name} {self._dag_id}"] = Problem(rule.name, f"{self._dag_id}: {error}")
            return owed.but(
                progress=Progress.ended(Outcome.UNKNOWN, "the run has too many tasks"), open_checks=frozenset()
            ), ()
        look.problems[f"size {rule.name} {self._dag_id}"] = None
        evidence = look.evidence(rule, owed, (graph, tasks), run.state)
        owed, alerts = look.judge(rule, owed, replace(evidence, run_ended_at=trusted_end(run)))
        if owed.open_checks and rule.watch:  # The page needs them to tell a failure from one that is tolerated.
            owed = owed.but(progress=owed.progress.but(decisive=rule.decisive))
        return owed, alerts

    def _with_other_runs(
        self, before: Owed, owed: Owed, alerts: Sequence[SlaAlert]
    ) -> Steps[tuple[Owed, Sequence[SlaAlert]]]:
        """Another run can keep a time of day. A later one also ends the wait for a tick that got no run."""
        look, rule, origin = self._look, self._rule, owed.key.origin
        deadline, runs = before.progress.worst.deadline or origin, look.catalog.runs_of(self._dag_id)
        if owed.counts_from and alerts and before.is_pending:
            runs = yield from self._catalog.ask_all(ListRunsSince(self._dag_id, owed.counts_from))
        elif not owed.open_checks or (owed.run_id and not owed.counts_from):
            return owed, alerts
        runs = [one for one in runs if one.run_id != owed.run_id and one.run_type != "backfill"]
        runs = [
            one
            for one in runs
            if one.run_after >= (owed.counts_from or origin) and (owed.counts_from or one.run_type == "scheduled")
        ]
        arrivals = yield from arrivals_in(look, rule, runs)
        updates = [
            (arrival.at, arrival.run) for arrival in arrivals if not (arrival.is_skipped or arrival.confirmed_at)
        ]
        # A later tick's run is for a later deadline, so it can repair this one but not keep it.
        keepers = [
            at
            for at, run in updates
            if at <= deadline and run and (run.run_type != "scheduled" or run.run_after < origin)
        ]
        if keepers and before.is_pending:
            return look.judge(rule, before, look.evidence(rule, before, done(min(keepers))))
        repairs = [at for at, _ in updates if at > min(deadline, owed.progress.worst.missed_at or deadline)]
        if not (repairs and owed.open_checks):
            return owed, alerts
        look.ended |= dict.fromkeys(owed.incident_ids(look.monitor_id), Ending(None, run_in_words(owed)))
        owed, recoveries = look.judge(rule, owed, look.evidence(rule, owed, done(min(repairs))))
        if not owed.counts_from:  # The run that was owed never came, so it has no finish.
            owed = owed.but(progress=owed.progress.but(checks={SHARED: owed.progress.worst.but(finish=None)}))
        return owed, [*alerts, *recoveries]

    def _fresh_run(self, owed: Owed) -> Steps[RunInfo | None]:
        if owed.run_id:
            return (yield from self._catalog.ask(GetRun(self._dag_id, owed.run_id)))
        return (yield from self._catalog.ask(GetScheduledRun(self._dag_id, owed.key.origin)))

    def _latest_runs(self) -> Steps[list[RunInfo]]:
        runs = yield from self._catalog.ask_all(ListRuns(self._dag_id, _RUNS_SEARCHED))
        return [run for run in runs if run.run_type == "scheduled"]

    def _is_still_owed(self, owed: Owed) -> Steps[bool]:
        return (yield from self._look.schedules.still_has(self._dag_id, owed.key.origin))


def _has_lost_its_times(owed: Owed, run: RunInfo) -> bool:
    """Clearing a finished run overwrites its times. Those of the rerun are no evidence about the first go."""
    if not (run.is_cleared and owed.is_pending) or owed.open_checks:
        return False
    if owed.started_at:
        return run.start != owed.started_at
    return not owed.progress.worst.began and (run.start or LONG_AGO) > (owed.progress.worst.deadline or NEVER)


def facts_of(key: OwedKey, run: RunInfo | None) -> Run:
    """Return the run as a watcher in it would know it. With no run, that is the one that the tick asks for."""
    if run is None:
        return Run(key.subject.name, "", "", "scheduled", key.origin, key.origin)
    return Run(*run.key, "", run.run_type, run.start or run.run_after, run.run_after, cleared=run.is_cleared)
