"""What the monitors are waiting for and what they have found late, from the state that they store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.monitor_store import CHANGES, PREFIX
from sla_triggers.adapters.variable_table import variables_with_prefix
from sla_triggers.facts.metadata import ACTIVE, DagInfo, GetDag, GetRun
from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.result import result_with_subject
from sla_triggers.record.callback_arguments import SECRETS
from sla_triggers.record.codec import FormatError
from sla_triggers.record.record import Record
from sla_triggers.record.stored_changes import load_monitor, without_alerts
from sla_triggers.reporting.rows import Row, Source, row_of
from sla_triggers.reporting.source import OnUnreadable
from sla_triggers.spec.plan import MONITOR_TASK_ID
from sla_triggers.text.masking import describe_error

#: A monitor with no run is between two of them for a moment. After this long it has stopped.
_BETWEEN_RUNS = timedelta(minutes=15)


class StoredMonitorState(NamedTuple):
    #: Without its alerts and results.
    record: Record
    dag: DagInfo
    is_running: bool

    def rows(self) -> Iterator[Row]:
        record, incidents, chains = self.record, defaultdict(list), {}
        for incident in record.incidents.values():
            for own_id, miss in incident.misses.open.items():
                incidents[own_id].append(incident.incident_id)
                chains[own_id] = miss.chain
        source = Source(*record.run.watcher, "deferred")
        for owed in record.deadlines.values():
            result, own_ids = result_with_subject(owed, closed=False), owed.open_miss_ids()
            row = row_of(result, result.dag_id or source.dag_id, result.run_id, owed.key.origin, source)
            if not own_ids:
                yield row._replace(chain=(owed.cause,)) if owed.cause else row
                continue
            rule = record.monitor.rules[owed.key.sla]
            yield row._replace(
                tasks=tuple(owed.reported_tasks) if rule.watch and not owed.is_update else (),
                until=rule.until,
                incident_ids=tuple(dict.fromkeys(one for own_id in own_ids for one in incidents[own_id])),
                chain=next(filter(None, map(chains.get, own_ids)), (owed.cause,) if owed.cause else ()),
            )


def read_monitors(now: datetime, on_unreadable: OnUnreadable) -> list[StoredMonitorState]:
    """Leave out those whose DAG is gone."""
    stored, metadata, found = variables_with_prefix(PREFIX), DatabaseMetadata(), []
    for key in (name for name in stored if not name.endswith((CHANGES, SECRETS))):
        try:
            record, _ = load_monitor(stored[key], partial(stored.get, key + CHANGES), without_alerts)
        except FormatError as error:
            on_unreadable(Source("Variable", key, MONITOR_TASK_ID, None), describe_error(error))
            continue
        dag, run = metadata.ask(GetDag(record.run.dag_id)), metadata.ask(GetRun(*record.run.watcher[:2]))
        if dag and not dag.is_gone:
            is_recent = now - (record.monitor.read_until or LONG_AGO) < _BETWEEN_RUNS and not dag.is_paused
            found.append(StoredMonitorState(record, dag, is_recent or bool(run and run.state in ACTIVE)))
    return sorted(found, key=lambda one: one.dag.dag_id)
