"""Attainment by day, week or month, or by the value of a label."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

from sla_triggers.judge.deadline import Subject
from sla_triggers.reporting.rows import Row, SlaKey
from sla_triggers.reporting.sheets import Column, Sheet
from sla_triggers.reporting.summary import RecentRuns, Tally, attainment, share_fresh, share_in_words, target_in_words
from sla_triggers.text.errors import nearest, refusal

#: The periods are in UTC. A week is an ISO week, from Monday.
_PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


class _Group:
    """The SLAs of one period, or of one value of a label. The name is None for the SLAs that lack the label."""

    def __init__(self, name: str | None, tallies: Mapping[SlaKey, Tally]) -> None:
        self.name = name
        self.tallies = tallies
        self.outcomes = sum((tally.outcomes for tally in tallies.values()), Counter[str]())

    def shared_target(self) -> float | None:
        targets = {tally.target for tally in self.tallies.values()}
        return targets.pop() if len(targets) == 1 else None

    def below_target_in_words(self) -> str:
        worst_first = sorted(
            (tally.share_met, Subject(asset or dag_id, bool(asset)), name, tally.target)
            for (dag_id, asset, name), tally in self.tallies.items()
            if tally.is_below_target
        )
        return "; ".join(
            f"{name} of {subject}: {share_in_words(share)} against {target_in_words(target)}"
            for share, subject, name, target in worst_first
        )


def sheet_of_groups(rows: Iterable[Row], by: str, now: datetime) -> Sheet[_Group]:
    """:param by: "day", "week", "month" or the name of a label. A label that no row has raises ``ValueError``."""
    tallies = _tallies_by_group(rows, by, now)
    names = sorted(tallies, key=lambda name: (name is None, name))
    group_key = by if by in _PERIOD_FORMATS else "label"
    columns: list[Column[_Group]] = [
        Column(group_key, by.capitalize(), lambda group: group.name, lambda name: name or "(none)"),
        Column("slas", "SLAs", lambda group: len(group.tallies)),
        Column("met", "Met", lambda group: group.outcomes["met"]),
        Column("missed", "Missed", lambda group: group.outcomes["missed"]),
        Column("unknown", "Unknown", lambda group: group.outcomes["unknown"]),
        Column("attainment", "Attainment", lambda group: attainment(group.outcomes), share_in_words),
        Column("target", "Target", _Group.shared_target, target_in_words),
        Column("below_target", "Below target", _Group.below_target_in_words),
        Column("time_fresh", "Time fresh", lambda group: share_fresh(group.tallies.values()), share_in_words),
    ]
    return Sheet(f"SLAs by {by}", columns, [_Group(name, tallies[name]) for name in names])


def _tallies_by_group(rows: Iterable[Row], by: str, now: datetime) -> dict[str | None, dict[SlaKey, Tally]]:
    tallies = defaultdict[str | None, dict[SlaKey, Tally]](lambda: defaultdict(Tally))
    recent_runs = defaultdict[SlaKey, RecentRuns](RecentRuns)
    label_names = set[str]()
    period_of = functools.cache(lambda day: day.strftime(_PERIOD_FORMATS[by]))

    def group_of(row: Row) -> str | None:
        return period_of(row.due_at.date()) if by in _PERIOD_FORMATS else row.labels.get(by)

    for row in rows:
        label_names.update(row.labels)
        sla_key = row.sla_key
        tally = tallies[group_of(row)][sla_key]  # An SLA is listed even if none of its rows counts.
        if not row.is_counted:
            continue
        duplicate = recent_runs[sla_key].add(row)
        if duplicate is row:
            continue
        if duplicate:
            tallies[group_of(duplicate)][sla_key].count(duplicate, now, weight=-1)
        tally.count(row, now)
    if tallies.keys() == {None}:
        fix = f"The nearest is {nearest(by, [*label_names, *_PERIOD_FORMATS])!r}"
        raise refusal("--by", by, "is neither a period nor a label of any SLA in that time", fix)
    return tallies
