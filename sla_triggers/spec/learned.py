"""A limit that comes from past runs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from sla_triggers.spec.choices import is_whole_number, parse_share
from sla_triggers.text.durations import format_duration, parse_duration
from sla_triggers.text.errors import refusal

#: Fewer successful runs than this give no limit and no forecast.
FEWEST_RUNS = 5
USUAL_RUNS = 40
MOST_RUNS = 200


@dataclass(frozen=True, init=False)
class Learned:
    """
    In place of a duration: a limit from recent successful runs. ``"auto"`` is short for ``Learned()``.

    :param percentile: The percentile of those runs' times, once outliers are left out.
    :param margin: A percentage or a duration that is added to the percentile.
    :param at_least: The shortest limit.
    :param at_most: The longest limit.
    :param runs: How many recent runs count.
    :param fallback: The limit while there is too little history. Default: ``at_most``, or else no limit.
    """

    percentile: float
    margin: float | timedelta
    at_least: timedelta
    at_most: timedelta | None
    runs: int
    fallback: timedelta | None

    def __init__(
        self,
        *,
        percentile: float | str = 95,
        margin: str | float | timedelta = "25%",
        at_least: str | timedelta = "1m",
        at_most: str | timedelta | None = None,
        runs: int | str = USUAL_RUNS,
        fallback: str | timedelta | None = None,
    ) -> None:
        match = re.fullmatch(r"p?(\d+(?:\.\d+)?)\s*(?:%|th)?", str(percentile).strip().lower())
        if match is None or not 1 < float(match[1]) <= 100:
            raise refusal("percentile", percentile, "is not above 1 and up to 100", "Write it as 95")
        if not is_whole_number(runs, FEWEST_RUNS, MOST_RUNS):
            raise refusal("runs", runs, "is not a usable number of runs", f"Give {FEWEST_RUNS} to {MOST_RUNS}")
        is_share = re.fullmatch(r"[\d.,\s]+(%|percent)?", str(margin).strip().lower())
        vars(self).update(
            percentile=float(match[1]),
            margin=parse_share("margin", margin, most=100) if is_share else parse_duration("margin", margin),
            at_least=parse_duration("at_least", at_least),
            at_most=None if at_most is None else parse_duration("at_most", at_most),
            runs=int(runs),
            fallback=None if fallback is None else parse_duration("fallback", fallback),
        )
        if self.at_most and self.at_most < self.at_least:
            problem = f"is shorter than at_least, {format_duration(self.at_least)}"
            raise refusal("at_most", at_most, problem, "Lower at_least too")

    def __str__(self) -> str:
        return "its usual time"


class LearnedLimit(NamedTuple):
    duration: timedelta
    #: Where the limit comes from, in words.
    basis: str
