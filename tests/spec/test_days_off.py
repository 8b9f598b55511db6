"""``days_off``, ``in_backfills`` and holiday codes, for a watcher and a monitor. 5 January 2026 is a Monday."""

import warnings
from datetime import date, datetime, timezone

import holidays
import pendulum
import pytest

from sla_triggers import BusinessHours, Sla, TimeOfDay
from sla_triggers.spec.holidays import _dates_in
from sla_triggers.testing import simulate
from tests.declare.helpers import chain, new_dag, play, steps, told, watcher
from tests.judge.helpers import Watch, a_run


def test_a_code_gives_its_regions_holidays():
    england, scotland = (TimeOfDay("09:00", holidays=code).holidays for code in ("GB-ENG", " gb-sct"))
    assert [date(2027, 1, 4) in calendar for calendar in (england, scotland)] == [False, True]
    assert date(2026, 11, 26) in BusinessHours("9am-5pm", holidays=["NYSE", "2026-07-07"]).holidays


def test_a_countrys_code_has_only_its_nationwide_holidays():
    easter_monday = date(2026, 4, 6)
    assert [easter_monday in TimeOfDay("09:00", holidays=code).holidays for code in ("GB", "GB-ENG")] == [False, True]


@pytest.mark.parametrize("country", ["DE", "IT", "NZ", "CH"])
def test_each_region_that_a_refusal_lists_is_accepted_in_any_case(country):
    with pytest.raises(ValueError, match="Its regions are") as refused:
        TimeOfDay("09:00", holidays=f"{country}-nowhere")
    listed = str(refused.value).partition("Its regions are ")[2].rstrip(".").split(", ")
    region = max(listed, key=len)  # Such as Augsburg and South Canterbury.
    expected = set(holidays.country_holidays(country, subdiv=region, years=2026))
    for code in (f"{country}-{region}", f"{country} {region}".lower(), f"{country}_{region}".upper()):
        assert {day for day in TimeOfDay("09:00", holidays=code).holidays if day.year == 2026} == expected


def test_a_region_can_be_given_by_its_name():
    assert TimeOfDay("09:00", holidays="DE-Bayern") == TimeOfDay("09:00", holidays="DE-BY")


def test_a_calendar_that_lacks_later_years_warns_once_at_most():
    _dates_in.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sla = Sla(deadline=TimeOfDay("09:00", holidays="IN"), days_off="in")
    assert len(caught) <= 1
    assert date(2026, 1, 26) in sla.days_off.dates


@pytest.mark.parametrize(
    ("days_off", "days", "has_bastille_day"),
    [
        ("fr-sa", {4, 5}, False),
        ("Fr Sa", {4, 5}, False),
        ("fr to su", {4, 5, 6}, False),
        ("Sa, Su", {5, 6}, False),
        ("SA,SU", {5, 6}, False),
        ("tu; we,", {1, 2}, False),
        ("FR", set(), True),
        ("sa, su, FR", {5, 6}, True),
        (["sat, sun", "FR", "DE"], {5, 6}, True),
        ("FRA, SAU", set(), True),
        ("THA", set(), False),
    ],
)
def test_two_letters_are_a_day_or_a_country_where_that_is_clear(days_off, days, has_bastille_day):
    parsed = Sla("1h", days_off=days_off).days_off
    assert (parsed.days, date(2026, 7, 14) in parsed.dates) == (days, has_bastille_day)


@pytest.mark.parametrize(
    ("days_off", "readings"),
    [
        ("fr,sa", 'Friday and Saturday, or the holidays of France and Saudi Arabia. Write "fri, sat" .* "FRA, SAU"'),
        (["FR", "SA"], "Friday and Saturday, or the holidays of France and Saudi Arabia"),
        ("Mo", "Monday, or the holidays of Macao"),
        ("th, sun", "Thursday, or the holidays of Thailand"),
        ("SA, SU, FR", "Friday, or the holidays of France"),
    ],
)
def test_two_letters_that_could_be_either_are_refused_with_both_readings(days_off, readings):
    with pytest.raises(ValueError, match=readings):
        Sla("1h", days_off=days_off)


@pytest.mark.parametrize("days_off", ["Fri", "weekends, fri", date(2026, 12, 25), ["sat", "GB-ENG"], "2026-12-25"])
def test_a_run_that_fails_on_a_day_off_pages_nobody(days_off):
    christmas, eve = (datetime(2026, 12, day, 2, tzinfo=timezone.utc) for day in (25, 24))
    sla = {"sla": "1h", "days_off": days_off}
    failed_run = {"load": (0, 60, "failed")}
    assert told(simulate(chain(**sla), failed_run, run_start=christmas)) == []
    assert told(simulate(chain(**sla), failed_run, run_start=eve)) == [("miss", "failed")]


def test_the_day_is_that_of_the_dags_zone_for_a_watcher_and_a_monitor():
    saturday_in_tokyo = datetime(2026, 1, 9, 17, tzinfo=timezone.utc)
    with new_dag(schedule="0 2 * * *", start_date=pendulum.datetime(2026, 1, 1, tz="Asia/Tokyo")) as dag:
        steps("work")
        task = watcher(sla="1h", days_off="sat-sun")
    assert simulate(task, {"work": (0, None)}, run_start=saturday_in_tokyo) == []
    sla = Sla("1h", dag=dag, since="scheduled_start", days_off="sat-sun")
    alerts = play(sla, {dag: []}, repeat_after=None, until="8d")
    assert [f"{alert.deadline:%a}" for alert in alerts] == ["Mon", "Tue", "Wed", "Thu", "Sun", "Mon"]


def test_a_dag_that_runs_every_minute_is_due_again_after_the_weekend():
    with new_dag(schedule="* * * * *") as dag:
        steps("work")
    sla = Sla("30s", dag=dag, since="scheduled_start", days_off="weekend")
    saturday = datetime(2026, 1, 3, tzinfo=timezone.utc)
    (miss,) = play(sla, {dag: []}, run_start=saturday, until="2d5m")
    assert f"{miss.deadline:%a %H:%M:%S}" == "Mon 00:00:30"


def test_a_time_of_day_with_no_schedule_is_not_due_on_a_day_off():
    alerts = play(Sla(deadline="09:00", dag="sales", days_off="tue"), {"sales": []}, repeat_after=None, until="3d")
    assert [f"{alert.deadline:%a}" for alert in alerts] == ["Mon", "Wed"]


def test_a_hung_backfill_is_noticed_only_where_that_is_asked_for():
    slas = {"asked": Sla("100s", name="asked", in_backfills=True), "usual": Sla("100s", name="usual")}
    watch = Watch(list(slas.values()), run=a_run(run_type="backfill"))
    watch.look(100, a="running")
    monitored = [Sla("100s", name=name, dag="sales", in_backfills=sla.in_backfills) for name, sla in slas.items()]
    monitor_alerts = play(monitored, {"sales": [{"start": 60, "type": "backfill"}]}, until="1h")
    for alerts in (watch.record.outbox.alerts, monitor_alerts):
        assert [(alert.name, alert.related) for alert in alerts] == [("asked", ())]


@pytest.mark.parametrize(
    ("keywords", "fix"),
    [
        ({"sla": "1h", "since": "scheduled_start", "in_backfills": True}, 'since="run_start"'),
        ({"sla": "1h", "days_off": "mon-sun"}, "is every day"),
        ({"sla": "1h", "days_off": "XX"}, "ISO code"),
        ({"sla": "3M"}, '"3m" for minutes, or "90d"'),
        ({"sla": "1h", "remind_every": "0.001s"}, "flood"),
        ({"sla": "1h", "remind_every": "2d"}, "raise recovery_timeout"),
        ({"sla": "1h", "poke_interval": float("nan")}, "not a number of seconds"),
        ({"deadline": datetime(9999, 12, 31, tzinfo=timezone.utc)}, "enabled=False"),
        ({"deadline": 900}, 'Write "09:00"'),
        ({"sla": "1h", "recovery_timeout": 0}, "positive duration"),
        ({"sla": "1h", "during": "mon-fri"}, '"hours": "00:00-24:00", "days": "mon-fri"'),
        ({"sla": "1h", "during": "9:00-5:00"}, '"09:00-17:00", or "09:00-05:00" to end the next morning'),
        ({"sla": "1h", "during": "9-5"}, '"09:00-17:00"'),
        ({"sla": "1h", "during": "09:00-12:00, 13:00-17:00"}, 'one span, such as "09:00-17:00"'),
        ({"sla": "1h", "on_sla_miss_calback": print}, "nearest is 'on_sla_miss_callback'"),
        ({"sla": "1h", "sla_miss_callback": print}, "nearest is 'on_sla_miss_callback'"),
        ({"sla": ["1h"] * 1001}, "^.{1,100}$"),
    ],
)
def test_what_is_refused_says_how_to_put_it_right(keywords, fix):
    with pytest.raises(ValueError, match=fix):
        chain(**keywords)


def test_hours_and_days_as_people_type_them():
    assert BusinessHours("09:00-05:00", days="M-F") == BusinessHours("9am to 5am", days="weekdays")
