"""What one login may be told, and the few ways in which the reader asks the database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import func, select, true

from sla_triggers.adapters.tables import separate_connection
from sla_triggers.facts.metadata import MOST_ROWS, PAGE_SIZE, Page

T = TypeVar("T")


def for_every_dag(dag_id: str) -> bool:
    return True


class Scope(NamedTuple):
    """The only DAGs and assets that a login may be told anything of. None means all of them."""

    dag_ids: Collection[str] | None
    asset_ids: Collection[int] | None
    #: Further rights, by DAG id. Few queries need them, and each answer can take the auth manager a network call.
    may_read_logs: Callable[[str], bool] = for_every_dag
    may_read_audit_log: Callable[[str], bool] = for_every_dag

    @property
    def is_limited(self) -> bool:
        return self.dag_ids is not None or self.asset_ids is not None

    def allows(self, dag_id: str) -> bool:
        return self.dag_ids is None or dag_id in self.dag_ids

    def dag_filter(self, column: Any) -> Any:
        return true() if self.dag_ids is None else column.in_(self.dag_ids)

    def asset_filter(self, column: Any) -> Any:
        return true() if self.asset_ids is None else column.in_(self.asset_ids)

    def page_of_ids(self, key: Any, is_readable: Any, offset: int) -> Page[Any]:
        """Page through the ids alone, because a database works out every column of the rows that it skips."""
        count = select(func.count(key))
        (total,) = scalars(count.where(is_readable))
        ids = scalars(select(key).where(is_readable).order_by(key).offset(offset).limit(PAGE_SIZE))
        is_partial = self.is_limited and scalars(count)[0] > total
        end = offset + PAGE_SIZE
        return Page(ids, end if end < total else None, total, is_partial)


EVERYTHING = Scope(None, None)


def rows(query: Any) -> list[Any]:
    with separate_connection() as connection:
        return list(connection.execute(query))


def scalars(query: Any) -> list[Any]:
    return [value for (value,) in rows(query)]


def page_of(query: Any, offset: int, latest: int | None, convert: Callable[[Any], T]) -> Page[T]:
    fetched = rows(query.offset(offset).limit(latest or MOST_ROWS + 1))
    return Page(list(map(convert, fetched[:MOST_ROWS])), offset + MOST_ROWS if len(fetched) > MOST_ROWS else None)


def grouped(*queries: Any) -> dict[Any, list[Any]]:
    """Group the rows of the queries by their first column, and return the other columns."""
    groups = defaultdict(list)
    for key, *others in (row for query in queries for row in rows(query)):
        groups[key].append(tuple(others))
    return groups


def is_among_newest(key: Any, time: Any, since: datetime, margin: int) -> Any:
    """
    Stand in for an index on a time, which Airflow lacks. Ids grow with time, so only the highest need be searched.

    :param margin: This many of the newest rows are searched in any case.
    """
    (newest,) = scalars(select(func.max(key)))
    older = scalars(select(key).where(key <= (newest or 0) - margin, time < since).order_by(key.desc()).limit(1))
    return key > older[0] if older else true()
