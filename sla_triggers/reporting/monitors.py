"""What the monitors are waiting for and what they have found late, from the state that they store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import NamedTuple

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.monitor_store import CHANGES_SUFFIX, MONITOR_KEY_PREFIX
from sla_triggers.adapters.results_store import day_of_key
from sla_triggers.adapters.variable_table import keys_of_results, variables_with_keys, variables_with_prefix
from sla_triggers.facts.metadata import ACTIVE, DagInfo, GetDag, GetRun
from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.flapping import Flapping
from sla_triggers.incidents.incident import Topic
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.result import REPAIR_COUNTS_FOR, Result, result_with_subject
from sla_triggers.record.callback_arguments import SECRETS_SUFFIX
from sla_triggers.record.codec import FormatError
from sla_triggers.record.daily_results import DailyResults, TalliedSla
from sla_triggers.record.monitor_results import MonitorResults
from sla_triggers.record.record import Record
from sla_triggers.record.stored_changes import load_monitor, unpack_without_alerts
from sla_triggers.record.stored_variables import load_daily_results
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.records import OnUnreadable
from sla_triggers.reporting.rows import Row, Source, row_of
from sla_triggers.spec.plan import MONITOR_TASK_ID
from sla_triggers.text.masking import describe_error

#: A monitor with no run is between two of them for a moment. After this long it has stopped.
_BETWEEN_RUNS = timedelta(minutes=15)


class StoredMonitorState(NamedTuple):
    #: The record is loaded without its alerts and results.
    record: Record
    dag: DagInfo
    is_running: bool

    def flapping(self) -> list[tuple[str, Flapping]]:
        """Return each SLA that flaps, with the id of the incident that it keeps open."""
        incidents = self.record.incidents.values()
        return [(incident.incident_id, flapping) for incident in incidents for flapping in incident.flapping]

    def maintenance(self) -> list[Silence]:
        """Return the windows that the monitor's file lists."""
        settings = self.record.monitor.settings
        return Silence.of_maintenance(settings.maintenance, self.dag.dag_id) if settings else []

    def blank_rows(self) -> Iterator[Row]:
        """Yield a row that counts for nothing for each SLA and subject, since an SLA may have had no deadline yet."""
        state, source = self.record.monitor, Source(*self.record.run.watcher, state="deferred")
        labels = {key.coverage: deadline.labels for key, deadline in self.record.deadlines.items()}
        for (name, subject), first_seen in state.first_seen.items():
            if rule := state.rules.get(name):
                blank = Result(name, "void", None, None, finished_at=None, finish_is_exact=None, closed=True)
                row = row_of(blank, source.dag_id if subject.is_asset else subject.name, None, first_seen, source)
                yield row._replace(
                    asset=subject.name if subject.is_asset else None,
                    labels=labels.get((name, subject), rule.labels),
                    target=rule.target,
                    is_counted=False,
                )

    def rows(self) -> Iterator[Row]:
        """Yield a row for each deadline that the monitor is tracking."""
        incidents_by_miss = defaultdict[str, list[str]](list)
        chain_by_miss: dict[str, tuple[Cause, ...]] = {}
        for incident in self.record.incidents.values():
            for miss_id, miss in incident.misses.open.items():
                incidents_by_miss[miss_id].append(incident.incident_id)
                chain_by_miss[miss_id] = miss.chain
        incidents_by_flapping_topic = defaultdict[Topic, list[str]](list)
        for incident_id, flapping in self.flapping():
            incidents_by_flapping_topic[flapping.topic].append(incident_id)
        source = Source(*self.record.run.watcher, state="deferred")
        for deadline in self.record.deadlines.values():
            result = result_with_subject(deadline, closed=False)
            row = row_of(result, result.dag_id or source.dag_id, result.run_id, deadline.key.origin, source)
            row = row._replace(needs=deadline.needs, timezone=deadline.timezone)
            if flapping_ids := incidents_by_flapping_topic.get((row.name, row.asset or row.dag_id)):
                row = row._replace(is_flapping=True, incident_ids=tuple(flapping_ids))
            if deadline.cause:
                row = row._replace(chain=(deadline.cause,))
            if miss_ids := deadline.open_miss_ids():
                rule = self.record.monitor.rules[deadline.sla]
                incident_ids = [incident_id for miss_id in miss_ids for incident_id in incidents_by_miss[miss_id]]
                row = row._replace(
                    tasks=tuple(deadline.reported_tasks) if rule.watch and not deadline.is_update else (),
                    until=rule.until,
                    incident_ids=tuple(dict.fromkeys(incident_ids)),
                    is_withheld=rule.alert_after > 1 and not incident_ids,
                    chain=next(filter(None, map(chain_by_miss.get, miss_ids)), row.chain),
                )
            yield row


def read_monitors(now: datetime, on_unreadable: OnUnreadable) -> list[StoredMonitorState]:
    """Return the state of each monitor whose DAG still exists."""
    monitors = filter(None, (_state_of(record, now) for record in _read_records(on_unreadable)))
    return sorted(monitors, key=lambda monitor: monitor.dag.dag_id)


def _read_records(on_unreadable: OnUnreadable) -> Iterator[Record]:
    variables = variables_with_prefix(MONITOR_KEY_PREFIX)
    for key in (key for key in variables if not key.endswith((CHANGES_SUFFIX, SECRETS_SUFFIX))):
        try:
            yield load_monitor(variables[key], partial(variables.get, key + CHANGES_SUFFIX), unpack_without_alerts)[0]
        except FormatError as error:
            on_unreadable(Source.of_variable(key, MONITOR_TASK_ID), describe_error(error))


def _state_of(record: Record, now: datetime) -> StoredMonitorState | None:
    metadata = DatabaseMetadata()
    dag = metadata.ask(GetDag(record.run.dag_id))
    if dag is None or dag.is_gone:
        return None
    run = metadata.ask(GetRun(record.run.dag_id, record.run.run_id))
    has_active_run = run is not None and run.state in ACTIVE
    is_between_runs = not dag.is_paused and now - (record.monitor.read_until or LONG_AGO) < _BETWEEN_RUNS
    return StoredMonitorState(record, dag, is_running=has_active_run or is_between_runs)


class StoredResults:
    """What the monitors have stored. It reads each Variable once, however many periods are asked for."""

    def __init__(self, now: datetime, on_unreadable: OnUnreadable) -> None:
        self._now, self._on_unreadable = now, on_unreadable
        #: By the key of its Variable. None stands for one that is unreadable.
        self._days: dict[str, DailyResults | None] = {}
        self._slas: dict[str, TalliedSla] = {}

    @cached_property
    def _records(self) -> list[tuple[Record, StoredMonitorState | None]]:
        return [(record, _state_of(record, self._now)) for record in _read_records(self._on_unreadable)]

    def of_period(self, period: Period) -> dict[str, MonitorResults]:
        """Return the results of every monitor that there has been, by its DAG id."""
        records = self._records  # The records are read before the days, so that no batch is missed or counted twice.
        monitors: dict[str, MonitorResults] = {}

        def results_of(monitor_id: str) -> MonitorResults:
            return monitors.setdefault(monitor_id, MonitorResults(monitor_id, period.since, period.until or NEVER))

        # The repair of a miss is filed near its deadline, but not always on the same day.
        first_day = period.since - timedelta(days=1)
        last_day = min(period.until or NEVER, NEVER - 2 * REPAIR_COUNTS_FOR) + REPAIR_COUNTS_FOR
        keys = keys_of_results(first_day.date(), last_day.date())
        for key, text in variables_with_keys([key for key in keys if key not in self._days]).items():
            self._days[key] = self._load(key, text)
        for key in sorted(keys):
            if day := self._days.get(key):
                results_of(day.monitor_id).add_day(day_of_key(key), day)
        for record, state in records:
            results_of(record.run.dag_id).add_record(record, is_running=bool(state and state.is_running))
        return monitors

    def _load(self, key: str, text: str) -> DailyResults | None:
        try:
            return load_daily_results(text, self._slas)
        except FormatError as error:
            self._on_unreadable(Source.of_variable(key, MONITOR_TASK_ID), describe_error(error))
            return None
