"""Reads the updates of an asset or of a DAG, and judges a deadline that any of them can keep."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from sla_triggers.facts.metadata import ListEvents, ListRuns, ListRunsSince
from sla_triggers.facts.snapshot import LONG_AGO, NEVER, Instance
from sla_triggers.judge.deadline import Deadline, Subject
from sla_triggers.judge.needs import Data
from sla_triggers.judge.verdict import Verdict
from sla_triggers.judge.work import WHOLE
from sla_triggers.loop.history_keeper import RUNS_LOOKED_BACK_AT
from sla_triggers.monitor.arrivals import Arrival, arrivals_in
from sla_triggers.monitor.data_times import DataTimes
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.read_work import is_about_whole_runs
from sla_triggers.spec.plan import Rule


class Updates:
    """The updates of one subject, as one SLA counts them."""

    def __init__(self, look: Look, rule: Rule, subject: Subject) -> None:
        self._look, self._catalog, self._rule, self._subject = look, look.catalog, rule, subject

    async def recent(self, *, fresh: bool) -> list[Arrival]:
        """Return the updates since the last look."""
        if self._subject.is_asset:
            return [Arrival(event.at, event.run) for event in self._catalog.events.get(self._subject.name, ())]
        return await arrivals_in(self._look, self._rule, self._catalog.runs_of(self._subject.name), fresh=fresh)

    async def past(self, since: datetime | None = None, *, latest: int = 1) -> list[Arrival]:
        """Return the updates from a moment on, or else the latest few."""
        catalog, name = self._catalog, self._subject.name
        if not self._subject.is_asset:
            query = ListRunsSince(name, since) if since else ListRuns(name, latest, only_successful=True)
            return await arrivals_in(self._look, self._rule, await catalog.ask_all(query))
        # With thousands of assets, a request for each would hold up every deadline for minutes.
        asset = catalog.assets.get(name)
        if not (asset and asset.last_update) or (since and asset.last_update < since):
            return []
        if not since and latest == 1:
            return [Arrival(asset.last_update)]
        events = await catalog.ask_all(ListEvents(asset.asset_id, since, None if since else latest))
        return [Arrival(event.at, event.run) for event in events]

    async def first_from(self, moment: datetime) -> datetime | None:
        """Return the time of the first update from a moment on. For a DAG, that is the end of a successful run."""
        catalog, name = self._catalog, self._subject.name
        if not self._subject.is_asset:
            runs = (await catalog.ask(ListRunsSince(name, moment))).items
            return min(
                (run.end for run in runs if run.state == "success" and run.end and run.end >= moment), default=None
            )
        asset = catalog.assets.get(name)
        events = await catalog.ask_all(ListEvents(asset.asset_id, moment, only_first=True)) if asset else []
        return events[0].at if events else None

    async def last_until(self, until: datetime) -> datetime | None:
        """Return the time of the last update up to a moment."""
        if self._subject.is_asset or is_about_whole_runs(self._rule):
            arrivals = await self.past(latest=1 if until == NEVER else RUNS_LOOKED_BACK_AT)
            return max((arrival.at for arrival in arrivals if arrival.at <= until), default=None)

        # The work can be done in a run that failed or is still going, and undone in a run that succeeded.
        runs = await self._catalog.ask_all(ListRuns(self._subject.name, RUNS_LOOKED_BACK_AT))
        latest = LONG_AGO
        for run in sorted(runs, key=lambda run: run.end or NEVER, reverse=True):
            if (run.end or NEVER) <= latest:
                break
            for arrival in await arrivals_in(self._look, self._rule, [run]):
                if latest < arrival.at <= until and not arrival.in_doubt_until:
                    latest = arrival.at
        if latest > LONG_AGO:
            return latest
        if len(runs) == RUNS_LOOKED_BACK_AT:  # The last update is older than all of these runs.
            return min(until, self._look.now, *(run.start or run.run_after for run in runs))
        return None


def candidates_for(deadline: Deadline, arrivals: Sequence[Arrival], since: datetime) -> list[Arrival]:
    """Return the updates from a moment on, oldest first. A skip can excuse a deadline, but repairs no miss."""
    candidates = (arrival for arrival in arrivals if arrival.at >= since)
    return sorted(
        {arrival: None for arrival in candidates if deadline.is_pending or not arrival.is_skipped},
        key=lambda arrival: arrival.at,
    )


def with_doubt_noted(look: Look, deadline: Deadline, arrival: Arrival | None) -> Deadline:
    """Ask for a look at the moment when a skip can be believed, or withdraw that request."""
    in_doubt_until = arrival.in_doubt_until if arrival else None
    if in_doubt_until or deadline.worst.skips_confirmed_at:
        return deadline.with_shared_check(skips_confirmed_at=in_doubt_until, looked_at=look.now)
    return deadline


def judge_arrival(look: Look, rule: Rule, deadline: Deadline, arrival: Arrival) -> Verdict:
    if arrival.in_doubt_until:
        return Verdict(deadline, ())
    whole = Instance(WHOLE, state="skipped" if arrival.is_skipped else "success", end=arrival.at)
    return look.judge_whole(rule, deadline, whole, "success")


def counts_for(deadline: Deadline, arrival: Arrival, data: Data) -> bool:
    """Data for a later deadline ends a miss, if it comes after that miss."""
    missed_at = min(deadline.worst.missed_at or NEVER, deadline.worst.due_at or NEVER)
    return data == Data.NEEDED or (data == Data.FOR_LATER and arrival.at > missed_at)


async def first_that_counts(deadline: Deadline, data_times: DataTimes, arrivals: Sequence[Arrival]) -> Arrival | None:
    for arrival in candidates_for(deadline, arrivals, data_times.needs.earliest_update):
        if counts_for(deadline, arrival, await data_times.of_update(arrival.at, arrival.run)):
            return arrival
    return None
