import re
from datetime import date, datetime, time, timezone
from zoneinfo import ZoneInfo

import holidays
import pendulum
import pytest

from sla_triggers import Sla, TimeOfDay
from sla_triggers.spec.time_of_day import due_at, with_default_zone
from sla_triggers.testing import simulate
from tests.declare.helpers import chain


def due(deadline, start, scheduled=True):
    return f"{due_at(deadline, datetime.fromisoformat(start).replace(tzinfo=timezone.utc), scheduled=scheduled):%F %R}"


@pytest.mark.parametrize(
    ("clock", "zone", "start", "expected"),
    [
        ("09:00", "America/New_York", "2026-01-15 05:00", "2026-01-15 14:00"),  # 3584
        ("09:00", "America/New_York", "2026-07-15 05:00", "2026-07-15 13:00"),
        ("09:00", "Asia/Tokyo", "2026-01-15 20:00", "2026-01-16 00:00"),
        ("09:00", "UTC", "2026-01-15 09:00", "2026-01-16 09:00"),
        # A missing time moves forward by the gap.
        ("02:30", "America/New_York", "2026-03-08 05:00", "2026-03-08 07:30"),
        ("01:30", "Europe/London", "2026-03-29 00:00", "2026-03-29 01:30"),
        ("02:30", "Australia/Sydney", "2026-10-03 14:00", "2026-10-03 16:30"),
        ("02:15", "Australia/Lord_Howe", "2026-10-03 14:00", "2026-10-03 15:45"),
        ("00:30", "America/Santiago", "2026-09-06 01:00", "2026-09-06 04:30"),
        # A repeated time means the first.
        ("01:30", "America/New_York", "2026-11-01 04:00", "2026-11-01 05:30"),
        ("01:30", "Europe/London", "2026-10-24 23:00", "2026-10-25 00:30"),
        ("02:30", "Australia/Sydney", "2026-04-04 13:00", "2026-04-04 15:30"),
        ("23:30", "America/Santiago", "2026-04-05 00:00", "2026-04-05 02:30"),
        ("01:30", "Europe/London", "2026-10-25 01:00", "2026-10-25 01:30"),
    ],
)
@pytest.mark.parametrize("as_zone", [str, ZoneInfo, pendulum.timezone])
def test_the_first_such_time_after_the_start(clock, zone, start, expected, as_zone):
    assert due(TimeOfDay(clock, timezone=as_zone(zone)), start) == expected


def test_the_dags_zone_is_only_the_default():
    tokyo = pendulum.timezone("Asia/Tokyo")
    assert due(with_default_zone(TimeOfDay("09:00"), tokyo), "2026-01-15 20:00") == "2026-01-16 00:00"
    assert due(with_default_zone(TimeOfDay("09:00", timezone="UTC"), tokyo), "2026-01-15 20:00") == "2026-01-16 09:00"


@pytest.mark.parametrize(("start", "day"), [("08:59", 15), ("09:00", 15), ("20:59", 15), ("21:00", 16)])
def test_an_unscheduled_run_rolls_over_after_twelve_hours(start, day):
    assert due(TimeOfDay("09:00"), f"2026-01-15 {start}", scheduled=False) == f"2026-01-{day} 09:00"


@pytest.mark.parametrize(
    ("start", "days_later", "expected"),
    [
        ("2026-04-02 22:00", 0, "2026-04-06 13:00"),  # Good Friday, then the weekend.
        ("2026-07-02 05:00", 1, "2026-07-06 13:00"),  # 4 July is a Saturday, observed on the Friday.
        ("2026-11-25 05:00", 2, "2026-11-30 14:00"),  # Thanksgiving.
        ("2026-10-12 05:00", 0, "2026-10-12 13:00"),  # Columbus Day is a trading day.
    ],
)
def test_the_nyse_calendar(start, days_later, expected):
    calendar = {"business_days": "mon-fri", "holidays": holidays.financial_holidays("NYSE")}
    assert due(TimeOfDay("9am", timezone="America/New_York", days_later=days_later, **calendar), start) == expected


@pytest.mark.parametrize("holiday", [date(2026, 1, 15), "2026-01-15", pendulum.datetime(2026, 1, 15)])
def test_holidays_as_people_list_them(holiday):
    assert due(TimeOfDay("09:00", holidays=[holiday]), "2026-01-15 05:00") == "2026-01-16 09:00"


@pytest.mark.parametrize("typed", ["21:00", " 9PM ", "9:00 p.m.", "21.00", "21:00:00", time(21)])
def test_spellings_of_a_time(typed):
    assert Sla(deadline=typed).deadline == TimeOfDay(time(21))


def test_noon_and_midnight():
    assert [TimeOfDay(typed).time.hour for typed in ("12am", "Midnight", "12pm", "noon")] == [0, 0, 12, 12]


@pytest.mark.parametrize(
    "typed", ["Mon-Fri", "monday to friday", "mon, tues, wed-fri", "weekdays", ["mon - thurs", "FRI"]]
)
def test_spellings_of_business_days(typed):
    assert TimeOfDay("9am", business_days=typed).business_days == {0, 1, 2, 3, 4}


def test_a_week_that_wraps_and_a_zone_as_typed():
    assert TimeOfDay("9am", business_days="sun-thu").business_days == {6, 0, 1, 2, 3}
    assert TimeOfDay("9am", timezone=" america / new york").timezone == ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"timezone": "Europe/Londn"}, "timezone='Europe/Londn' .*nearest is 'Europe/London'"),
        ({"timezone": "Tokyo"}, "nearest is 'Asia/Tokyo'"),
        ({"timezone": "EST"}, "ignores daylight saving.*America/New_York"),
        ({"business_days": []}, "leaves no business day"),
        ({"business_days": [1, 2]}, "not the name of a day.*mon-fri"),
        ({"holidays": 2026}, "not a container of dates"),
        ({"holidays": "GB-LON"}, "Its regions are ENG"),
        ({"timezone": "+01:00"}, "Name a place"),
        ({"timezone": "PST"}, "America/Los_Angeles"),
        ({"timezone": "bst"}, "Europe/London"),
        ({"holidays": ["25/12/2026"]}, "not a date"),
        ({"days_later": -1}, "days_later=-1"),
    ],
)
def test_a_bad_keyword_is_refused_with_its_fix(keywords, message):
    with pytest.raises(ValueError, match=message):
        TimeOfDay("09:00", **keywords)


@pytest.mark.parametrize("typed", ["9", "0900", "24:00", "13pm", "9:60", "2h", date(2026, 1, 1)])
def test_what_is_not_a_time_of_day(typed):
    with pytest.raises(ValueError, match=r'deadline=.* is not a time of day\. Write "09:00"'):
        Sla(deadline=typed)


@pytest.mark.parametrize("naive", [datetime.fromisoformat("2026-01-15 09:00"), "2026-01-15 09:00", "2026-01-15"])
def test_a_naive_datetime_is_refused(naive):
    with pytest.raises(ValueError, match="has no time zone"):
        Sla(deadline=naive)


def test_a_calendar_with_no_business_day():
    class EveryDay:
        def __contains__(self, day):
            return True

    with pytest.raises(ValueError, match="leaves no business day in the year from 2026-01-15"):
        due(TimeOfDay("09:00", holidays=EveryDay()), "2026-01-15 05:00")


@pytest.mark.parametrize(
    ("typed", "times", "zone"),
    [
        ("07:00 Europe/London", "07:00", "Europe/London"),
        ("9am UTC", "09:00", "UTC"),
        (" 9 P.M.\N{NO-BREAK SPACE} america / new york ", "21:00", "America/New_York"),
        ("09:00 America/New_York", "09:00", "America/New_York"),
        ("Noon utc", "12:00", "UTC"),
        ("09:00, 17:00 europe/london", "09:00, 17:00", "Europe/London"),
        ("9am UTC and 5pm UTC", "09:00, 17:00", "UTC"),
        (["09:00 Europe/London", "17:00 europe/london"], "09:00, 17:00", "Europe/London"),
    ],
)
def test_a_time_with_its_zone(typed, times, zone):
    assert Sla(deadline=typed).deadline == TimeOfDay(typed) == TimeOfDay(times, timezone=zone)


@pytest.mark.parametrize("zone", ["Europe/Londn", "EST", "PST", "Tokyo", "+01:00", "Europe"])
def test_a_bad_zone_after_a_time_gives_the_keywords_error(zone):
    with pytest.raises(ValueError, match="timezone=") as from_keyword:
        TimeOfDay("09:00", timezone=zone)
    with pytest.raises(ValueError, match=re.escape(str(from_keyword.value))):
        Sla(deadline=f"09:00 {zone}")


@pytest.mark.parametrize(
    ("deadline", "message"),
    [
        ("09:00 UTC, 17:00 Asia/Tokyo", "different zones"),
        ("09:00 UTC, 17:00", "Name one zone at the end"),
        ({"time": "09:00 UTC", "timezone": "Asia/Tokyo"}, "given twice"),
        *((typed, "is not a time of day") for typed in ("2 hours", "09:00 17:00", "25:00 UTC", "Europe/London")),
    ],
)
def test_what_is_not_a_time_with_one_zone(deadline, message):
    with pytest.raises(ValueError, match=message):
        Sla(deadline=deadline)


@pytest.mark.parametrize("deadline", ["18:00 Asia/Tokyo", "{{ var.value.due }}", "18:00 {{ var.value.zone }}"])
def test_a_watcher_keeps_to_the_zone_in_the_text(deadline):
    context = {"var": {"value": {"due": "6pm Asia/Tokyo", "zone": "Asia/Tokyo"}}}
    (miss,) = simulate(chain(deadline=deadline), {"load": (0, None)}, context=context)
    assert miss.deadline == datetime(2026, 1, 5, 9, tzinfo=timezone.utc)
