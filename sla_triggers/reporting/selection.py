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
        first, *value = self._label
        labels = {name: text.casefold() for name, text in row.labels.items()}
        # A word by itself can be a label's name or its value.
        if first and not (labels.get(first) == value[0] if value else first in (*labels, *labels.values())):
            return False
        if not self._words:
            return True
        texts = row.subject, row.name, row.run_id or "", *row.tasks, *map(str, row.chain), *labels.values()
        return all(word in " ".join(texts).casefold() for word in self._words)

    @property
    def is_filtering(self) -> bool:
        return bool(self._words or self._label[0])

    def page(
        self,
        items: Iterable[T],
        orders: Mapping[str, Callable[[T], Any]],
        parameter: str = "page",
        size: int = ROWS_PER_PAGE,
    ) -> Paged[T]:
        """:param orders: By the name of the column. What has no value goes last. With none chosen, the order stays."""
        sort = self.query.get("sort", "")
        ordered = list(items)
        if key := orders.get(sort.removeprefix("-")):
            known = sorted((one for one in ordered if key(one) is not None), key=key, reverse=sort.startswith("-"))
            ordered = known + [one for one in ordered if key(one) is None]
        last, asked = max(math.ceil(len(ordered) / size), 1), self.query.get(parameter, "")
        number = min(max(int(asked), 1), last) if asked.isdecimal() and len(asked) < 9 else 1
        return Paged(ordered[(number - 1) * size :][:size], len(ordered), number, last)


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
    "typical": lambda sla: sla.typical,
    "worst": lambda sla: sla.worst,
}
