"""Asks Airflow's metadata, as steps for a driver to carry out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from sla_triggers.facts.metadata import QUERIES_PER_REQUEST, Listing, Page, Query
from sla_triggers.loop.requests import Ask, Steps

T = TypeVar("T")


def ask(query: Query[T]) -> Steps[T]:
    answer: T = (yield Ask((query,)))[0]
    return answer


class MayGoWithout(NamedTuple):
    """Only for ``Together``, which sends None back if there is no time left for it."""

    ask: Ask


def if_time_allows(steps: Steps[T], otherwise: T) -> Steps[T]:
    answers = None
    try:
        while (answers := (yield MayGoWithout(steps.send(answers)))) is not None:
            pass
    except StopIteration as finished:
        result: T = finished.value
        return result
    return otherwise


class Together:
    """
    Runs several pieces of work side by side, so that their queries share requests.

    :param patience: How long it spends, in all, on what the work may go without.
    """

    def __init__(self, clock: Callable[[], datetime], patience: timedelta) -> None:
        self._clock, self._time_left = clock, patience

    def run(self, work: Iterable[Steps[Any]]) -> Steps[None]:
        ready: list[tuple[Steps[Any], Any]] = [(steps, None) for steps in work]
        while ready:
            waiting: list[tuple[Steps[Any], Ask | MayGoWithout]] = []
            for steps, result in ready:
                with contextlib.suppress(StopIteration):
                    while not isinstance(request := steps.send(result), (Ask, MayGoWithout)):
                        result = yield request
                    waiting.append((steps, request))
            answers = yield from self._answers([request for _, request in waiting])
            asked = ((steps, (one if isinstance(one, Ask) else one.ask).queries) for steps, one in waiting)
            ready = [
                (steps, [answers[one] for one in queries] if answers.keys() >= set(queries) else None)
                for steps, queries in asked
            ]

    def _answers(self, requests: Sequence[Ask | MayGoWithout]) -> Steps[dict[Query[Any], Any]]:
        answers: dict[Query[Any], Any] = {}
        for batch in _batches(query for one in requests if isinstance(one, Ask) for query in one.queries):
            answers.update(zip(batch, (yield Ask(batch)), strict=True))
        optional = (query for one in requests if isinstance(one, MayGoWithout) for query in one.ask.queries)
        for batch in _batches(query for query in optional if query not in answers):
            if self._time_left > timedelta(0):
                began = self._clock()
                answers.update(zip(batch, (yield Ask(batch)), strict=True))
                self._time_left -= self._clock() - began
        return answers


def _batches(queries: Iterable[Query[Any]]) -> list[tuple[Query[Any], ...]]:
    """The reader answers neighbours of one kind with one statement."""
    ordered = sorted(dict.fromkeys(queries), key=lambda one: type(one).__name__)
    return [tuple(ordered[at : at + QUERIES_PER_REQUEST]) for at in range(0, len(ordered), QUERIES_PER_REQUEST)]


def ask_all(listing: Listing[T], first: Page[T] | None = None) -> Steps[list[T]]:
    """:param first: Its first page, if that has been read already."""
    page = first or (yield from ask(listing))
    items = list(page.items)
    while page.next_offset is not None:
        page = yield from ask(listing.at(page.next_offset))
        items += page.items
    return items
