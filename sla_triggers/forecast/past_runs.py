"""When the tasks of earlier runs, and of this one, started and ended. Times are seconds from a run's start."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple


class TaskTimes(NamedTuple):
    """A mapped task runs from its first instance's start to its last one's end."""

    start: float
    end: float
    #: The duration of the task's longest instance. None if the task was skipped.
    longest: float | None


class PastRun(NamedTuple):
    run_id: str
    scheduled_start: datetime
    started_at: datetime
    tasks: Mapping[str, TaskTimes]


class InstanceTimes(NamedTuple):
    #: None if the instance was skipped.
    start: float | None
    end: float | None


@dataclass(frozen=True)
class RunTimes:
    """What a watcher has seen of its run so far, to forecast from and to add to the history."""

    #: By task id and map index, the instances that have begun or been skipped.
    instances: Mapping[tuple[str, int], InstanceTimes] = field(default_factory=dict)
    looked_at: float = 0
    #: False once the run is no example of how long the work takes.
    can_teach: bool = True
    #: True once the work has ended, and only adding the run to the history is left.
    is_complete: bool = False
