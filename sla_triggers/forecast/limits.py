"""
Learns a limit from how long the work took before.

The rules:

1. The limit is a percentile of the recent times, plus a margin. Outliers are left out.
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
from sla_triggers.text.durations import ZoneKey, format_duration, utc, zone_of

_RUNS_THAT_SHOW_A_CHANGE = 3
_SAME_TIME_OF_WEEK = timedelta(hours=3)


class Sample(NamedTuple):
    #: The scheduled start of the run, or the earlier of two updates. It gives the sample its kind of day.
    moment: datetime
    seconds: float
    #: True if the run had every task that is watched now.
    has_all_tasks: bool = True


def samples_of(
    history: Sequence[PastRun], task_ids: Collection[str], since: Since, until: Until, during: BusinessHours | None
) -> list[Sample]:
    """:param task_ids: The watched tasks. With ``since="task_start"`` there is only one."""
    samples = []
    for run in history:
        known = [run.tasks[task_id] for task_id in task_ids if task_id in run.tasks]
        if not (ran := [task for task in known if task.longest is not None]):
            continue
        if since == Since.TASK_START:
            origin = run.started_at + timedelta(seconds=ran[0].start)
            done = origin + timedelta(seconds=ran[0].longest or 0)
        else:
            origin = run.scheduled_start if since == Since.SCHEDULED_START else run.started_at
            done_after = max(task.start if until == Until.STARTED else task.end for task in ran)
            done = run.started_at + timedelta(seconds=done_after)
        seconds = time_between(origin, done, during).total_seconds()
        samples.append(Sample(run.scheduled_start, seconds, len(known) == len(task_ids)))
    return samples


def gaps_between(updates: Iterable[datetime], during: BusinessHours | None) -> list[Sample]:
    pairs = itertools.pairwise(sorted(set(updates)))
    return [Sample(first, time_between(first, second, during).total_seconds()) for first, second in pairs]


def learn_limit(
    learned: Learned, samples: Sequence[Sample], moment: datetime, zone: ZoneKey, noun: str = "runs"
) -> LearnedLimit | None:
    """
    Return None if there is too little history and no fallback.

    :param samples: Oldest first.
    :param moment: Gives the present run its kind of day, as ``Sample.moment`` does for a past one.
    :param noun: What the samples are, in the plural, for the text that explains the limit.
    """
    if len(samples) < FEWEST_RUNS:
        # No history could make the limit longer than at_most, so that holds from the first run.
        limit, source = (learned.fallback, "the fallback") if learned.fallback else (learned.at_most, "at_most")
        basis = f"{source}, with {len(samples)} of the {FEWEST_RUNS} {noun} needed to learn one"
        return LearnedLimit(limit, basis) if limit else None
    moments = [sample.moment.astimezone(zone_of(zone)) for sample in samples]
    kinds = list(map(kinds_of, moments))
    peaks = _peaks(learned, samples, moments, kinds)
    ordinary = [
        sample for sample, sample_kinds in zip(samples, kinds, strict=True) if peaks.keys().isdisjoint(sample_kinds)
    ]
    seconds, basis = _usual_time(learned, (ordinary or samples)[-learned.runs :], noun)
    for kind in kinds_of(moment.astimezone(zone_of(zone))):
        if peaks.get(kind, 0) > seconds:
            seconds, basis = peaks[kind], f"the usual time {kind}"

    margin = format_duration(learned.margin) if isinstance(learned.margin, timedelta) else f"{learned.margin * 100:g}%"
    basis += f", plus {margin}"
    limit = timedelta(seconds=math.ceil(round(_with_margin(learned, seconds), 3)))
    if limit < learned.at_least:
        return LearnedLimit(learned.at_least, f"{basis}, raised to at_least")
    if learned.at_most and limit > learned.at_most:
        return LearnedLimit(learned.at_most, f"{basis}, cut to at_most")
    return LearnedLimit(limit, basis)


def _usual_time(learned: Learned, samples: Sequence[Sample], noun: str) -> tuple[float, str]:
    seconds, count = _percentile_and_count(learned, samples)
    limit = _with_margin(learned, seconds)
    slow = list(itertools.takewhile(lambda sample: sample.seconds > limit and sample.has_all_tasks, reversed(samples)))
    # A task that is new explains the change, so there is nothing to wait for.
    follows_an_edit = bool(slow) and not samples[-len(slow) - 1].has_all_tasks
    if len(slow) >= _RUNS_THAT_SHOW_A_CHANGE or follows_an_edit:
        basis = f"the median of the last {len(slow)} {noun}, which took longer"
        return median(sample.seconds for sample in slow), basis
    return seconds, f"percentile {learned.percentile:g} of {count} {noun}"


def _percentile_and_count(learned: Learned, samples: Sequence[Sample]) -> tuple[float, int]:
    """Outliers, which are the times beyond Tukey's far fence, are left out of both."""
    times = sorted(sample.seconds for sample in samples)
    lower, upper = times[(len(times) - 1) // 4], times[(len(times) - 1) * 3 // 4]
    times = [seconds for seconds in times if seconds <= upper + 3 * (upper - lower)]
    return times[math.ceil(len(times) * learned.percentile / 100) - 1], len(times)


def _peaks(
    learned: Learned, samples: Sequence[Sample], moments: Sequence[datetime], kinds: Sequence[Sequence[str]]
) -> dict[str, float]:
    """Return the usual seconds of each kind of day, or hour, that is a peak."""
    peaks = {}
    for kind, positions in latest_of_each_kind(moments).items():
        others = [sample for sample, its_kinds in zip(samples, kinds, strict=True) if kind not in its_kinds]
        # The hour at which a daily DAG always runs is no peak, however quick its manual runs are.
        if HOUR in kind and 2 * len(others) <= len(samples):
            continue
        others = others[-learned.runs :]
        times = [samples[position].seconds for position in positions]
        days_needed = 2 if "month" in kind else DAYS_PER_KIND  # Months come seldom.
        if len(times) < days_needed or len(others) < FEWEST_RUNS:
            continue
        usual_seconds, _ = _percentile_and_count(learned, others)
        if min(times) > _with_margin(learned, usual_seconds):
            peaks[kind] = max(times) if HOUR in kind else median(times)
    return peaks


def _with_margin(learned: Learned, seconds: float) -> float:
    margin = learned.margin
    return seconds + (margin.total_seconds() if isinstance(margin, timedelta) else seconds * margin)


def same_time_in_past_weeks(moment: datetime, zone: ZoneKey) -> list[datetime]:
    local = moment.astimezone(zone_of(zone))
    return [utc(local - timedelta(weeks=weeks)) for weeks in range(1, DAYS_PER_KIND + 1)]


def limit_over_weekly_pause(
    learned: Learned,
    last_update: datetime,
    due_at: datetime,
    past_moments: Sequence[datetime],
    next_updates: Sequence[datetime | None],
) -> LearnedLimit | None:
    """
    Return a longer limit, if updates paused at this time of two earlier weeks, and went on again at the same time.

    :param past_moments: ``due_at`` in earlier weeks.
    :param next_updates: For each of those, the first update from a little before it.
    """
    pairs = zip(past_moments, next_updates, strict=True)
    waits = sorted(update - moment for moment, update in pairs if update and update > moment)
    for shorter, longer in itertools.pairwise(waits):
        if longer - shorter <= _SAME_TIME_OF_WEEK and longer < timedelta(weeks=1):
            seconds = _with_margin(learned, (due_at + longer - last_update).total_seconds())
            limit = min(timedelta(seconds=math.ceil(seconds)), learned.at_most or timedelta.max)
            basis = "the usual pause at this time of the week, plus its margin"
            return LearnedLimit(limit, basis) if last_update + limit > due_at else None
    return None
