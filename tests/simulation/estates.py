"""Seeded estates of DAGs, and a small model of Airflow's scheduler. Nothing here comes from the product."""

from __future__ import annotations

import itertools
import zlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=seconds) for seconds in (1, 60, 3600, 86400))
#: The scheduler starts a run this long after it is due.
START_DELAY = 2 * SECOND
EVERY_DAY, WEEKDAYS = (0, 1, 2, 3, 4, 5, 6), (0, 1, 2, 3, 4)
ZONES = ("UTC", "UTC", "Europe/London", "America/New_York", "Asia/Kolkata")
CLOCK_CHANGES = (date(2026, 3, 8), date(2026, 3, 29), date(2026, 10, 25), date(2026, 11, 1))


def instant(day, minute, zone):
    return datetime.combine(day, time(*divmod(minute, 60)), ZoneInfo(zone)).astimezone(timezone.utc)


def clock(minute):
    return f"{minute // 60:02}:{minute % 60:02}"


@dataclass(frozen=True, eq=False)
class Timetable:
    kind: str
    #: The minutes of the day at which it ticks.
    minutes: tuple
    weekdays: tuple = EVERY_DAY
    days_of_month: tuple = ()
    zone: str = "UTC"
    #: True if a tick's logical date is the tick before it.
    has_data_intervals: bool = False

    def ticks_after(self, moment):
        first_day = moment.astimezone(ZoneInfo(self.zone)).date()
        for days in itertools.count():
            yield from (tick for tick in _ticks_on(self, first_day + days * DAY) if tick > moment)

    def ticks_before(self, moment):
        """Yield the newest first."""
        first_day = moment.astimezone(ZoneInfo(self.zone)).date()
        for days in itertools.count():
            yield from (tick for tick in reversed(_ticks_on(self, first_day - days * DAY)) if tick < moment)

    @property
    def ticks_a_week(self):
        return len(self.minutes) * (len(self.days_of_month) / 4 or len(self.weekdays))

    def logical_date(self, tick):
        return next(self.ticks_before(tick)) if self.has_data_intervals else tick

    def __str__(self):
        times = ", ".join(map(clock, self.minutes[:3])) + (", ..." if self.minutes[3:] else "")
        days = self.days_of_month or ("" if self.weekdays == EVERY_DAY else self.weekdays)
        return f"{self.kind}{days} at {times} {self.zone}" + (", data intervals" if self.has_data_intervals else "")


@lru_cache(maxsize=2_000)
def _ticks_on(timetable, day):
    if day.weekday() not in timetable.weekdays or day.day not in (timetable.days_of_month or (day.day,)):
        return []
    return [instant(day, minute, timetable.zone) for minute in timetable.minutes]


@dataclass(frozen=True)
class Calendar:
    """The times at which the watched work is due."""

    minutes: tuple
    zone: str
    business_days: tuple = EVERY_DAY
    days_later: int = 0
    day_of_month: int | None = None
    business_day_of_month: int | None = None

    def deadline_of(self, tick):
        """Return the deadline that a tick leads to: the next one, and then ``days_later`` business days on."""
        day = tick.astimezone(ZoneInfo(self.zone)).date()
        while not (minutes := [minute for minute in self._minutes_on(day) if instant(day, minute, self.zone) > tick]):
            day += DAY
        for _ in range(self.days_later):
            day = self._business_day(day + DAY, DAY)
        return instant(day, minutes[0], self.zone)

    def _minutes_on(self, day):
        if self.day_of_month or self.business_day_of_month:
            return self.minutes if day == self._day_in_month_of(day) else ()
        return self.minutes if day.weekday() in self.business_days else ()

    def _day_in_month_of(self, day):
        days = [later for count in range(31) if (later := day.replace(day=1) + count * DAY).month == day.month]
        if self.business_day_of_month:
            days = [other for other in days if other.weekday() in self.business_days]
        number = self.day_of_month or self.business_day_of_month
        return self._business_day(days[number - 1], DAY) if number > 0 else self._business_day(days[number], -DAY)

    def _business_day(self, day, step):
        while day.weekday() not in self.business_days:
            day += step
        return day


@dataclass(frozen=True)
class Dag:
    """Each DAG updates one asset, which has the DAG's name."""

    name: str
    duration: timedelta
    timetable: Timetable | None = None
    #: The name of a DAG upstream, or a tuple of ``"&"`` or ``"|"`` and more conditions.
    condition: str | tuple | None = None
    #: True if the DAG upstream triggers this one, and its asset does not.
    is_triggered: bool = False
    #: ``"day"`` or ``"week"``, if the DAG waits for all the partitions of such a period in UTC.
    rollup: str | None = None

    def period_of(self, partition):
        """Return the start and the end of the rollup's period."""
        midnight = partition.replace(hour=0, minute=0)
        if self.rollup == "day":
            return midnight, midnight + DAY
        monday = midnight - midnight.weekday() * DAY
        return monday, monday + 7 * DAY

    def __str__(self):
        how = "triggered by" if self.is_triggered else f"{self.rollup} rollup of" if self.rollup else "on"
        starts = filter(None, [self.timetable, self.condition and f"{how} {self.condition}"])
        return f"{self.name}: {' or '.join(map(str, starts))}; takes about {self.duration}"


def names_in(condition):
    if isinstance(condition, tuple):
        return [name for part in condition[1:] for name in names_in(part)]
    return [condition] if condition else []


def is_met(condition, names):
    if isinstance(condition, tuple):
        return (all if condition[0] == "&" else any)(is_met(part, names) for part in condition[1:])
    return condition in names


def ticks_in_period(timetable, start, end):
    """Return the ticks whose partitions are in a period."""
    ticks = timetable.ticks_after(start - SECOND)
    if timetable.has_data_intervals:
        next(ticks)
    count = len(timetable.minutes) * (end - start).days
    return list(itertools.islice(ticks, count))


@dataclass(frozen=True)
class Repair:
    """Someone runs a DAG again for the tick or the run that was due at ``due``."""

    dag: str
    #: ``"cleared"``, ``"backfill"``, ``"dated"`` or ``"undated"``. The last two are manual runs.
    kind: str
    due: datetime
    at: datetime
    #: What became of the first run: ``"success"``, ``"failed"`` or ``"absent"``.
    first_state: str
    state: str = "success"

    def __str__(self):
        first = f"{self.dag}'s run of {self.due:%a %d %H:%M} ({self.first_state})"
        return f"{first} is redone at {self.at:%a %d %H:%M} ({self.kind}, {self.state})"


@dataclass(frozen=True)
class Stop:
    dag: str
    #: ``"paused"``, ``"failing"`` or ``"no runs"``.
    kind: str
    at: datetime

    def __str__(self):
        return f"{self.dag} stops at {self.at:%a %d %H:%M} ({self.kind})"


@dataclass(frozen=True)
class Estate:
    #: By name, each after the DAGs that it depends on. The last is watched.
    dags: dict
    calendar: Calendar
    watches_asset: bool
    if_failed: str
    history_start: datetime
    monitor_start: datetime
    #: The deadline under test, with which the estate ends.
    deadline: datetime
    repairs: tuple = ()
    stop: Stop | None = None
    #: Pairs of a DAG's name and a tick, for runs that fail and are never repaired.
    failures: tuple = ()
    #: ``"unlinked"`` if runs list no consumed events, ``"posted"`` if sources' events name no run, or ``"cleaned"``
    #: if the events from before the monitor's start are deleted, except those of the watched asset.
    missing_lineage: str | None = None

    @property
    def watched(self):
        return list(self.dags)[-1]

    @property
    def sources(self):
        return [dag for dag in self.dags.values() if dag.timetable]

    @property
    def has_alternatives(self):
        return any("|" in str(dag.condition) or (dag.condition and dag.timetable) for dag in self.dags.values())

    def __str__(self):
        work = f"{'Asset' if self.watches_asset else 'DAG'} {self.watched}, if_failed={self.if_failed}"
        lines = [
            *self.dags.values(),
            f"{work}: {', '.join(map(clock, self.calendar.minutes))}, {self.calendar}",
            f"In UTC, the monitor starts at {self.monitor_start:%a %d %H:%M} for {self.deadline:%a %d %b %H:%M}",
            *self.repairs,
            *(f"{name}'s run of {tick:%a %d %H:%M} fails" for name, tick in self.failures),
            self.stop,
            self.missing_lineage and f"Lineage is missing ({self.missing_lineage})",
        ]
        return "\n".join(map(str, filter(None, lines)))


@dataclass(slots=True)
class Run:
    """One attempt at a run. If it succeeds, its asset is updated at its end."""

    dag: str
    run_type: str
    due: datetime
    start: datetime
    end: datetime
    state: str
    #: The tick whose data it truly loads, or else the runs from whose updates it is made.
    tick: datetime | None = None
    inputs: list = field(default_factory=list)
    logical_date: datetime | None = None
    is_cleared: bool = False
    run_id: str = ""


def schedule_runs(estate):
    """Return the runs of each DAG, in the order of their starts."""
    runs = {}
    for dag in estate.dags.values():
        updates = [run for name in names_in(dag.condition) for run in runs[name] if run.state == "success"]
        updates.sort(key=lambda run: run.end)
        started_by_updates = _rollup_runs(estate, dag, updates) if dag.rollup else _queued_runs(dag, updates)
        own = [*_scheduled_runs(estate, dag), *started_by_updates]
        for number, run in enumerate(own):
            run.run_id = f"{run.run_type}__{number}"
        own = _with_repairs(estate, dag, _with_faults(estate, dag, own))
        runs[dag.name] = sorted((run for run in own if run.start <= estate.deadline), key=lambda run: run.start)
    return runs


def _new_run(dag, run_type, due, asked_at=None, **details):
    """The jitter depends only on the DAG and the time, so that a fault leaves the other runs as they were."""
    start = (asked_at or due) + START_DELAY
    jitter = zlib.crc32(f"{dag.name}{start.timestamp()}".encode()) % 1000 / 1000
    end = start + dag.duration + min(dag.duration / 2, 12 * MINUTE) * jitter
    return Run(dag.name, run_type, due, start, end, "success", **details)


def _scheduled_runs(estate, dag):
    ticks = dag.timetable.ticks_after(estate.history_start) if dag.timetable else ()
    for tick in itertools.takewhile(lambda tick: tick < estate.deadline, ticks):
        yield _new_run(dag, "scheduled", tick, tick=tick)


def _queued_runs(dag, updates):
    """Updates wait in a queue until they meet the condition. The run then consumes them all."""
    queue, queued_names = [], set()
    for update in updates:
        queue.append(update)
        queued_names.add(update.dag)
        if is_met(dag.condition, queued_names):
            if dag.is_triggered:
                yield _new_run(dag, "manual", update.end - SECOND, inputs=queue)
            else:
                yield _new_run(dag, "asset_triggered", update.end + SECOND, inputs=queue)
            queue, queued_names = [], set()


def _rollup_runs(estate, dag, updates):
    timetable, queues = estate.dags[dag.condition].timetable, defaultdict(dict)
    for update in updates:
        start, end = dag.period_of(timetable.logical_date(update.tick))
        queues[start][update.tick] = update
        if len(queues[start]) == len(timetable.minutes) * (end - start).days:
            partitions = list(queues.pop(start).values())
            yield _new_run(dag, "asset_triggered", update.end + SECOND, inputs=partitions, logical_date=start)


def _with_faults(estate, dag, runs):
    states = {tick: "failed" for name, tick in estate.failures if name == dag.name}
    states |= {repair.due: repair.first_state for repair in estate.repairs if repair.dag == dag.name}
    stop = estate.stop
    for run in runs:
        run.state = states.get(run.due, run.state)
        if stop and stop.dag == dag.name and run.due >= stop.at:
            run.state = "failed" if stop.kind == "failing" else "absent"
    return [run for run in runs if run.state != "absent"]


def _with_repairs(estate, dag, runs):
    for number, repair in enumerate(estate.repairs):
        if repair.dag != dag.name:
            continue
        if repair.kind == "cleared":
            first = next((run for run in runs if run.due == repair.due and run.end < repair.at), None)
            if first is None:  # Another fault has kept the run from being made.
                continue
            times = _new_run(dag, first.run_type, repair.at)
            run = replace(first, start=times.start, end=times.end, is_cleared=True)
        elif repair.kind == "undated":
            run = _new_run(dag, "manual", repair.at, tick=next(dag.timetable.ticks_before(repair.at)))
        else:
            run_type, due = ("backfill", repair.due) if repair.kind == "backfill" else ("manual", repair.at)
            logical_date = dag.timetable.logical_date(repair.due)
            run = _new_run(dag, run_type, due, repair.at, tick=repair.due, logical_date=logical_date)
        run.run_id, run.state = run.run_id or f"{run.run_type}__repair_{number}", repair.state
        runs.append(run)
    return runs


# The generator.

#: For each kind of timetable: its weight, and the days of history that hold a few of its ticks.
_KINDS = {
    "every minute": (1, 0.4),
    "quarter-hourly": (3, 2),
    "hourly": (12, 2),
    "every few hours": (6, 3),
    "office hours": (7, 5),
    "twice a day": (9, 3),
    "daily": (30, 4),
    "weekdays": (10, 6),
    "irregular": (8, 12),
    "weekly": (7, 22),
    "monthly": (7, 70),
}
#: For each shape: its weight, and its DAGs with their conditions. The sources are ``a``, ``b`` and ``c``.
_SHAPES = {
    "alone": (12, {"a": None}),
    "chain": (12, {"a": None, "mart": "a"}),
    "long chain": (8, {"a": None, "stage": "a", "mart": "stage"}),
    "and": (16, {"a": None, "b": None, "join": ("&", "a", "b")}),
    "and of a chain": (6, {"a": None, "b": None, "stage": "a", "join": ("&", "stage", "b")}),
    "or": (6, {"a": None, "b": None, "join": ("|", "a", "b")}),
    "and of an or": (4, {"a": None, "b": None, "c": None, "join": ("&", "a", ("|", "b", "c"))}),
    "or of an and": (2, {"a": None, "b": None, "c": None, "join": ("|", ("&", "a", "b"), "c")}),
    "diamond": (8, {"a": None, "left": "a", "right": "a", "join": ("&", "left", "right")}),
    "diamond of or": (3, {"a": None, "left": "a", "right": "a", "join": ("|", "left", "right")}),
    "asset or time": (6, {"a": None, "b": "a"}),
    "rollup": (9, {"a": None, "rollup": "a"}),
}


def _weighted(random, table):
    return random.choices(list(table), [weight for weight, _ in table.values()])[0]


def _draw_timetable(random, kind, zone):
    # Airflow's timetables differ on a tick that a clock change skips or repeats, so no tick is at such a time.
    hours = range(24) if zone in ("UTC", "Asia/Kolkata") else [0, *range(3, 24)]
    past = random.choice([0, 0, 15, 30, 50])
    minutes = sorted(60 * hour + past for hour in random.sample(hours, 3))
    once = (random.choice([*minutes, 60 * random.choice(hours[:6]) + past]),)
    timetables = {
        "every minute": (range(1440), EVERY_DAY, (), "UTC"),
        "quarter-hourly": (range(0, 1440, 15), EVERY_DAY, (), "UTC"),
        "hourly": (range(past, 1440, 60), EVERY_DAY, (), "UTC"),
        "every few hours": (range(past, 1440, 60 * random.choice([2, 3, 4, 6])), EVERY_DAY, (), "UTC"),
        "office hours": (range(540 + past, 1080, 60), WEEKDAYS, (), zone),
        "twice a day": (minutes[::2], EVERY_DAY, (), zone),
        "daily": (once, EVERY_DAY, (), zone),
        "weekdays": (once, WEEKDAYS, (), zone),
        "irregular": (minutes[: random.randint(1, 3)], tuple(sorted(random.sample(EVERY_DAY, 3))), (), zone),
        "weekly": (once, (random.randrange(7),), (), zone),
        "monthly": (once, EVERY_DAY, (random.choice([1, 1, 15, 28]),), zone),
    }
    minutes, *days_and_zone = timetables[kind]
    return Timetable(kind, tuple(minutes), *days_and_zone, has_data_intervals=random.random() < 0.4)


def _draw_dags(random, zone):
    shape = _weighted(random, _SHAPES)
    conditions = dict(_SHAPES[shape][1])
    kind = random.choice(["hourly", "hourly", "daily"]) if shape == "rollup" else _weighted(random, _KINDS)
    if kind == "every minute":  # Its history is too short for any other source.
        conditions = dict(_SHAPES[random.choice(["alone", "chain"])][1])
    elif shape != "alone" and random.random() < 0.2:
        conditions["report"] = list(conditions)[-1]
    dags = {}
    for name, condition in conditions.items():
        minutes = 0.3 if kind == "every minute" else random.choice([2, 5, 5, 10, 10, 20, 20, 40, 100])
        dag = Dag(name, minutes * MINUTE, condition=condition)
        if name == "a":
            dag = replace(dag, timetable=_draw_timetable(random, kind, "UTC" if shape == "rollup" else zone))
        elif name in ("b", "c"):
            other_kind = random.choice([kind, _weighted(random, _KINDS)])
            if other_kind == "every minute" or {kind, other_kind} == {"quarter-hourly", "monthly"}:
                other_kind = "daily"
            dag = replace(dag, timetable=_draw_timetable(random, other_kind, zone))
        elif name == "rollup":
            dag = replace(dag, rollup="day" if kind == "hourly" else "week")
        elif isinstance(condition, str):
            # The updates of a rollup have partitions, and start only DAGs that have partitions too.
            dag = replace(dag, is_triggered=condition == "rollup" or random.random() < 0.25)
        dags[name] = dag
    return dags


def _draw_calendar(random, zone, is_daily):
    minutes = sorted(random.sample(range(0, 1440, random.choice([60, 60, 15, 1])), 3))
    calendar = Calendar((random.choice(minutes),), zone)
    return random.choice(
        [calendar] * 6
        + [replace(calendar, minutes=tuple(minutes[: random.randint(2, 3)]))] * 2
        + [
            replace(calendar, business_days=WEEKDAYS),
            replace(calendar, business_days=WEEKDAYS, minutes=tuple(minutes[::2])),
            replace(calendar, days_later=random.randint(1, 2)),
            replace(calendar, business_days=WEEKDAYS, days_later=random.randint(1, 2)),
            replace(
                calendar, business_days=random.choice([EVERY_DAY, WEEKDAYS]), day_of_month=random.choice([2, 15, -1])
            ),
            replace(calendar, business_days=WEEKDAYS, business_day_of_month=random.choice([1, 3, -1])),
        ]
        * (not is_daily)
    )


def draw_estate(random):
    """Return an estate in which no run fails, is left out or is repaired."""
    zone = random.choice(ZONES)
    dags = _draw_dags(random, zone)
    timetables = [dag.timetable for dag in dags.values() if dag.timetable]
    slowest = max(timetables, key=lambda timetable: list(_KINDS).index(timetable.kind))
    is_short = slowest.kind == "every minute"
    calendar = _draw_calendar(random, random.choice([zone, zone, random.choice(ZONES)]), is_daily=is_short)

    day = random.choice([random.choice(CLOCK_CHANGES), date(2026, 1, 1) + random.randrange(365) * DAY])
    moment = instant(day, 0, "UTC") + random.randrange(-36, 36) * HOUR
    days_of_history = max(_KINDS[timetable.kind][1] for timetable in timetables)
    if rollup := dags.get("rollup"):
        days_of_history = 4 if rollup.rollup == "day" else 25
    if random.random() < 0.9:  # Otherwise the deadline may well be one that is not owed.
        moment = rollup.period_of(moment)[1] if rollup else next(slowest.ticks_after(moment))
    deadline = calendar.deadline_of(moment)
    if is_short:
        history_start, hours_watched = deadline - days_of_history * DAY, random.choice([1, 4])
    else:
        days_of_history += calendar.days_later + (0 if calendar.business_days == EVERY_DAY else 2)
        first_day = (moment if slowest.kind in ("weekly", "monthly") else deadline).date() - days_of_history * DAY
        history_start, hours_watched = instant(first_day, 0, zone) - SECOND, random.choice([1, 3, 6, 10, 14, 27])
    monitor_start = deadline - hours_watched * HOUR - 7 * MINUTE
    watches_asset, if_failed = random.random() < 0.5, random.choice(["miss", "wait"])
    return Estate(dags, calendar, watches_asset, if_failed, history_start, monitor_start, deadline)


def draw_repair(random, estate, name, due, earliest, latest, *, may_have_failed=True):
    """Return a repair between two moments. Airflow allows only one run for a logical date."""
    kinds = [("cleared", "success"), ("backfill", "absent"), ("dated", "absent")]
    kinds += [("cleared", "failed")] * may_have_failed
    at = earliest + (latest - earliest) * random.random()
    timetable = estate.dags[name].timetable
    if timetable and "rollup" not in estate.dags and next(timetable.ticks_before(at)) == due:
        kinds += [("undated", "absent"), *[("undated", "failed")] * may_have_failed]
    kind, first_state = random.choice(kinds) if timetable else kinds[0]
    return Repair(name, kind, due, at, first_state)


def draw_old_repairs(random, estate, runs, name, before):
    """Return repairs, in the last hours, of some runs of a DAG that were due before a moment."""
    earliest = max(estate.deadline - 14 * HOUR, estate.history_start)
    old_runs = [run for run in runs[name] if run.due < before and (run.tick or not estate.dags[name].timetable)][-3:]
    repairs = []
    for run in random.sample(old_runs, min(len(old_runs), random.randint(1, 2))):
        if (first_moment := max(earliest, run.end + MINUTE)) < estate.deadline:
            repairs.append(draw_repair(random, estate, name, run.due, first_moment, estate.deadline))
    return tuple(repairs)
