"""The text of the Variables that hold a backlog, the ended runs, a history and the silences."""

from __future__ import annotations

import json
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from sla_triggers.forecast.past_runs import PastRun, TaskTimes
from sla_triggers.incidents.silence import Silence
from sla_triggers.record.backlog import Backlog
from sla_triggers.record.codec import FORMAT, convert, format_of, pack, plain, reading, unpack
from sla_triggers.record.migration_to_3 import incident_from
from sla_triggers.record.migration_to_4 import backlog_from_format_3
from sla_triggers.text.durations import Instant


def dump_backlog(backlog: Backlog) -> str:
    return json.dumps({"format": FORMAT, "packed": pack(backlog, is_sorted=True)})


def load_backlog(text: str) -> Backlog:
    with reading("backlog"):
        stored = json.loads(text)
        version = format_of("backlog", stored)
        if version < 3:
            backlog = {"incidents": list(map(incident_from, stored["incidents"]))}
        else:
            backlog = unpack(stored["packed"])
        return convert(backlog if version == FORMAT else backlog_from_format_3(backlog), Backlog)


def load_ended_runs(text: str) -> list[str]:
    with reading("list of ended runs"):
        return convert(json.loads(text), list[str])


def dump_silences(silences: Sequence[Silence]) -> str:
    return json.dumps(plain({"format": FORMAT, "silences": silences}))


def load_silences(text: str) -> list[Silence]:
    """The Variable can be edited by hand, and what is wrong in it must fail here and not beside an alert."""
    with reading("list of silences"):
        stored = json.loads(text)
        format_of("list of silences", stored)
        return convert(stored["silences"], list[Silence])


class _StoredRun(Struct):
    run_id: str
    scheduled_start: Instant
    started_at: Instant
    #: Three numbers for each task of the history. One flat list is quick to parse.
    times: list[float | None]


def dump_history(history: Sequence[PastRun]) -> str:
    ids = sorted({task_id for run in history for task_id in run.tasks})
    times = ([number for one in ids for number in run.tasks.get(one, (None, None, None))] for run in history)
    runs = (_StoredRun(*run[:3], own) for run, own in zip(history, times, strict=True))
    # One call per run, so that another thread gets its turn in between.
    return pack({"format": FORMAT, "tasks": ids, "runs": [msgspec.json.encode(run).decode() for run in runs]})


def load_history(packed: str) -> list[PastRun]:
    with reading("history"):
        stored = unpack(packed)
        format_of("history", stored)
        return [_past_run(msgspec.json.decode(run, type=_StoredRun), stored["tasks"]) for run in stored["runs"]]


def _past_run(run: _StoredRun, task_ids: Sequence[str]) -> PastRun:
    columns = zip(task_ids, run.times[::3], run.times[1::3], run.times[2::3], strict=True)
    tasks = {one: TaskTimes(start or 0.0, end, longest) for one, start, end, longest in columns if end is not None}
    return PastRun(run.run_id, run.scheduled_start, run.started_at, tasks)
