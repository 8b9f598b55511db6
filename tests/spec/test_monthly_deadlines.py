"""``day_of_month`` and ``business_day_of_month``."""

import random
from datetime import date, datetime, time, timedelta, timezone
from itertools import groupby
from zoneinfo import ZoneInfo

import pytest
import yaml
from airflow.timetables.trigger import CronTriggerTimetable

from sla_triggers import Sla, TimeOfDay
from sla_triggers.record.codec import convert, pack, unpack
from sla_triggers.spec.time_of_day import (
    deadline_after,
    deadline_before,
    due_at,
    falls_on_a_day_with_no_deadline,
    holidays_around,
    with_fields,
)
from sla_triggers.testing import simulate
from tests.declare.helpers import new_dag, play, steps, watcher

DAY = timedelta(days=1)
WEEKDAYS = {"business_days": "mon-fri"}


def at(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=timezone.utc)


@pytest.mark.parametrize(
    ("keywords", "start", "expected"),
    [
        ({"day_of_month": 15}, "02-01", "02-15"),  # A Sunday.
        ({"day_of_month": 15}, "02-15 09:00", "03-15"),
        ({"day_of_month": 15, **WEEKDAYS}, "02-01", "02-16"),
        ({"day_of_month": 31}, "04-01", "04-30"),
        ({"day_of_month": -31}, "03-02", "04-01"),
        ({"day_of_month": 31, **WEEKDAYS}, "02-01", "02-02"),
        ({"day_of_month": -1, **WEEKDAYS}, "01-05", "01-30"),
        ({"business_day_of_month": 3}, "01-01", "01-05"),
        ({"business_day_of_month": 3, "holidays": ["2026-01-01"]}, "01-01", "01-06"),
        ({"business_day_of_month": 1, "business_days": "sun-thu"}, "01-02", "02-01"),
        ({"business_day_of_month": 23}, "02-01", "02-27"),
        ({"business_day_of_month": -2}, "05-01", "05-28"),
    ],
)
def test_a_scheduled_run_is_due_at_the_next_monthly_deadline(keywords, start, expected):
    assert due_at(TimeOfDay("09:00", **keywords), at(start), scheduled=True) == at(f"{expected} 09:00")


@pytest.mark.parametrize(
    ("rollover", "start", "month"),
    [(None, "15 20:59", "01"), (None, "15 21:00", "02"), ("3d", "18 08:59", "01"), ("3d", "18 09:00", "02")],
)
def test_an_unscheduled_run_rolls_over_to_the_next_month(rollover, start, month):
    deadline = TimeOfDay("09:00", day_of_month=15, rollover=rollover)
    assert due_at(deadline, at(f"01-{start}"), scheduled=False) == at(f"{month}-15 09:00")


def days_by_brute_force(keyword, number, weekdays, holidays):
    calendar = [date(2025, 6, 1) + offset * DAY for offset in range(730)]
    open_days = [day for day in calendar if day.weekday() in weekdays and day not in holidays]
    counted = calendar if keyword == "day_of_month" else open_days
    months = [list(days) for _, days in groupby(counted, key=lambda day: day.month)][1:-1]
    if number > 0:
        return {min(day for day in open_days if day >= month[:number][-1]) for month in months}
    return {max(day for day in open_days if day <= month[number:][0]) for month in months}


def test_the_arithmetic_agrees_with_a_brute_force_calendar():
    weeks = {"mon-fri": {0, 1, 2, 3, 4}, "sun-thu": {6, 0, 1, 2, 3}, "mon-sun": set(range(7)), "wed": {2}}
    for seed in range(200):
        dice = random.Random(seed)
        keyword, week = dice.choice(["day_of_month", "business_day_of_month"]), dice.choice(list(weeks))
        most = 31 if keyword == "day_of_month" else {"wed": 5, "mon-sun": 31}.get(week, 23)
        number = dice.choice([1, most, dice.randint(1, most)]) * dice.choice([1, -1])
        holidays = {date(2026, 1, 1) + dice.randrange(365) * DAY for _ in range(30)}
        shutdown = date(2026, 1, 1) + dice.randrange(365) * DAY
        holidays |= {shutdown + offset * DAY for offset in range(dice.choice([0, 10, 45]))}
        zone = ZoneInfo(dice.choice(["UTC", "America/New_York", "Pacific/Auckland"]))
        times = dice.sample([time(0), time(9), time(17), time(23, 30)], dice.randint(1, 3))
        deadline = TimeOfDay(times, timezone=zone, business_days=week, holidays=holidays, **{keyword: number})

        days = days_by_brute_force(keyword, number, weeks[week], holidays)
        instants = [datetime.combine(day, clock, zone).astimezone(timezone.utc) for day in days for clock in times]
        moments = [at("01-01") + timedelta(hours=dice.randrange(365 * 24)) for _ in range(5)]
        exact = dice.choice(sorted(instant for instant in instants if instant.year == 2026))
        for moment in (*moments, exact, exact - timedelta(seconds=1)):
            following = min(instant for instant in instants if instant > moment)
            assert deadline_after(deadline, moment) == following, seed
            assert due_at(deadline, moment, scheduled=True) == following, seed
            assert deadline_before(deadline, moment) == max(instant for instant in instants if instant < moment), seed
            today = moment.astimezone(zone).date()
            next_day = today if datetime.combine(today, max(times), zone) > moment else today + DAY
            assert falls_on_a_day_with_no_deadline(deadline, moment) == (next_day not in days), seed


def test_the_listed_holidays_reach_the_deadline_before_the_last():
    deadline = TimeOfDay("09:00", business_day_of_month=20, holidays=["2026-01-01"])
    now = at("03-26")
    listed = with_fields(deadline, holidays=holidays_around(deadline.holidays, now))
    assert deadline_before(listed, deadline_before(listed, now)) == at("01-29 09:00")


@pytest.mark.parametrize("keyword", ["day_of_month", "business_day_of_month"])
@pytest.mark.parametrize(
    ("typed", "number"), [("last", -1), (" Last", -1), ("-1", -1), ("\N{MINUS SIGN}2", -2), ("15th", 15), (" 3 ", 3)]
)
def test_spellings_of_a_day(keyword, typed, number):
    assert TimeOfDay("09:00", **{keyword: typed}) == TimeOfDay("09:00", **{keyword: number})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        *(({"day_of_month": day}, "from 1 to 31") for day in (0, 32, -32, True, 1.5, "", "mid", [1, 15])),
        ({"business_day_of_month": 0}, "business_day_of_month=0 .*from 1 to 23"),
        ({"business_day_of_month": 24}, "from 1 to 23"),
        ({"business_day_of_month": 6, "business_days": "fri"}, "from 1 to 5"),
        ({"day_of_month": 1, "business_day_of_month": 1}, "beside business_day_of_month. Keep one"),
        ({"day_of_month": 1, "days_later": 2}, "Drop days_later"),
        ({"business_day_of_month": 1, "days_later": "2"}, "Drop days_later"),
    ],
)
def test_a_bad_day_is_refused_with_its_fix(keywords, message):
    with pytest.raises(ValueError, match=message):
        TimeOfDay("09:00", **keywords)


@pytest.mark.parametrize(
    ("keywords", "name"),
    [
        ("days_later: 1", "run by 09:00 UTC +1d"),
        ("Day of month: 15th", "run by 09:00 UTC on day 15 of the month"),
        ("day_of_month: last", "run by 09:00 UTC on the last day of the month"),
        ("business_day_of_month: 3", "run by 09:00 UTC on business day 3 of the month"),
    ],
)
def test_the_derived_name_of_a_deadline_from_yaml(keywords, name):
    with new_dag():
        assert watcher(deadline=yaml.safe_load(f"{{time: 9am UTC, {keywords}}}")).slas[0].name == name


@pytest.mark.parametrize("keywords", [{"day_of_month": -1}, {"business_day_of_month": 3}])
def test_a_monthly_deadline_is_stored(keywords):
    deadline = TimeOfDay("09:00, 17:00 Europe/London", holidays=["2026-01-01"], **keywords)
    assert convert(unpack(pack(deadline)), TimeOfDay) == deadline


def test_a_deadline_that_was_stored_without_these_fields_is_daily():
    stored = unpack(pack(TimeOfDay("09:00")))
    del stored["day_of_month"], stored["business_day_of_month"]
    assert convert(stored, TimeOfDay) == TimeOfDay("09:00")


def misses(alerts):
    return [alert.deadline for alert in alerts if alert.event == "miss"]


def dag_on(cron):
    with new_dag(schedule=CronTriggerTimetable(cron, timezone="UTC")) as dag:
        steps("load")
    return dag


@pytest.mark.parametrize(
    ("cron", "times", "tick", "expected"),
    [
        ("0 2 * * *", "09:00", "02-03 02:00", None),
        ("0 2 * * *", "09:00", "02-04 02:00", "02-04 09:00"),
        ("0 2 * * *", "09:00", "02-05 02:00", None),
        ("0 18 * * *", "09:00", "02-03 18:00", "02-04 09:00"),
        ("0 2 * * 5", "09:00", "01-23 02:00", None),
        ("0 2 * * 5", "09:00", "01-30 02:00", "02-04 09:00"),
        ("0 2 1 * *", "09:00", "02-01 02:00", "02-04 09:00"),
        ("0 2 10 * *", "09:00", "02-10 02:00", "03-04 09:00"),
        ("0 2,12 * * *", "09:00, 17:00", "02-03 12:00", None),
        ("0 2,12 * * *", "09:00, 17:00", "02-04 02:00", "02-04 09:00"),
        ("0 2,12 * * *", "09:00, 17:00", "02-04 12:00", "02-04 17:00"),
    ],
)
def test_a_watcher_judges_only_the_last_run_before_the_deadline(cron, times, tick, expected):
    with dag_on(cron):
        task = watcher(deadline=TimeOfDay(times, business_day_of_month=3), poke_interval=3600)
    alerts = simulate(task, {"load": (0, None)}, scheduled_start=at(tick))
    assert misses(alerts) == ([at(expected)] if expected else [])


def monitors_misses(cron, times, runs):
    """Play from Friday 30 January to 5 February. The third business day is 4 February."""
    sla = Sla(dag="sales", deadline=TimeOfDay(times, business_day_of_month=3))
    return misses(play(sla, {"sales": runs}, dags=[dag_on(cron)], run_start=at("01-30"), until="7d"))


def daily_runs(failing_day):
    starts = [at("01-30 02:00") + offset * DAY for offset in range(7)]
    return [(start, start + DAY / 24, "failed" if start.day == failing_day else "success") for start in starts]


@pytest.mark.parametrize(
    ("cron", "times", "runs", "expected"),
    [
        ("0 2 * * *", "09:00", daily_runs(failing_day=3), []),
        ("0 2 * * *", "09:00", daily_runs(failing_day=4), ["02-04 09:00"]),
        ("0 2 * * *", "09:00", [], ["02-04 09:00"]),
        ("0 2 1 * *", "09:00", [(at("02-01 02:00"), at("02-04 08:00"))], []),
        ("0 2 1 * *", "09:00", [(at("02-01 02:00"), at("02-04 10:00"))], ["02-04 09:00"]),
        ("0 2,12 * * *", "09:00, 17:00", [], ["02-04 09:00", "02-04 17:00"]),
    ],
)
def test_a_monitor_judges_only_the_last_run_before_the_deadline(cron, times, runs, expected):
    assert monitors_misses(cron, times, runs) == list(map(at, expected))
