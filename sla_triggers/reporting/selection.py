"""The page's search, label filter, order and paging, all of which are in its URL."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.summary import SlaSummary

T = TypeVar("T")
ROWS_PER_PAGE = 50


@dataclass(frozen=True)
class Paged(Generic[T]):
    items: Sequence[T]
    total: int
    number: int
    last: int


class Selection:
    def __init__(self, query: Mapping[str, str]) -> None:
        self.query = query
        self._words = query.get("q", "").casefold().split()
        self._label = [part.strip().casefold() for part in re.split("[=:]", query.get("label", ""), maxsplit=1)]

    def url(self, **changes: object) -> str:
        """Any change but of a page's number goes back to the first pages."""
        is_paging = any(key.startswith("page") for key in changes)
        kept = {key: value for key, value in self.query.items() if is_paging or not key.startswith("page")}
        return "?" + urlencode({key: value for key, value in {**kept, **changes}.items() if value})

    def wants(self, row: Row) -> bool:
        if self._label[0]:
            name, *value = self._label
            if name not in row.labels or (value and row.labels[name].casefold() != value[0]):
                return False
        texts = (row.subject, row.name, row.run_id or "", row.culprit.text if row.culprit else "", *row.labels.values())
        return all(word in " ".join(texts).casefold() for word in self._words)

    def page(self, items: Iterable[T], orders: Mapping[str, Callable[[T], Any]], parameter: str = "page") -> Paged[T]:
        """:param orders: By the name of the column. The first is the default, and what has no value goes last."""
        sort = self.query.get("sort", "")
        key = orders.get(sort.removeprefix("-")) or next(iter(orders.values()))
        listed = list(items)
        ordered = sorted((one for one in listed if key(one) is not None), key=key, reverse=sort.startswith("-"))
        ordered += (one for one in listed if key(one) is None)
        last, asked = max(math.ceil(len(ordered) / ROWS_PER_PAGE), 1), self.query.get(parameter, "")
        number = min(max(int(asked), 1), last) if asked.isdecimal() and len(asked) < 9 else 1
        return Paged(ordered[(number - 1) * ROWS_PER_PAGE :][:ROWS_PER_PAGE], len(ordered), number, last)


ROW_ORDERS: Mapping[str, Callable[[Row], Any]] = {
    "deadline": lambda row: row.deadline,
    "dag": lambda row: row.subject.casefold(),
    "sla": lambda row: row.name.casefold(),
    "owner": lambda row: row.labels.get("owner", "").casefold() or None,
}
SLA_ORDERS: Mapping[str, Callable[[SlaSummary], Any]] = {
    "met": lambda sla: sla.share_met,
    "dag": lambda sla: ROW_ORDERS["dag"](sla.newest),
    "sla": lambda sla: ROW_ORDERS["sla"](sla.newest),
    "owner": lambda sla: ROW_ORDERS["owner"](sla.newest),
    "runs": lambda sla: sla.outcomes.total(),
    "missed": lambda sla: sla.outcomes["missed"],
    "left": lambda sla: sla.misses_allowed,
    "typical": lambda sla: sla.typical,
    "worst": lambda sla: sla.worst,
}
