"""Plays Airflow's stored history through a monitor's real loop, which decides every message."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sla_triggers.adapters.secrets import redact
from sla_triggers.facts.metadata import ListAssets, ListDags, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, Run
from sla_triggers.incidents.incident import topics_of
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.deadline import Subject
from sla_triggers.loop.history_keeper import RUNS_LOOKED_BACK_AT
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import Deliver, Operation, Start, StartReason
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.monitor import RUN_LENGTH, Monitor
from sla_triggers.monitor.schedules import tick_range_for
from sla_triggers.monitor.selection import select_all
from sla_triggers.record.monitor_results import MonitorResults
from sla_triggers.record.record import Record
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.look_times import LookTimes
from sla_triggers.simulation.past_airflow import PastAirflow
from sla_triggers.simulation.play import NOBODY, Player
from sla_triggers.simulation.shortcut import Shortcut
from sla_triggers.simulation.stored_history import Reader, StoredHistory, Tracker, start_of
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.time_of_day import deadline_after

_READ_BEFORE = timedelta(days=2)
_LEARNED_FROM = timedelta(days=30)
#: This many runs or updates show how old the data was at the start, and what was usual.
_FEWEST_EARLIER = 10
#: A DAG is taken to have been added this long before its first run started.
_ADDED_BEFORE_FIRST_RUN = timedelta(minutes=1)
_PROGRESS_STEPS = 1_000


class Sent(NamedTuple):
    alert: SlaAlert
    callback: str


class Backtest(Player):
    def __init__(self, monitor: Any, read: Reader, since: datetime, until: datetime, track: Tracker) -> None:
        declared = DeclaredWatcher(monitor, since)
        rules = declared.plan.rules
        fewest_earlier = RUNS_LOOKED_BACK_AT if any(rule.uses_history for rule in rules) else _FEWEST_EARLIER
        history = self._history = StoredHistory(read, since, until, _read_from(rules, since), fewest_earlier)
        catalog = _catalog_of_today(history, rules)
        self._past = PastAirflow(history, catalog.dags)
        self._past.assets = list(catalog.assets.values())
        super().__init__(declared, self._past, {}, deliver=False)
        if any(rule.predict for rule in rules):  # A forecast has the history of each DAG on its path read.
            self._past.dags_in_forecasts = self.histories
        self.messages: list[Sent] = []
        self._since, self._until = since, until

        rules_of: dict[Subject, list[Rule]] = defaultdict(list)
        for name, subject in select_all(declared.plan, catalog, monitor.dag_id)[0]:
            rules_of[subject].append(declared.plan.by_name[name])
        asset_names = [subject.name for subject in rules_of if subject.is_asset]
        assets = [catalog.assets[name] for name in asset_names if name in catalog.assets]
        dag_ids = [subject.name for subject in rules_of if not subject.is_asset]
        history.read_runs([*dag_ids, *(dag_id for asset in assets for dag_id, _ in asset.producers)], track)
        history.read_events((asset.asset_id for asset in assets), track)
        self._record = Record(self._run_number(0), monitor.dag_id, is_monitor=True)
        first_seen = {Subject(dag_id): _first_seen(runs, since) for dag_id, runs in history.runs.items()}
        for asset in assets:
            updates = history.events[asset.asset_id]
            first_seen[Subject(asset.name, is_asset=True)] = max(since, updates[0].at) if updates else since
        shortcut = Shortcut(self._past, declared.plan, catalog, self._results_of)
        for subject, moment in track(first_seen.items(), "Counting", len(first_seen)):
            its_rules = rules_of.get(subject, ())
            self._record.monitor.first_seen |= {(rule.name, subject): moment for rule in its_rules}
            shortcut.take(subject, its_rules, moment)
        self._counted = shortcut.counted
        self._look_times = LookTimes(self._past, rules_of, self._counted)
        self._progress_bar: Iterator[Any] = iter(track(range(_PROGRESS_STEPS), "Playing", _PROGRESS_STEPS))
        self._steps_shown = 0

    def run(self) -> MonitorResults:
        """Play the period, and return the results that the monitor would have kept."""
        number = 0
        while self._play(self._run_number(number), StartReason.NEW, self._until + timedelta.resolution):
            number += 1
        list(self._progress_bar)  # This takes the bar to its end.
        assert self._record is not None
        results = MonitorResults(self._record.run.dag_id, LONG_AGO, NEVER)
        results.days = self.daily_results
        results.add_record(self._record, is_running=True)
        return results

    def _run_number(self, number: int) -> Run:
        """A run that seems to begin at the end never ends for its age. That spares 24 restarts a day."""
        task, until = self._watcher.task, self._until
        return Run(task.dag_id, str(number), task.task_id, "scheduled", started_at=until, scheduled_start=until)

    def _new_loop(self, start: Start) -> WatchLoop:
        counted, look_times = self._counted, self._look_times

        class MonitorOfTheRest(Monitor):
            """Sets no deadline that has been counted."""

            def _take_news(self, look: Look) -> None:
                look.catalog.counted = counted
                super()._take_news(look)
                self._agenda.add_changed(look_times.take_resumed(look.now), can_wait=False)

        return WatchLoop(MonitorOfTheRest, self._plan, start, redact, self._dump)

    def _next_look(self, latest: datetime) -> datetime:
        assert self._record is not None
        if self._past.now >= self._until:
            return NEVER
        names: set[str] = set()
        for incident in self._record.incidents.values():
            topics = incident.topics | incident.flapping_topics | topics_of(incident.warnings.open.values())
            names.update(name for _, name in topics)
        return self._look_times.next_look(min(latest, self._until), with_incidents=names)

    def _dump(self, record: Record) -> Any:
        """Nothing is saved. Old messages are let go, as at the end of a real run, and the progress bar moves."""
        old_before, unsettled = self._past.now - RUN_LENGTH, record.outbox.pending_incident_ids
        record.outbox.drop_alerts(
            lambda alert: (
                alert.noticed_at < old_before
                and not (alert.incident_id in unsettled or record.is_open(alert.incident_id))
            )
        )
        while self._steps_shown < _PROGRESS_STEPS * (self._past.now - self._since) / (self._until - self._since):
            self._steps_shown += 1
            next(self._progress_bar, None)

    def _perform(self, request: Operation[Any], run: Run) -> Any:
        if not isinstance(request, Deliver):
            return super()._perform(request, run)
        # A miss is listed even if it has no callback yet, since that is what a backtest is for.
        if request.recipient != NOBODY or request.alert.event == Event.MISS:
            self.messages.append(Sent(_without_what_is_at_risk(request.alert), request.recipient.label))
        return None


def _without_what_is_at_risk(alert: SlaAlert) -> SlaAlert:
    """A backtest cannot tell what else was at risk, since it never sets the deadlines that it counts."""
    return replace(alert, at_risk=(), at_risk_count=0)


def _catalog_of_today(history: StoredHistory, rules: Sequence[Rule]) -> Catalog:
    """Airflow keeps no history of pauses and import errors, so no DAG has any."""
    catalog = Catalog(rules, {})
    for dag in history.read_all(ListDags()):
        if not dag.is_gone:
            catalog.dags[dag.dag_id] = dag._replace(is_paused=False, has_import_errors=False)
    if any(rule.assets for rule in rules):
        catalog.add_runs_and_assets((), history.read_all(ListAssets()))
    return catalog


def _first_seen(runs: Sequence[RunInfo], since: datetime) -> datetime:
    return max(since, start_of(runs[0]) - _ADDED_BEFORE_FIRST_RUN) if runs else since


def _read_from(rules: Sequence[Rule], since: datetime) -> datetime:
    longest_limit = max((rule.within for rule in rules if rule.within), default=timedelta(0))
    moments = [since - _READ_BEFORE - longest_limit]
    moments += (since - _LEARNED_FROM for rule in rules if rule.learned)
    moments += (_first_tick_needed(rule, since) - _READ_BEFORE for rule in rules if rule.time_of_day)
    return min(moments)


def _first_tick_needed(rule: Rule, since: datetime) -> datetime:
    """The first deadline can need data from a month before it, or from before some days off."""
    assert rule.time_of_day is not None
    first_tick, _ = tick_range_for(rule.time_of_day, deadline_after(rule.time_of_day, since))
    return min(first_tick, since - (rule.lookback or timedelta(0)))
