"""
Learns a limit from how long the work took before.

The rules:

1. The limit is a percentile of the recent times, plus a margin. Freak times are left out.
2. When the last few times were all over that limit, the work has changed, and they set the limit.
3. A kind of day, or an hour, that was over the limit each time is a peak. It has its own limit, and does not raise
   that of others.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple

from sla_triggers.forecast.calendar import DAYS_PER_KIND, HOUR, kinds_of, latest_of_each_kind
from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.spec.business_hours import BusinessHours, time_between
from sla_triggers.spec.choices import Since, Until
from sla_triggers.spec.learned import FEWEST_RUNS, Learned, LearnedLimit
from sla_triggers.text.durations import ZoneKey, format_duration, zone_of

_LASTING = 3


class Sample(NamedTuple):
    #: What the time counted from, which gives its kind of day.
    at: datetime
    seconds: float
    #: The run had every task that is watched now.
    is_whole: bool = True


def samples_of(
    history: Sequence[PastRun], task_ids: Collection[str], since: Since, until: Until, during: BusinessHours | None
) -> list[Sample]:
    """:param task_ids: With ``task_start``, one task."""
    samples = []
    for run in history:
        known = [run.tasks[one] for one in task_ids if one in run.tasks]
        if not (ran := [one for one in known if one.longest is not None]):
            continue
        if since == Since.TASK_START:
            origin = run.started_at + timedelta(seconds=ran[0].start)
            done = origin + timedelta(seconds=ran[0].longest or 0)
        else:
            origin = run.scheduled_start if since == Since.SCHEDULED_START else run.started_at
            done = run.started_at + timedelta(
                seconds=max(one.start if until == Until.STARTED else one.end for one in ran)
            )
        seconds = time_between(origin, done, during).total_seconds()
        samples.append(Sample(run.scheduled_start, seconds, len(known) == len(task_ids)))
    return samples


def gaps_between(updates: Iterable[datetime], during: BusinessHours | None) -> list[Sample]:
    pairs = itertools.pairwise(sorted(set(updates)))
    return [Sample(first, time_between(first, second, during).total_seconds()) for first, second in pairs]


def learn_limit(
    learned: Learned, samples: Sequence[Sample], at: datetime, zone: ZoneKey, of: str = "runs"
) -> LearnedLimit | None:
    """
    Return None if there is too little history and no fallback.

    :param samples: Oldest first.
    :param at: The same moment of the present run as the samples have of theirs.
    """
    if len(samples) < FEWEST_RUNS:
        basis = f"the fallback, with {len(samples)} of the {FEWEST_RUNS} {of} needed to learn one"
        return LearnedLimit(learned.fallback, basis) if learned.fallback else None
    moments = [one.at.astimezone(zone_of(zone)) for one in samples]
    kinds = list(map(kinds_of, moments))
    peaks = _peaks(learned, samples, moments, kinds)
    ordinary = [one for one, own in zip(samples, kinds, strict=True) if peaks.keys().isdisjoint(own)]
    seconds, basis = _usual(learned, (ordinary or samples)[-learned.runs :], of)
    for kind in kinds_of(at.astimezone(zone_of(zone))):
        if peaks.get(kind, 0) > seconds:
            seconds, basis = peaks[kind], f"the usual time {kind}"

    margin = learned.margin
    basis += f", plus {format_duration(margin) if isinstance(margin, timedelta) else f'{margin * 100:g}%'}"
    limit = timedelta(seconds=math.ceil(round(_with_margin(learned, seconds), 3)))
    if limit < learned.at_least:
        return LearnedLimit(learned.at_least, f"{basis}, raised to at_least")
    if learned.at_most and limit > learned.at_most:
        return LearnedLimit(learned.at_most, f"{basis}, cut to at_most")
    return LearnedLimit(limit, basis)


def _usual(learned: Learned, samples: Sequence[Sample], of: str) -> tuple[float, str]:
    seconds, count = _percentile(learned, samples)
    limit = _with_margin(learned, seconds)
    over = list(itertools.takewhile(lambda one: one.seconds > limit and one.is_whole, reversed(samples)))
    # A task that is new explains the change, so there is nothing to wait for.
    follows_an_edit = bool(over) and not samples[-len(over) - 1].is_whole
    if len(over) >= _LASTING or follows_an_edit:
        return median(one.seconds for one in over), f"the median of the last {len(over)} {of}, which took longer"
    return seconds, f"percentile {learned.percentile:g} of {count} {of}"


def _percentile(learned: Learned, samples: Sequence[Sample]) -> tuple[float, int]:
    """Return it with the number of times that counted. A freak is beyond Tukey's far fence."""
    times = sorted(one.seconds for one in samples)
    lower, upper = times[(len(times) - 1) // 4], times[(len(times) - 1) * 3 // 4]
    times = [one for one in times if one <= upper + 3 * (upper - lower)]
    return times[math.ceil(len(times) * learned.percentile / 100) - 1], len(times)


def _peaks(
    learned: Learned, samples: Sequence[Sample], moments: Sequence[datetime], kinds: Sequence[Sequence[str]]
) -> dict[str, float]:
    peaks = {}
    for kind, positions in latest_of_each_kind(moments).items():
        others = [one for one, own in zip(samples, kinds, strict=True) if kind not in own][-learned.runs :]
        times = [samples[position].seconds for position in positions]
        # Months come seldom, so two are taken as enough.
        is_shown = len(times) >= DAYS_PER_KIND - ("month" in kind) and len(others) >= FEWEST_RUNS
        # The hour at which a daily DAG always runs is no peak, however quick its manual runs are.
        is_shown &= HOUR not in kind or 2 * sum(kind in own for own in kinds) < len(kinds)
        if is_shown and min(times) > _with_margin(learned, _percentile(learned, others)[0]):
            peaks[kind] = max(times) if HOUR in kind else median(times)
    return peaks


def _with_margin(learned: Learned, seconds: float) -> float:
    margin = learned.margin
    return seconds + (margin.total_seconds() if isinstance(margin, timedelta) else seconds * margin)
