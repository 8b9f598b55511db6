"""The text of the Variables that hold a backlog, the ended runs, a history, a day's results, notes and the silences."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sla_triggers.forecast.past_runs import PastRun, TaskTimes
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.cause import Cause
from sla_triggers.record.backlog import Backlog
from sla_triggers.record.codec import FORMAT, convert, format_of, pack, plain, reading, unpack, unzipped
from sla_triggers.record.daily_results import DailyResults, TalliedSla
from sla_triggers.record.migration_to_3 import left_incident_from
from sla_triggers.record.migration_to_4 import backlog_from_format_3
from sla_triggers.record.notes import Notes
from sla_triggers.text.durations import Instant


def dump_backlog(backlog: Backlog) -> str:
    return json.dumps({"format": FORMAT, "packed": pack(backlog, is_sorted=True)})


def load_backlog(text: str) -> Backlog:
    with reading("backlog"):
        stored = json.loads(text)
        version = format_of("backlog", stored)
        if version < 3:
            backlog = {"incidents": list(map(left_incident_from, stored["incidents"]))}
        else:
            backlog = unpack(stored["packed"])
        return convert(backlog if version >= 4 else backlog_from_format_3(backlog), Backlog)


def load_ended_runs(text: str) -> list[str]:
    with reading("list of ended runs"):
        return convert(json.loads(text), list[str])


class _StoredDay(Struct):
    format: int
    #: This is decoded only once the format is known.
    results: msgspec.Raw
    #: The SLA of each tally in turn. Most are those of the day before, and packed apart they need no decoding.
    slas: str = ""


_CAUSE_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Cause)}


def dump_daily_results(results: DailyResults) -> str:
    slas = pack([results.slas[key] for key in results.tallies])
    misses = [replace(miss, cause=_without_defaults(miss.cause)) if miss.cause else miss for miss in results.misses]
    return pack({"format": FORMAT, "results": replace(results, slas={}, misses=misses), "slas": slas})


def _without_defaults(cause: Cause) -> dict[str, object]:
    """Most fields of a cause are empty, and they would take a third of the time in which a month's misses are read."""
    return {name: value for name, default in _CAUSE_DEFAULTS.items() if (value := getattr(cause, name)) != default}


def load_daily_results(packed: str, known_slas: dict[str, TalliedSla] | None = None) -> DailyResults:
    """:param known_slas: Those of other days. The day adds its own to this dict, and takes that as its ``slas``."""
    with reading("day of results"):
        stored = msgspec.json.decode(unzipped(packed), type=_StoredDay)
        format_of("day of results", {"format": stored.format})
        results = msgspec.json.decode(stored.results, type=DailyResults)
        results.slas = {} if known_slas is None else known_slas
        if not results.tallies.keys() <= results.slas.keys():
            slas = msgspec.json.decode(unzipped(stored.slas), type=list[TalliedSla])
            results.slas.update(zip(results.tallies, slas, strict=True))
        return results


def dump_notes(notes: Notes) -> str:
    return pack({"format": FORMAT, "notes": notes})


def load_notes(packed: str) -> Notes:
    with reading("list of excuses and acknowledgements"):
        stored = unpack(packed)
        format_of("list of excuses and acknowledgements", stored)
        return convert(stored["notes"], Notes)


def dump_silences(silences: Sequence[Silence]) -> str:
    return json.dumps(plain({"format": FORMAT, "silences": silences}))


def load_silences(text: str) -> list[Silence]:
    """The Variable can be edited by hand, and a mistake in it must raise here, not while an alert is being sent."""
    with reading("list of silences"):
        stored = json.loads(text)
        format_of("list of silences", stored)
        return convert(stored["silences"], list[Silence])


class _StoredRun(Struct):
    run_id: str
    scheduled_start: Instant
    started_at: Instant
    #: The three ``TaskTimes`` of each task of the history in turn. One flat list is quick to parse.
    times: list[float | None]


def dump_history(history: Sequence[PastRun]) -> str:
    task_ids = sorted({task_id for run in history for task_id in run.tasks})
    # Each run is encoded by itself, so that another thread gets its turn in between.
    return pack({"format": FORMAT, "tasks": task_ids, "runs": [_dump_run(run, task_ids) for run in history]})


def _dump_run(run: PastRun, task_ids: Sequence[str]) -> str:
    times = [seconds for task_id in task_ids for seconds in run.tasks.get(task_id, (None, None, None))]
    return msgspec.json.encode(_StoredRun(run.run_id, run.scheduled_start, run.started_at, times)).decode()


def load_history(packed: str) -> list[PastRun]:
    with reading("history"):
        stored = unpack(packed)
        format_of("history", stored)
        return [_past_run(msgspec.json.decode(run, type=_StoredRun), stored["tasks"]) for run in stored["runs"]]


def _past_run(run: _StoredRun, task_ids: Sequence[str]) -> PastRun:
    columns = zip(task_ids, run.times[::3], run.times[1::3], run.times[2::3], strict=True)
    tasks = {task: TaskTimes(start or 0.0, end, longest) for task, start, end, longest in columns if end is not None}
    return PastRun(run.run_id, run.scheduled_start, run.started_at, tasks)
