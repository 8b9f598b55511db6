"""
A record as JSON. That has up to three parts:

- the *report*, which people and our own reports read, as docs/record.md describes it;
- ``state``, which is the rest of what a restarted loop needs, compressed;
- a monitor's ``lines``, one for each SLA, deadline and so on, so that a save can write only those that are new.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.delivery import Delivery
from sla_triggers.incidents.outbox import Outbox
from sla_triggers.judge.alert import SlaAlert, shortened
from sla_triggers.judge.deadline import Deadline, DeadlineKey, Subject
from sla_triggers.judge.result import Result, result_of
from sla_triggers.record.callback_arguments import Arguments, split_arguments
from sla_triggers.record.codec import (
    FORMAT,
    DamagedError,
    convert,
    format_of,
    from_json,
    pack,
    plain,
    reading,
    to_json_lines,
    unpack,
)
from sla_triggers.record.copying import copy_of_record
from sla_triggers.record.daily_results import Batch, Repair
from sla_triggers.record.migration_to_3 import monitor_state_from, watcher_state_from
from sla_triggers.record.migration_to_4 import fill_in_what_format_3_lacks, record_from_format_3
from sla_triggers.record.record import Record
from sla_triggers.record.report import BATCH_KEYS, USUAL_LEAD, Report
from sla_triggers.spec.choices import DeliveryStatus, Event
from sla_triggers.spec.plan import Plan, Rule

#: An alert that has reached every callback keeps this many of its tasks. Its summary keeps the full count.
_MOST_TASKS_KEPT = 100
_MOST_WAITED_FOR = 20
#: Each save would write these a second time. So a busy monitor whose Variable is deleted loses its unfiled results.
_MOST_UNFILED_IN_XCOM = 200
_REPORT_FIELDS = ("run", "warnings", "errors", "ended")
_STATE_FIELDS = ("incidents", "storms", "problems", "closed_problems", "repaired")
_MONITOR_STATE_FIELDS = (
    "read_until",
    "paused",
    "queue_given_up_until",
    "streaks",
    "gauged_teams",
    "sla_names",
    "last_edit",
    "was_damaged",
    "batches",
    "batched_outcomes",
)


class _Line(Struct, omit_defaults=True, gc=False):
    """One entry of a monitor's state, of which exactly one field is set. A pair is a key and a value of a dict."""

    settings: Plan | None = None
    rules: tuple[str, Rule] | None = None
    first_seen: tuple[tuple[str, Subject], datetime] | None = None
    deadline: Deadline | None = None
    decided: tuple[DeadlineKey, tuple[str, datetime]] | None = None
    #: These two belong to a batch that has not been filed, and come with its number.
    result: tuple[int, Result] | None = None
    repair: tuple[int, Repair] | None = None


class _Parts(NamedTuple):
    report: dict[str, Any]
    whole: dict[str, Any]
    batches: Mapping[str, dict[str, Any]] = {}
    arguments: Mapping[str, Mapping[str, Any]] = {}


class StoredRecord:
    """
    A copy of a record for a store to write, which stays the same while the record goes on changing.

    A monitor's JSON is made only when the store asks for it, since with thousands of misses that takes too long for a
    step of the loop.
    """

    def __init__(self, record: Record, dump: Callable[[], _Parts]) -> None:
        self.missed, self.ended, self.owes_a_message = record.missed, record.ended, record.owes_a_message
        #: The value of the XCom ``sla_due_later``.
        self.is_due_later = not record.is_monitor and _is_due_later(record)
        self._dump = dump
        self._dumped: _Parts | None = None

    @classmethod
    def of(cls, record: Record) -> StoredRecord:
        if record.is_monitor:
            return cls(record, partial(_dump_monitor, copy_of_record(record)))
        report = dump_record(record)
        return cls(record, partial(_Parts, report, report))

    @property
    def _parts(self) -> _Parts:
        # Before Python 3.12, a cached_property makes each thread wait for the others, whatever their instances.
        self._dumped = self._dumped or self._dump()
        return self._dumped

    @property
    def report(self) -> dict[str, Any]:
        """The value of the XCom ``sla_report``."""
        return self._parts.report

    @property
    def whole(self) -> dict[str, Any]:
        """All of the record. Only a monitor's differs from ``report``, being too large for each of its runs to keep."""
        return self._parts.whole

    @property
    def without_lines(self) -> dict[str, Any]:
        """What an XCom keeps in place of a Variable, for a monitor that has not looked yet."""
        return {key: value for key, value in self.whole.items() if key != "lines"}

    @property
    def batches(self) -> Mapping[str, dict[str, Any]]:
        """A monitor's new batches of results, by XCom key."""
        return self._parts.batches

    @property
    def arguments(self) -> Arguments:
        """The arguments of a monitor's callbacks. They can be tokens, so ``whole`` leaves them out."""
        return self._parts.arguments


def _is_due_later(record: Record) -> bool:
    due_times = (deadline.worst.due_at or LONG_AGO for deadline in record.deadlines.values())
    return max(due_times, default=LONG_AGO) > record.run.started_at + USUAL_LEAD


def _dump_monitor(record: Record) -> _Parts:
    report = dump_record(record)
    record, arguments = split_arguments(record)
    state = _pack_state(record)
    closed_results = report["monitor"]["results"][: len(record.monitor.results)]
    whole = report | {
        "monitor": report["monitor"] | {"results": closed_results},
        "state": state,
        "lines": to_json_lines(_all_lines(record)),
    }
    if not record.monitor.is_over:  # If the Variable is lost, the run continues from its XCom.
        report = report | {"state": state, "lines": to_json_lines(_irreplaceable_lines(record))}
    return _Parts(report, whole, _dump_batches(record), arguments)


def dump_record(record: Record) -> dict[str, Any]:
    """Return the report. A watcher's has its state too, and so is all of its record."""
    alerts = _dump_alerts(record)
    report = {
        "format": FORMAT,
        "dag_id": record.watched_dag_id,
        "run_id": record.run.run_id,
        **{name: getattr(record, name) for name in _REPORT_FIELDS},
        "slas": [],
        "repaired": alerts["repaired"],
        "inherited": alerts["inherited"],
    }
    if record.is_monitor:
        results = [*record.monitor.results, *record.open_results()]
        report["monitor"] = {"results": results, "alerts": alerts["own"], "is_over": record.monitor.is_over}
    else:
        by_sla = defaultdict(list)
        for alert in alerts["own"]:
            by_sla[alert["name"]].append(alert)
        deadlines = record.deadlines.values()
        report["slas"] = [_dump_sla(record, deadline) | {"alerts": by_sla[deadline.sla]} for deadline in deadlines]
        # More people can read XComs than the DAG's code, and an argument of a callback can be a token.
        repaired = {key: replace(left, plan=left.plan.without_arguments()) for key, left in record.repaired.items()}
        report["state"] = _pack_state(replace(record, repaired=repaired))
    return dict(plain(report))


def _dump_alerts(record: Record) -> dict[str, list[dict[str, Any]]]:
    """Return the alerts with their deliveries, in three lists: "own", "repaired" and "inherited"."""
    by_alert_id = defaultdict(list)
    for delivery in record.outbox.deliveries:
        by_alert_id[delivery.alert.alert_id].append(delivery)
    by_kind = defaultdict(list)
    for alert in record.outbox.alerts:
        deliveries = by_alert_id[alert.alert_id]
        if any(delivery.inherited for delivery in deliveries):
            kind = "inherited"
        elif alert.event == Event.RECOVERY and alert.incident_id in record.repaired:
            kind = "repaired"
        else:
            kind = "own"
        is_delivered = all(delivery.status == DeliveryStatus.DELIVERED for delivery in deliveries)
        kept = shortened(alert, _MOST_TASKS_KEPT) if is_delivered else alert
        states = [{name: value for name, value in vars(delivery).items() if name != "alert"} for delivery in deliveries]
        by_kind[kind].append(vars(kept) | {"deliveries": states})
    return by_kind


def _dump_sla(record: Record, deadline: Deadline) -> dict[str, Any]:
    result = record.result_of(deadline)
    is_rerun = deadline.sla in record.watcher.earlier_results
    waiting_for = [key for key, check in deadline.checks.items() if check.starts] or sorted(deadline.decisive)
    task_limit = None if deadline.during else deadline.limit_of(deadline.worst)
    tasks = deadline.reported_tasks
    return dict(
        msgspec.to_builtins(result, builtin_types=(datetime, timedelta)),
        waiting_for=[] if deadline.closed else waiting_for[:_MOST_WAITED_FOR],
        tasks=tasks if len(tasks) <= _MOST_TASKS_KEPT else [],
        until=deadline.until,
        task_limit=task_limit.total_seconds() if task_limit else None,
        **({"follows_run_start": True} if deadline.follows_run_start and record.run.cleared else {}),
        **({"rerun": result_of(deadline, closed=deadline.closed)} if is_rerun else {}),
    )


def _dump_batches(record: Record) -> dict[str, dict[str, Any]]:
    """Each batch has the shape of a report, so that reports read it in the same way."""
    if not record.monitor.unsaved_batches:
        return {}
    empty = dump_record(Record(record.run, record.watched_dag_id, is_monitor=True))
    return {
        BATCH_KEYS[number]: empty | {"monitor": empty["monitor"] | {"packed": pack(results)}}
        for number, results in record.monitor.unsaved_batches.items()
    }


def _pack_state(record: Record) -> str:
    state = {name: getattr(record, name) for name in _STATE_FIELDS}
    if record.is_monitor:
        monitor = {name: getattr(record.monitor, name) for name in _MONITOR_STATE_FIELDS}
        return pack(state | {"monitor": monitor | {"filing": replace(record.monitor.filing, batches={})}})
    watcher = {field.name: getattr(record.watcher, field.name) for field in fields(record.watcher)}
    if run_times := record.watcher.run_times:  # JSON's keys are text, so a dict with tuples for keys becomes pairs.
        watcher["run_times"] = vars(run_times) | {"instances": list(run_times.instances.items())}
    return pack(state | {"deadlines": list(record.deadlines.values()), "watcher": watcher})


def _all_lines(record: Record) -> list[_Line]:
    monitor = record.monitor
    return [
        _Line(settings=monitor.settings),
        *(_Line(rules=pair) for pair in monitor.rules.items()),
        *(_Line(first_seen=pair) for pair in monitor.first_seen.items()),
        *(_Line(deadline=deadline) for deadline in record.deadlines.values()),
        *(_Line(decided=pair) for pair in monitor.decided.items()),
        *_unfiled_lines(record),
    ]


def _unfiled_lines(record: Record) -> list[_Line]:
    lines: list[_Line] = []
    for number, batch in record.monitor.filing.batches.items():
        lines += (_Line(result=(number, result)) for result in batch.results)
        lines += (_Line(repair=(number, repair)) for repair in batch.repairs)
    return lines


def _irreplaceable_lines(record: Record) -> list[_Line]:
    """Return the deadlines that a monitor could not work out again, with their SLAs, and its unfiled results."""
    read_until = record.monitor.read_until or NEVER

    def can_be_worked_out(deadline: Deadline) -> bool:
        if deadline.was_alerted or deadline.awaits_history:
            return False
        is_running = deadline.run_started_at is not None
        return deadline.is_update or is_running or deadline.key.origin > read_until

    deadlines = [deadline for deadline in record.deadlines.values() if not can_be_worked_out(deadline)]
    unfiled = _unfiled_lines(record)
    slas = record.slas_in_use() | {deadline.sla for deadline in deadlines}
    return [
        *(_Line(rules=(name, rule)) for name, rule in record.monitor.rules.items() if name in slas),
        *(_Line(deadline=deadline) for deadline in deadlines),
        *(unfiled if len(unfiled) <= _MOST_UNFILED_IN_XCOM else ()),
    ]


def load_record(stored: Any) -> Record:
    version = format_of("record", stored)
    with reading("record"):
        report = convert(stored, Report)
        state, lines = _state_and_lines(stored, version, is_monitor=report.monitor is not None)
        deadlines = convert(state.pop("deadlines", []), list[Deadline])
        if run_times := state.get("watcher", {}).get("run_times"):
            run_times["instances"] = {tuple(key): times for key, times in run_times["instances"]}
        state |= {name: stored[name] for name in _REPORT_FIELDS}
        record = convert(state | {"watched_dag_id": report.dag_id, "is_monitor": report.monitor is not None}, Record)
        record.deadlines = {deadline.key: deadline for deadline in deadlines}
        for line in lines:
            _add_line(record, from_json(line, _Line))
    if report.monitor:
        record.monitor.results = [result for result in report.monitor.results if result.closed]
        record.monitor.is_over = report.monitor.is_over
    record.outbox = _outbox_of(report)
    if version < 4:
        fill_in_what_format_3_lacks(record)
    return record


def _state_and_lines(stored: Any, version: int, *, is_monitor: bool) -> tuple[dict[str, Any], list[str]]:
    """Return the state and the lines in today's format. The report of a monitor's run that is over has neither."""
    if version < 3:
        state = monitor_state_from(stored) if is_monitor else watcher_state_from(stored)
    else:
        state = {} if is_monitor and "state" not in stored else unpack(stored["state"])
    lines = stored.get("lines", [])
    return (state, lines) if version >= 4 else record_from_format_3(state, lines, stored["run"])


def _add_line(record: Record, line: _Line) -> None:
    if line.deadline:
        record.deadlines[line.deadline.key] = line.deadline
    elif line.first_seen:
        record.monitor.first_seen.update([line.first_seen])
    elif line.decided:
        record.monitor.decided.update([line.decided])
    elif line.rules:
        record.monitor.rules.update([line.rules])
    elif line.result:
        number, result = line.result
        record.monitor.filing.batches.setdefault(number, Batch()).results.append(result)
    elif line.repair:
        number, repair = line.repair
        record.monitor.filing.batches.setdefault(number, Batch()).repairs.append(repair)
    elif line.settings:
        record.monitor.settings = line.settings


def _outbox_of(report: Report) -> Outbox:
    stored_alerts = [*(alert for sla in report.slas for alert in sla.alerts), *report.repaired, *report.inherited]
    if report.monitor:
        stored_alerts += report.monitor.alerts
    # Alerts are stored by SLA, and are delivered in the order in which they were raised.
    stored_alerts.sort(key=lambda alert: (alert.noticed_at, alert.event == Event.RECOVERY, alert.deadline))
    outbox = Outbox()
    for stored in stored_alerts:
        alert = SlaAlert(**{field.name: getattr(stored, field.name) for field in fields(SlaAlert)})
        outbox.alerts.append(alert)
        outbox.deliveries += (Delivery(**vars(delivery), alert=alert) for delivery in stored.deliveries)
    return outbox


def load_watcher_record(stored: Any) -> Record:
    record = load_record(stored)
    if record.is_monitor:
        raise DamagedError("This record is a monitor's, and not a watcher's")
    return record


def load_monitor_record(stored: Any) -> Record:
    record = load_record(stored)
    if not record.is_monitor:
        raise DamagedError("This record is a watcher's, and not a monitor's")
    return record
