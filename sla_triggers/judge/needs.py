"""
Which data keeps a time of day. This is stored with its deadline.

A *source* is a DAG that the clock starts. Each run and each asset update has a *data time* for every source upstream
of it: the tick of that source's run from which it was made.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from enum import IntEnum
from typing import Literal, NamedTuple

from msgspec import Struct, structs


class Data(IntEnum):
    """What an update holds, from the worst to the best. ``a & b`` takes the minimum, and ``a | b`` the maximum."""

    TOO_OLD = 0
    #: The data is for a later deadline. It repairs a miss, but does not prevent one.
    FOR_LATER = 1
    #: The update's lineage is missing, or leads to no schedule.
    UNKNOWN = 2
    NEEDED = 3


class Need(NamedTuple):
    """What a deadline needs of one source. Each field is a tick of that source."""

    #: The oldest data time that keeps the deadline.
    tick: datetime
    #: Data from this tick on is for a later deadline. None if any newer data will do.
    later_from: datetime | None = None
    #: The last tick that can bring the data in time. None if that is ``tick`` itself.
    last_chance: datetime | None = None
    #: Set if every tick from this one up to ``tick`` is needed, as with ``every_run`` or a rollup.
    every_tick_from: datetime | None = None

    @property
    def is_owed(self) -> bool:
        """False for a source that has no tick for this deadline, such as a monthly one beside a daily one."""
        return self.later_from is None or self.tick < self.later_from

    def data_at(self, data_time: datetime) -> Data:
        if data_time < self.tick:
            return Data.TOO_OLD
        return Data.FOR_LATER if self.later_from and data_time >= self.later_from else Data.NEEDED


class Needs(Struct, frozen=True, omit_defaults=True):
    #: An update whose data is unknown keeps the deadline if it comes from this moment on.
    unknown_counts_from: datetime
    #: By DAG id. This is empty if no schedule upstream is known.
    sources: Mapping[str, Need] = {}
    #: With no schedule, a run that was due before this moment is for an earlier deadline, however late it ends.
    runs_count_from: datetime | None = None
    #: Only for the wording: whether all of the owed sources are needed, any one, or some, as with ``(a & b) | c``.
    sources_needed: Literal["all", "any", "some"] = "all"
    #: When a run was seen to bring the data, if the deadline still waits for the run of a later tick.
    delivered_at: datetime | None = None

    def with_delivery_at(self, moment: datetime) -> Needs:
        return structs.replace(self, delivered_at=moment)

    def with_sources(self, sources: Mapping[str, Need]) -> Needs:
        return structs.replace(self, sources=sources)

    @property
    def owed(self) -> dict[str, Need]:
        return {dag_id: need for dag_id, need in self.sources.items() if need.is_owed}

    @property
    def earliest_update(self) -> datetime:
        """No update before this moment has anything that the deadline needs."""
        ticks = (need.every_tick_from or need.tick for need in self.owed.values())
        return min([self.unknown_counts_from, *ticks])
