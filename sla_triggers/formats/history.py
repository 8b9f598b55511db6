"""Past runs, what has been seen of the present one, and the settings of a learned limit, as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.formats.fields import FORMAT, dump_duration, dump_instant, format_of, load_duration, pack, unpack
from sla_triggers.model.durations import utc
from sla_triggers.model.history import InstanceTimes, Observation, PastRun, TaskTimes
from sla_triggers.model.learned import Learned
from sla_triggers.model.time_of_day import changed


def dump_history(history: Sequence[PastRun]) -> str:
    """Task ids are written once, and each run's times are one flat list, which is quick to parse."""
    ids = sorted({task_id for run in history for task_id in run.tasks})
    runs = [
        {
            "run_id": run.run_id,
            "scheduled_start": dump_instant(run.scheduled_start),
            "started_at": dump_instant(run.started_at),
            "times": [number for task_id in ids for number in run.tasks.get(task_id, (None, None, None))],
        }
        for run in history
    ]
    # One call per run, so that another thread gets its turn in between.
    return pack({"format": FORMAT, "tasks": ids, "runs": [json.dumps(run, separators=(",", ":")) for run in runs]})


def load_history(packed: str) -> list[PastRun]:
    stored = unpack(packed)
    format_of("history", stored)
    history = []
    for run in map(json.loads, stored["runs"]):
        times = run["times"]
        tasks = {
            task_id: TaskTimes(float(start), float(end), None if longest is None else float(longest))
            for task_id, start, end, longest in zip(stored["tasks"], times[::3], times[1::3], times[2::3], strict=True)
            if end is not None
        }
        starts = (utc(datetime.fromisoformat(run[key])) for key in ("scheduled_start", "started_at"))
        history.append(PastRun(run["run_id"], next(starts), next(starts), tasks))
    return history


def dump_observation(seen: Observation) -> dict[str, Any]:
    return {
        "instances": [[*key, times.start, times.end] for key, times in seen.instances.items()],
        "looked_at": seen.looked_at,
        "can_teach": seen.can_teach,
        "is_complete": seen.is_complete,
    }


def load_observation(stored: Any) -> Observation:
    instances = {(task_id, index): InstanceTimes(start, end) for task_id, index, start, end in stored["instances"]}
    return Observation(instances, stored["looked_at"], stored["can_teach"], stored["is_complete"])


def dump_learned(learned: Learned) -> dict[str, Any]:
    margin = learned.margin
    return {
        "percentile": learned.percentile,
        "margin_seconds" if isinstance(margin, timedelta) else "margin": (
            margin.total_seconds() if isinstance(margin, timedelta) else margin
        ),
        "at_least": dump_duration(learned.at_least),
        "at_most": dump_duration(learned.at_most),
        "runs": learned.runs,
        "fallback": dump_duration(learned.fallback),
    }


def load_learned(stored: Any) -> Learned:
    learned = Learned(
        percentile=stored["percentile"],
        at_least=timedelta(seconds=stored["at_least"]),
        at_most=load_duration(stored["at_most"]),
        runs=stored["runs"],
        fallback=load_duration(stored["fallback"]),
    )
    return changed(learned, margin=load_duration(stored.get("margin_seconds")) or stored["margin"])
