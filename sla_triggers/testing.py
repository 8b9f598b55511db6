"""Test your SLAs and callbacks in plain pytest, with no Airflow running."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace
from typing import Any, NamedTuple

import pendulum

from sla_triggers import compat
from sla_triggers.core.alerts import SlaAlert
from sla_triggers.core.durations import parse_duration, utc
from sla_triggers.core.judge import judge
from sla_triggers.core.opening import open_record
from sla_triggers.core.sla import Sla, callbacks_of
from sla_triggers.core.snapshot import ENDED, NO_RUN, Instance, Run, Snapshot
from sla_triggers.core.words import nearest, refusal
from sla_triggers.delivery.worker import call
from sla_triggers.operators import SlaWatchOperator

__all__ = ["simulate"]

_A_MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)


class _Span(NamedTuple):
    task_id: str
    map_index: int
    start: datetime | None
    end: datetime | None
    final_state: str

    def at(self, now: datetime) -> Instance:
        if self.end and self.end <= now:
            return Instance(self.task_id, self.map_index, self.final_state, self.start, self.end, start_is_first=True)
        if self.start and self.start <= now:
            return Instance(self.task_id, self.map_index, "running", self.start, start_is_first=True)
        return Instance(self.task_id, self.map_index)


def simulate(
    watcher: SlaWatchOperator,
    timeline: Mapping[Any, Any] | None,
    *,
    deliver: bool = False,
    run_start: datetime | None = None,
    scheduled_start: datetime | None = None,
    context: Mapping[str, Any] | None = None,
) -> list[SlaAlert]:
    """
    Play one scheduled run through the real judge, and return its alerts in order.

    :param watcher: A watcher in a complete DAG.
    :param timeline: Maps each task, or its id, to ``(start, end)`` or ``(start, end, state)``; a mapped task to a list
        of them. A time is an aware datetime, or counts from the run's start: ``"20m"``, a ``timedelta`` or seconds.
        None is never, and a task that is left out never starts. For a companion, a timeline of None is no run at all.
    :param deliver: Call the real callbacks too, and let their errors through.
    :param run_start: Default: the scheduled start.
    :param scheduled_start: Default: the run's start, or else Monday 2026-01-05 00:00 UTC.
    :param context: Added to what templates and callbacks see, such as ``{"var": {"value": {"limit": "1h"}}}``.
    """
    if not isinstance(watcher, SlaWatchOperator):
        raise refusal("watcher", watcher, "is not a watcher", 'Pass the SlaWatchOperator, as in dag.get_task("sla")')
    plan = watcher.plan
    scheduled = _aware("scheduled_start", scheduled_start or run_start or _A_MONDAY)
    started = _aware("run_start", run_start or scheduled)
    run_id = f"scheduled__{scheduled.isoformat()}"
    run = Run(watcher.dag_id, run_id, watcher.task_id, "scheduled", started, scheduled, logical_date=scheduled)
    spans = _spans(timeline or {}, watcher.watched_dag or watcher.dag, started)
    full_context = _context(watcher, run) | dict(context or {})
    record = open_record(plan, run, None, lambda rule: watcher.due(rule, full_context))
    if record.errors:
        raise ValueError(" ".join(record.errors))

    changes = sorted({moment for span in spans for moment in (span.start, span.end) if moment}, reverse=True)
    alerts: list[SlaAlert] = []
    progress = record.progress
    now: datetime | None = started
    while now:
        tasks: dict[str, list[Instance]] = {}
        for span in spans if timeline is not None or not plan.outside else ():
            tasks.setdefault(span.task_id, []).append(span.at(now))
        verdict = judge(plan, run, progress, Snapshot(now, now, tasks, None if tasks else NO_RUN))
        progress = dict(verdict.progress)
        alerts += verdict.alerts
        while changes and changes[-1] <= now:
            changes.pop()
        now = min(filter(None, [verdict.wake_at, *changes[-1:]]), default=None)

    slas = {sla.name: sla for sla in watcher.slas}
    for alert in alerts if deliver else ():
        for callback in callbacks_of(slas[alert.name], alert.event).values():
            call(callback, alert, run, full_context)
    return alerts


def _context(watcher: SlaWatchOperator, run: Run) -> dict[str, Any]:
    dates = dict.fromkeys(
        ("logical_date", "data_interval_start", "data_interval_end"), pendulum.instance(run.scheduled_start)
    )
    identity = {"dag_id": run.dag_id, "run_id": run.run_id}
    ti = SimpleNamespace(**identity, task_id=run.watcher_id, map_index=-1, try_number=1, log_url="")
    return dates | {
        "dag": watcher.dag,
        "task": watcher,
        "ti": ti,
        "task_instance": ti,
        "dag_run": SimpleNamespace(
            **identity, **dates, conf={}, start_date=run.started_at, run_after=run.scheduled_start
        ),
        "run_id": run.run_id,
        "ds": run.scheduled_start.date().isoformat(),
        "ts": run.scheduled_start.isoformat(),
        "params": dict(watcher.params),
        "macros": compat.macros(),
    }


def _spans(timeline: Mapping[Any, Any], dag: Any, run_start: datetime) -> list[_Span]:
    given = {target.node_id: times for task, times in timeline.items() for target in Sla(watch=task).watch}
    for task_id in given.keys() - dag.task_dict.keys():
        fix = f"The nearest is {nearest(task_id, dag.task_dict)!r}"
        raise refusal("timeline", task_id, f"is not a task of DAG {dag.dag_id!r}", fix)
    spans = []
    for task_id in dag.task_dict:
        times = given.get(task_id, (None, None))
        if times == []:  # An empty expansion.
            spans.append(_Span(task_id, -1, None, run_start, "skipped"))
        elif isinstance(times, list) and isinstance(times[0], (list, tuple)):
            spans += (_span(task_id, index, one, run_start) for index, one in enumerate(times))
        else:
            spans.append(_span(task_id, -1, times, run_start))
    return spans


def _span(task_id: str, map_index: int, times: Any, run_start: datetime) -> _Span:
    argument = f"timeline[{task_id!r}]"
    if not isinstance(times, (list, tuple)) or len(times) not in (2, 3):
        raise refusal(argument, times, "is not a span", "Give (start, end) or (start, end, state)")
    start, end = (_moment(argument, time, run_start) for time in times[:2])
    state = str(times[2]).strip().lower() if len(times) == 3 else "success"
    if state not in ENDED:
        raise refusal(argument, times, "does not end in a final state", "Use one of " + ", ".join(sorted(ENDED)))
    if start and end and end < start:
        raise refusal(argument, times, "ends before it starts", "Count both times from the run's start")
    return _Span(task_id, map_index, start or end, end, state)


def _moment(argument: str, time: Any, run_start: datetime) -> datetime | None:
    if time is None or isinstance(time, datetime):
        return time and _aware(argument, time)
    if isinstance(time, str):
        return run_start if re.fullmatch(r"\s*0+\s*[a-zA-Z]*\s*", time) else run_start + parse_duration(argument, time)
    return run_start + (time if isinstance(time, timedelta) else timedelta(seconds=time))


def _aware(argument: str, moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise refusal(argument, moment, "has no time zone", "Give an aware datetime")
    return utc(moment)
