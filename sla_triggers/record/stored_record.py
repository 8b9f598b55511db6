"""A record as JSON: the report that people read, and packed beside it all that a restarted loop continues from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.judge.result import result_of
from sla_triggers.record.callback_arguments import split_arguments
from sla_triggers.record.codec import (
    FORMAT,
    DamagedError,
    convert,
    format_of,
    from_json,
    pack,
    plain,
    reading,
    to_json,
    unpack,
)
from sla_triggers.record.migration_to_3 import monitor_state_from, watcher_state_from
from sla_triggers.record.migration_to_4 import open_incidents_for_warnings
from sla_triggers.record.monitor_record import MonitorRecord, MonitorState, Owed, OwedKey, Subject
from sla_triggers.record.record import Record
from sla_triggers.record.report import BATCH_KEYS, Report
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import DeliveryStatus, Event
from sla_triggers.spec.plan import Plan, Rule

#: Of an alert that has reached every callback. Its summary keeps the full count.
_MOST_TASKS_KEPT = 100
_MOST_WAITED_FOR = 20
#: The fields of a record that the report has. The others are packed under ``state``.
_IN_REPORT = {"run", "watched_dag_id", "alerts", "deliveries", "warnings", "errors", "ended", "results", "is_over"}


class _Line(Struct, omit_defaults=True):
    """One item of a monitor's state. Each is stored by itself, so that a save can write only those that are new."""

    settings: Plan | None = None
    rules: tuple[str, Rule] | None = None
    first_seen: tuple[tuple[str, Subject], datetime] | None = None
    owed: Owed | None = None
    decided: tuple[OwedKey, tuple[str, datetime]] | None = None


class StoredRecord(NamedTuple):
    """A copy of a record for a store to write, which stays the same while the record goes on changing."""

    #: For the XCom.
    report: dict[str, Any]
    #: Only a monitor's differs, since its state is too large for each of its runs to keep.
    whole: dict[str, Any]
    missed: bool | None
    ended: bool
    owes_a_message: bool
    #: More XComs, by key.
    batches: Mapping[str, dict[str, Any]] = {}
    #: The arguments of a monitor's callbacks. They can be tokens, so ``whole`` leaves them out.
    arguments: Mapping[str, Mapping[str, Any]] = {}

    @property
    def without_lines(self) -> dict[str, Any]:
        """For an XCom, in place of a Variable, of a monitor that has not looked yet."""
        return {key: one for key, one in self.whole.items() if key != "lines"}

    @classmethod
    def of(cls, record: Record) -> StoredRecord:
        report = dump_record(record)
        facts = record.missed, record.ended, record.owes_a_message()
        if not isinstance(record, MonitorRecord):
            return cls(report, report, *facts)
        record, arguments = split_arguments(record)
        bare = replace(record, state=MonitorState(record.state.read_until), unsaved_batches={}, settings=None)
        decided = report["monitor"] | {"results": report["monitor"]["results"][: len(record.results)]}
        whole = report | {
            "monitor": decided,
            "state": _pack_state(bare),
            "lines": [to_json(_Line(settings=record.settings)), *_lines(record.state)],
        }
        if not record.is_over:  # If the Variable is lost, the run continues from its XCom.
            report |= {"state": whole["state"], "lines": list(_lines(_what_is_open(record)))}
        empty = dump_record(MonitorRecord(record.run, record.watched_dag_id)) if record.unsaved_batches else {}
        batches = {
            BATCH_KEYS[number]: empty | {"monitor": empty["monitor"] | {"packed": pack(results)}}
            for number, results in record.unsaved_batches.items()
        }
        return cls(report, whole, *facts, batches, arguments)


def _what_is_open(record: MonitorRecord) -> MonitorState:
    """Return the part of a monitor's state that it could not read again from Airflow. It is usually small."""
    state = record.state

    def can_be_read_again(owed: Owed) -> bool:
        if owed.was_alerted or owed.progress.awaits_history:
            return False
        is_yet_to_come = state.read_until is not None and owed.key.origin > state.read_until
        is_running = owed.started_at is not None
        return owed.is_update or is_running or is_yet_to_come

    owed = {key: owed for key, owed in state.owed.items() if not can_be_read_again(owed)}
    names = {key.sla for key in owed} | {delivery.alert.name for delivery in record.with_status(DeliveryStatus.PENDING)}
    names |= {name for incident in record.incidents.values() for name in (incident.first.name, *incident.sla_names)}
    names |= {name for warning in record.open_warnings.values() for name in warning.told}
    return MonitorState(rules={name: rule for name, rule in state.rules.items() if name in names}, owed=owed)


def _lines(state: MonitorState) -> Iterator[str]:
    yield from (to_json(_Line(rules=item)) for item in state.rules.items())
    yield from (to_json(_Line(first_seen=item)) for item in state.first_seen.items())
    yield from (to_json(_Line(owed=owed)) for owed in state.owed.values())
    yield from (to_json(_Line(decided=item)) for item in state.decided.items())


def _add_line(record: MonitorRecord, line: _Line) -> None:
    state, record.settings = record.state, line.settings or record.settings
    state.rules.update(filter(None, [line.rules]))
    state.first_seen.update(filter(None, [line.first_seen]))
    state.owed.update([(line.owed.key, line.owed)] if line.owed else [])
    state.decided.update(filter(None, [line.decided]))


def dump_record(record: Record) -> dict[str, Any]:
    alerts = _alerts_by_list(record)
    report = {
        "format": FORMAT,
        "dag_id": record.watched_dag_id,
        "run_id": record.run.run_id,
        **{name: getattr(record, name) for name in ("run", "warnings", "errors", "ended")},
        "slas": [],
        "repaired": alerts.pop("repaired", []),
        "inherited": alerts.pop("inherited", []),
    }
    if isinstance(record, MonitorRecord):
        results = [*record.results, *record.open_results()]
        report["monitor"] = {"results": results, "alerts": alerts["own"], "is_over": record.is_over}
    elif isinstance(record, WatcherRecord):
        by_name = defaultdict(list)
        for alert in alerts["own"]:
            by_name[alert["name"]].append(alert)
        report["slas"] = [_sla(record, name) | {"alerts": by_name[name]} for name in record.progress]
        repaired = {key: replace(one, plan=one.plan.without_arguments()) for key, one in record.repaired.items()}
        report["state"] = _pack_state(replace(record, repaired=repaired))
    return dict(plain(report))


def _alerts_by_list(record: Record) -> dict[str, list[dict[str, Any]]]:
    deliveries, lists = defaultdict(list), defaultdict(list)
    for one in record.deliveries:
        deliveries[one.alert.alert_id].append(one)
    for alert in record.alerts:
        own = deliveries[alert.alert_id]
        most = _MOST_TASKS_KEPT if all(one.status == DeliveryStatus.DELIVERED for one in own) else None
        stored = [{name: value for name, value in vars(one).items() if name != "alert"} for one in own]
        is_repaired = alert.event == Event.RECOVERY and alert.incident_id in record.repaired
        where = "inherited" if any(one.inherited for one in own) else "repaired" if is_repaired else "own"
        lists[where].append(vars(shortened(alert, most)) | {"deliveries": stored})
    return lists


def _sla(record: WatcherRecord, name: str) -> dict[str, Any]:
    sla = record.progress[name]
    result = result_of(name, sla, record.reported(name), closed=sla.closed)
    under_way = [key for key, check in sla.checks.items() if check.starts] or sorted(sla.decisive)
    stored = msgspec.to_builtins(result, builtin_types=(datetime,))
    own_clock = sla.limit and not sla.during and sla.limit_of(sla.worst)
    return dict(
        stored,
        waiting_for=[] if sla.closed else under_way[:_MOST_WAITED_FOR],
        tasks=sla.reported_tasks if len(sla.reported_tasks) <= _MOST_TASKS_KEPT else [],
        until=sla.until,
        task_limit=own_clock.total_seconds() if own_clock else None,
    )


def _pack_state(record: Record) -> str:
    """JSON's keys are text, so a dict whose keys are tuples becomes a list of pairs."""
    state = {one.name: getattr(record, one.name) for one in fields(record) if one.name not in _IN_REPORT}
    for name, paired in _PAIRED.items():
        if holder := state.get(name):
            state[name] = vars(holder) | {key: list(getattr(holder, key).items()) for key in paired}
    return pack(state)


#: By field of the record: which of its own fields are stored as pairs.
_PAIRED = {"run_times": ("instances",), "state": ("first_seen", "owed", "decided")}


def load_record(stored: Any) -> WatcherRecord | MonitorRecord:
    version = format_of("record", stored)
    with reading("record"):
        report = convert(stored, Report)
        if version >= 3:
            state = unpack(stored["state"]) if "state" in stored or not report.monitor else {}
        else:
            state = (monitor_state_from if report.monitor else watcher_state_from)(stored)
        for name, paired in _PAIRED.items():
            for key in paired if state.get(name) else ():
                state[name][key] = {_as_tuple(one): value for one, value in state[name][key]}
        state |= {name: stored[name] for name in ("run", "warnings", "errors", "ended")} | {
            "watched_dag_id": report.dag_id
        }
        record = convert(state, MonitorRecord) if report.monitor else convert(state, WatcherRecord)
        if isinstance(record, MonitorRecord):
            for text in stored.get("lines", ()):
                _add_line(record, from_json(text, _Line))
    alerts = [*(one for sla in report.slas for one in sla.alerts), *report.repaired, *report.inherited]
    if report.monitor and isinstance(record, MonitorRecord):
        alerts += report.monitor.alerts
        record.results, record.is_over = [one for one in report.monitor.results if one.closed], report.monitor.is_over
    # They are stored by SLA, and are delivered in the order in which they were raised.
    for one in sorted(alerts, key=lambda one: (one.noticed_at, one.event == Event.RECOVERY, one.deadline)):
        alert = SlaAlert(**{field.name: getattr(one, field.name) for field in fields(SlaAlert)})
        record.alerts.append(alert)
        record.deliveries += (Delivery(**vars(delivery), alert=alert) for delivery in one.deliveries)
    if version < 4:
        open_incidents_for_warnings(record)
    return record


def load_watcher_record(stored: Any) -> WatcherRecord:
    if not isinstance(record := load_record(stored), WatcherRecord):
        raise DamagedError("This record is a monitor's, and not a watcher's")
    return record


def load_monitor_record(stored: Any) -> MonitorRecord:
    if not isinstance(record := load_record(stored), MonitorRecord):
        raise DamagedError("This record is a watcher's, and not a monitor's")
    return record


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value
