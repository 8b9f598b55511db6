"""``every_run=True``: finds the update after which no tick's data is missing."""

from __future__ import annotations

from collections.abc import Sequence

from sla_triggers.facts.metadata import Tick
from sla_triggers.judge.deadline import Deadline, Subject
from sla_triggers.monitor.arrivals import Arrival
from sla_triggers.monitor.data_times import DataTimes
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.schedules import MOST_TICKS
from sla_triggers.monitor.supply import Hole, Supply
from sla_triggers.monitor.updates import counts_for
from sla_triggers.record.problems import Problem
from sla_triggers.text.names import short_list

#: The keys of the problems with a deadline that has too many ticks begin with this.
TOO_MANY_TICKS = "every_run "


def too_many_ticks_key(sla: str, subject: Subject) -> str:
    return f"{TOO_MANY_TICKS}{sla} {subject}"


async def may_fill_last_hole(look: Look, supply: Supply, arrivals: Sequence[Arrival]) -> bool:
    """Listing every tick and update is slow, so that waits for the last tick, and for an update that holds one."""
    if any(need.tick > look.now for need in supply.needs.owed.values()):
        return False
    data_times = DataTimes(look.catalog, supply.lineage, supply.needs)
    for arrival in arrivals:
        await data_times.of_update(arrival.at, arrival.run)
    return data_times.has_missing_lineage or data_times.count_ticks_seen() > 0


async def update_that_completes(
    look: Look, deadline: Deadline, supply: Supply, arrivals: Sequence[Arrival]
) -> tuple[Arrival | None, list[Hole]]:
    """
    Return the update that completed the data, or else the ticks so far that no update holds.

    :param arrivals: All updates since the first tick, oldest first.
    """
    ticks = await _ticks_to_check(look, deadline, supply)
    data_times = DataTimes(look.catalog, supply.lineage, supply.needs)
    has_last_tick, ticks_checked = False, None
    for arrival in arrivals:
        has_last_tick |= counts_for(deadline, arrival, await data_times.of_update(arrival.at, arrival.run))
        if has_last_tick and (data_times.has_missing_lineage or data_times.count_ticks_seen() != ticks_checked):
            ticks_checked = data_times.count_ticks_seen()
            if not await supply.holes_left(ticks, data_times):
                return arrival, []
    holes = await supply.holes_left(ticks, data_times)
    return None, [hole for hole in holes if hole.tick.at <= look.now]


async def _ticks_to_check(look: Look, deadline: Deadline, supply: Supply) -> dict[str, list[Tick]]:
    """A source with too many ticks is left out, and people are warned of that."""
    ticks = await supply.needed_ticks()
    too_many = sorted(dag_id for dag_id, needed in ticks.items() if len(needed) > MOST_TICKS)
    text = (
        f'SLA "{deadline.sla}" has every_run, but over {MOST_TICKS:,} runs of {short_list(too_many, 3)} lead to one '
        "deadline, so only the last is checked. Give it a lookback, or more deadlines."
    )
    key = too_many_ticks_key(deadline.sla, deadline.key.subject)
    look.problems[key] = Problem(deadline.sla, text) if too_many else None
    return {dag_id: needed for dag_id, needed in ticks.items() if dag_id not in too_many}
