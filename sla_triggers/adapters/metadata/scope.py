"""What one login may be told, and the few ways in which the reader asks the database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import func, select, true

from sla_triggers.adapters.tables import own_connection
from sla_triggers.facts.metadata import MOST_ROWS, PAGE_SIZE, Page
from sla_triggers.text.durations import utc

T = TypeVar("T")


class Scope(NamedTuple):
    #: The only DAGs that it may tell anything of. None is all.
    dag_ids: Collection[str] | None
    #: The same for assets.
    asset_ids: Collection[int] | None

    def has(self, dag_id: str) -> bool:
        return self.dag_ids is None or dag_id in self.dag_ids

    def dags(self, column: Any) -> Any:
        return true() if self.dag_ids is None else column.in_(self.dag_ids)

    def assets(self, column: Any) -> Any:
        return true() if self.asset_ids is None else column.in_(self.asset_ids)

    def page_of_ids(self, key: Any, is_readable: Any, offset: int) -> Page[Any]:
        """Only the ids, because a database works out every column of the rows that it skips."""
        count, end = select(func.count(key)), offset + PAGE_SIZE
        ((total,),) = rows(count.where(is_readable))
        ids = [one for (one,) in rows(select(key).where(is_readable).order_by(key).offset(offset).limit(PAGE_SIZE))]
        return Page(ids, end if end < total else None, total, self != (None, None) and rows(count)[0][0] > total)


def rows(query: Any) -> list[Any]:
    with own_connection() as connection:
        return list(connection.execute(query))


def page_of(query: Any, offset: int, latest: int | None, convert: Callable[[Any], T]) -> Page[T]:
    found = rows(query.offset(offset).limit(latest or MOST_ROWS + 1))
    return Page(list(map(convert, found[:MOST_ROWS])), offset + MOST_ROWS if len(found) > MOST_ROWS else None)


def grouped(*queries: Any) -> dict[Any, list[Any]]:
    """Return the other columns by the first."""
    groups = defaultdict(list)
    for key, *others in (row for query in queries for row in rows(query)):
        groups[key].append(tuple(others))
    return groups


def is_among_newest(key: Any, time: Any, since: datetime, margin: int) -> Any:
    """
    Stand in for an index on a time, which Airflow lacks. Ids grow with time, so only the highest need be searched.

    :param margin: This many of the newest rows are searched in any case.
    """
    ((newest,),) = rows(select(func.max(key)))
    older = rows(select(key).where(key <= (newest or 0) - margin, time < since).order_by(key.desc()).limit(1))
    return key > older[0][0] if older else true()


def instant(value: datetime | None) -> datetime | None:
    return value and utc(value)
