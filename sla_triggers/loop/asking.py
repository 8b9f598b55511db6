"""Asks Airflow's metadata, as steps for a driver to carry out."""

from __future__ import annotations

from typing import TypeVar

from sla_triggers.loop.requests import Ask, Steps
from sla_triggers.model.metadata import Listing, Page, Query

T = TypeVar("T")


def ask(query: Query[T]) -> Steps[T]:
    answer: T = (yield Ask((query,)))[0]
    return answer


def ask_all(listing: Listing[T], first: Page[T] | None = None) -> Steps[list[T]]:
    """:param first: Its first page, if that has been read already."""
    page = first or (yield from ask(listing))
    items = list(page.items)
    while page.next_offset is not None:
        page = yield from ask(listing.at(page.next_offset))
        items += page.items
    return items
