"""The deadlines that a backtest has counted as met, so that the monitor need not set them. A live monitor has none."""

from __future__ import annotations

import bisect
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.judge.deadline import Subject


class Stretch(NamedTuple):
    """All deadlines that count from ``start`` or later, and from before ``end``."""

    start: datetime
    end: datetime


class CountedDeadlines:
    """An SLA sets no deadline for a subject until a stretch is over. The backtest has it followed at that moment."""

    def __init__(self) -> None:
        #: By an SLA's name and one of its subjects, oldest first.
        self.stretches: dict[tuple[str, Subject], list[Stretch]] = {}

    def until(self, sla: str, subject: Subject, moment: datetime) -> datetime:
        """Return the end of the last stretch that has started by this moment, or else ``LONG_AGO``."""
        stretches = self.stretches.get((sla, subject), ())
        position = bisect.bisect_right(stretches, moment, key=attrgetter("start"))
        return stretches[position - 1].end if position else LONG_AGO
