"""The figures of a review: each team against its target and the period before, the weeks, the causes and the misses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from sla_triggers.reporting.groups import Group, Groups, cause_in_words
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.result_rows import Entry, TalliedDays, row_of_entry
from sla_triggers.reporting.rows import Row, SlaKey
from sla_triggers.reporting.totals import Totals, error_budget_left

TEAM = "team"
_WEEK = timedelta(days=7)


class Attainment:
    """How some SLAs did together, in the period and in the one before."""

    def __init__(self, groups: Iterable[Group], before: Collection[Totals]) -> None:
        self.slas = [totals for group in groups for totals in group.slas.values()]
        self.totals = Totals.of(self.slas)
        self.share_before = Totals.of(before).share_met

    @property
    def change(self) -> float | None:
        share = self.totals.share_met
        return None if share is None or self.share_before is None else share - self.share_before

    @cached_property
    def targets(self) -> list[float]:
        return sorted(sla.target for sla in self.slas if sla.target)

    @cached_property
    def target(self) -> float | None:
        """Where the SLAs' targets differ, this is the share at which their error budget would be just used up."""
        decided = [(sla.target, sla.met + sla.unexcused) for sla in self.slas if sla.target]
        count = sum(count for _, count in decided)
        return sum(target * count for target, count in decided) / count if count else None

    @property
    def error_budget_left(self) -> float | None:
        return error_budget_left(self.slas)

    @cached_property
    def is_below_target(self) -> bool:
        share = Totals.of([sla for sla in self.slas if sla.target]).share_met
        return share is not None and share < (self.target or 0) - 1e-9


class Week(NamedTuple):
    #: Monday, or the period's first day in the week in which that begins.
    first_day: date
    totals: Totals


class Team(NamedTuple):
    #: None for the SLAs that lack the label.
    name: str | None
    attainment: Attainment
    group: Group
    weeks: Sequence[Week]


class LateSla(NamedTuple):
    key: SlaKey
    team: str | None
    totals: Totals


class Review:
    """
    Add all the results of the period and of the one before it, and only then ask for figures.

    :param by: The label that names a team. By default that is ``team``, and for an SLA that lacks it, ``owner``.
    :param is_wanted: Says which SLAs the review is about.
    """

    def __init__(
        self, period: Period, now: datetime, by: str | None = None, is_wanted: Callable[[Row], bool] = lambda row: True
    ) -> None:
        self.period, self.period_before, self.now = period, period.before(now), now
        self.label, self._falls_back_on_owner, self._is_wanted = by or TEAM, not by, is_wanted
        self._teams = Groups([self.label], now)
        # The weeks and the period before need no figures for single SLAs, which would take most of the time.
        self._days_of_teams = defaultdict[str | None, defaultdict[date, Totals]](lambda: defaultdict(Totals))
        self._teams_before = defaultdict[str | None, Totals](Totals)
        #: The names of the labels that the SLAs have, by which they could be grouped.
        self.label_names: set[str] = set()

    def add(self, entry: Entry) -> None:
        self.label_names.update(row_of_entry(entry).labels)
        entry, row = self._with_team(entry)
        if not self._is_wanted(row):
            return
        self._teams.add(entry)
        days = self._days_of_teams[row.labels.get(self.label)]
        if isinstance(entry, TalliedDays):
            for day, tally in entry.tallies.items():
                days[day].met += tally.met
        elif row.is_counted:
            days[row.due_at.date()].add_row(row, self.now)

    def add_earlier(self, entry: Entry) -> None:
        entry, row = self._with_team(entry)
        if not self._is_wanted(row):
            return
        totals = self._teams_before[row.labels.get(self.label)]
        if isinstance(entry, TalliedDays):
            totals.add_tallies(entry.tallies.values(), row.target)
        elif row.is_counted:
            totals.add_row(row, self.now)

    def _with_team(self, entry: Entry) -> tuple[Entry, Row]:
        """Return the entry and its row, with the owner as their team if they have none."""
        row = row_of_entry(entry)
        if not self._falls_back_on_owner or TEAM in row.labels or "owner" not in row.labels:
            return entry, row
        row = row._replace(labels={**row.labels, TEAM: row.labels["owner"]})
        if isinstance(entry, TalliedDays):
            return entry._replace(row=row), row
        return row, row

    @cached_property
    def overall(self) -> Attainment:
        return Attainment(self._teams.groups, self._teams_before.values())

    @cached_property
    def all_misses(self) -> Group:
        """The misses of all teams as one group, so that an incident which they share counts once."""
        return Group((), self._teams, [miss for team in self._teams.groups for miss in team.misses])

    @cached_property
    def teams(self) -> list[Team]:
        """Those below their target come first, and then the lowest share met."""
        teams = []
        for group in self._teams.groups:
            if group.totals.met or group.totals.missed:
                name = group.key[0]
                attainment = Attainment([group], [self._teams_before[name]])
                teams.append(Team(name, attainment, group, self._weeks_in([self._days_of_teams[name]])))
        return sorted(teams, key=_worst_team_first)

    @cached_property
    def weeks(self) -> list[Week]:
        return self._weeks_in(self._days_of_teams.values())

    def _weeks_in(self, days_of_teams: Iterable[Mapping[date, Totals]]) -> list[Week]:
        by_monday = defaultdict[date, list[Totals]](list)
        for days in days_of_teams:
            for day, totals in days.items():
                by_monday[_monday_of(day)].append(totals)
        return [Week(max(monday, self.period.since.date()), Totals.of(by_monday[monday])) for monday in self._mondays]

    @cached_property
    def _mondays(self) -> list[date]:
        """Every week from the first to the last that has a decided deadline, so that a gap shows as one."""
        all_days = (pair for days in self._days_of_teams.values() for pair in days.items())
        mondays = {_monday_of(day) for day, totals in all_days if totals.met or totals.missed}
        if not mondays:
            return []
        return [min(mondays) + number * _WEEK for number in range((max(mondays) - min(mondays)) // _WEEK + 1)]

    @cached_property
    def causes(self) -> list[Group]:
        """The misses that have no excuse, by their cause. The cause that lost most time comes first."""
        by_cause = defaultdict[str | None, list[Row]](list)
        for miss in self.all_misses.unexcused:
            by_cause[cause_in_words(miss.cause)].append(miss)
        groups = [Group((cause,), self._teams, misses) for cause, misses in by_cause.items()]
        return sorted(groups, key=lambda group: (-group.time_lost, group.key[0] or ""))

    @cached_property
    def slas_below_target(self) -> list[LateSla]:
        slas = [
            LateSla(key, group.key[0], totals)
            for group in self._teams.groups
            for key, totals in group.slas.items()
            if totals.is_below_target
        ]
        return sorted(slas, key=lambda sla: (sla.totals.share_met, -sla.totals.unexcused))

    @cached_property
    def misses(self) -> list[Row]:
        """The work that was late for longest comes first. A miss keeps its place when it is excused."""
        missed = (row for row in self.all_misses.misses if row.outcome == "missed")
        return sorted(missed, key=lambda row: (self._teams.end_of_lateness(row) - row.due_at, row.due_at), reverse=True)


def _monday_of(day: date) -> date:
    return day - timedelta(days=day.weekday())


def _worst_team_first(team: Team) -> tuple[bool, float]:
    share = team.attainment.totals.share_met
    return not team.attainment.is_below_target, 1 if share is None else share
