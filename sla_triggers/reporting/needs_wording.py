"""Says in words which data keeps a deadline. The page and ``sla-triggers explain`` both ask here."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta

from sla_triggers.judge.deadline import Subject
from sla_triggers.judge.needs import Need, Needs
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.visibility import HIDDEN_DAG
from sla_triggers.text.durations import ZoneKey, zone_of

#: Further from its deadline than this, the name of a day could mean two dates.
_SAME_WEEK = timedelta(days=6)
_MOST_SOURCES_NAMED = 10


def needs_of_row(row: Row) -> str | None:
    if row.needs is None or row.deadline is None:
        return None
    subject = Subject(row.asset or row.dag_id, is_asset=bool(row.asset))
    return needs_in_words(subject, row.deadline, row.needs, row.timezone or "UTC")


def needs_in_words(subject: Subject, due_at: datetime, needs: Needs, zone: ZoneKey) -> str:
    """Return a line such as "Tue 6 Jan 09:00 GMT: board_pack needs ingest's run of Tue 01:00"."""
    local_due = due_at.astimezone(zone_of(zone))

    def when(moment: datetime) -> str:
        local = moment.astimezone(zone_of(zone))
        text = _day_and_time(local, with_date=abs(due_at - moment) >= _SAME_WEEK)
        return text if local.utcoffset() == local_due.utcoffset() else f"{text} {local:%Z}"

    parts = [_need_in_words(subject, dag_id, need, due_at, when) for dag_id, need in sorted(needs.owed.items())]
    if len(parts) > _MOST_SOURCES_NAMED:
        parts[_MOST_SOURCES_NAMED - 1 :] = [f"the runs of {len(parts) - _MOST_SOURCES_NAMED + 1:,} more DAGs"]
    if not parts:
        update = "an update" if subject.is_asset else "a run that succeeds"
        needed = f"{update} after {when(needs.unknown_counts_from)}"
    elif needs.sources_needed == "some" and len(parts) > 1:
        needed = f"enough of these to meet the conditions over its assets: {'; '.join(parts)}"
    else:
        conjunction = "or" if needs.sources_needed == "any" else "and"
        comma = "," if len(parts) > 2 or parts[0].endswith("or later") else ""
        needed = f"{comma} {conjunction} ".join(parts)
    return f"{_day_and_time(local_due, with_date=True)} {local_due:%Z}: {subject.name} needs {needed}"


def _need_in_words(subject: Subject, dag_id: str, need: Need, due_at: datetime, when: Callable[[datetime], str]) -> str:
    if dag_id == HIDDEN_DAG:
        return f"data from {HIDDEN_DAG}"
    if need.tick > due_at:
        return f"a run of {dag_id} (none is scheduled in time)"
    whose = "its" if subject == Subject(dag_id) else f"{dag_id}'s"
    if need.every_tick_from and need.every_tick_from < need.tick:
        return f"all of {whose} runs from {when(need.every_tick_from)} to {when(need.tick)}"
    if need.later_from and need.last_chance and need.tick < need.last_chance:
        return f"one of {whose} runs from {when(need.tick)} to {when(need.last_chance)}"
    or_later = " or later" if need.last_chance and not need.later_from else ""
    return f"{whose} run of {when(need.tick)}{or_later}"


def _day_and_time(local: datetime, *, with_date: bool) -> str:
    day = f"{local:%a} {local.day} {local:%b}" if with_date else f"{local:%a}"
    return f"{day} {local:%H:%M:%S}".removesuffix(":00")
