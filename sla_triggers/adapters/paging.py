"""Reads listings to their last page, through any reader of Airflow's metadata."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from sla_triggers.facts.metadata import Listing, Page

T = TypeVar("T")


def read_all_pages(
    ask: Callable[[Sequence[Listing[T]]], list[Page[T]]], listings: Sequence[Listing[T]]
) -> list[list[T]]:
    """Return the items of each listing. The first pages are asked for together."""
    first_pages = ask(listings) if listings else []
    return [
        page.items + (read_all_pages(ask, [listing.at(page.next_offset)])[0] if page.next_offset else [])
        for listing, page in zip(listings, first_pages, strict=True)
    ]
