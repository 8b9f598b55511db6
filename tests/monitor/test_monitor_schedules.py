"""What a monitor owes on each kind of schedule, through Airflow's own timetables. Day 0 is Monday 2026-01-05."""

from datetime import timedelta
from importlib import import_module

import pendulum
import pytest
from airflow.timetables.base import DagRunInfo
from airflow.timetables.interval import CronDataIntervalTimetable
from airflow.timetables.trigger import CronTriggerTimetable

from sla_triggers import Sla, TimeOfDay
from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.record.stored_record import dump_record
from sla_triggers.simulation.airflow import SimulatedAirflow, SimulatedRun
from sla_triggers.simulation.play import Player
from sla_triggers.simulation.timeline import Span
from sla_triggers.spec.learned import Learned
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, Step, TaskGroup, chain, new_dag, play, steps
from tests.monitor.test_monitor import MONDAY, short

WEEKDAYS = TimeOfDay("09:00", business_days="mon-fri")
LONG_BEFORE = MONDAY - timedelta(days=40)
FRIDAY = MONDAY.replace(day=9, hour=12)


def dag_on(schedule, start_date=LONG_BEFORE, **keywords):
    with new_dag(schedule=schedule, start_date=start_date, **keywords) as dag:
        Step(task_id="load", outlets=[Asset("orders")])
    return dag


def runs(*starts, failed=()):
    """Runs of 20 minutes, at these hours from the simulation's start."""
    return [(3600 * hour, 3600 * hour + 1200, "failed" if hour in failed else "success") for hour in starts]


def misses(alerts, when="%a %H:%M"):
    ungrouped = (alert for message in alerts for alert in (message, *message.related))
    return [(alert.reason, f"{alert.deadline:{when}}") for alert in ungrouped if alert.event == "miss"]


@pytest.fixture
def outcomes(monkeypatch):
    """By deadline, what the simulated monitor has recorded."""
    by_deadline = {}

    def note(_, record):
        for result in dump_record(record)["monitor"]["results"]:
            by_deadline[result["deadline"][5:16]] = result["outcome"]

    monkeypatch.setattr(Player, "_dump", note)
    return by_deadline


def test_a_time_of_day_is_in_the_dags_own_zone():
    dag = dag_on("0 5 * * *", start_date=pendulum.datetime(2026, 1, 1, tz="America/New_York"))
    alerts = play(Sla(deadline="07:00", dag="sales"), {dag: [("10h", None)]}, until="13h")
    assert misses(alerts) == [("late", "Mon 12:00")]


def test_a_group_whose_tasks_have_no_prefix_is_found():
    with new_dag() as dag, TaskGroup("loads", prefix_group_id=False):
        steps("a", "b")
    run = {"start": "1h", "tasks": {"a": (0, "5m"), "b": (0, None)}}
    (miss,) = play(Sla("10m", dag="sales", watch="loads"), {dag: [run]}, until="2h")
    assert [task.task_id for task in miss.tasks] == ["b"]


@pytest.mark.parametrize("watched", [{"dag": "sales"}, {"watch": "asset:orders"}])
@pytest.mark.parametrize(
    ("schedule", "hours"),
    [("0 18 * * *", [-6, 18, 42, 66]), ("0 18 * * 1", [18]), ("0 * * * *", range(-1, 81))],
)
def test_a_healthy_evening_weekly_or_hourly_dag_is_quiet(schedule, hours, watched):
    assert play(Sla(deadline="07:00", **watched), {dag_on(schedule): runs(*hours)}, until="80h") == []


def test_an_evening_run_that_never_comes_misses_the_next_morning():
    alerts = play(Sla(deadline="07:00", dag="sales"), {dag_on("0 18 * * *"): runs(18, 66)}, until="80h")
    assert short(alerts) == [("miss", "no_run", "Wed 07:00"), ("recovery", "no_run", "Wed 18:20")]


@pytest.mark.parametrize("watched", [{"dag": "sales"}, {"watch": "asset:orders"}])
def test_saturdays_success_does_not_keep_mondays_deadline(watched):
    timeline = {dag_on("0 2 * * *"): runs(14, 38, 62, failed=(38, 62))}
    alerts = play(Sla(deadline=WEEKDAYS, **watched), timeline, run_start=FRIDAY, until="72h")
    assert [when for _, when in misses(alerts)] == ["Mon 09:00"]


@pytest.mark.parametrize("watched", [{"dag": "sales"}, {"watch": "asset:orders"}])
def test_nor_does_a_success_on_a_holiday_keep_the_next_days(watched):
    due = TimeOfDay("09:00", business_days="mon-fri", holidays=["2026-01-06"])
    alerts = play(Sla(deadline=due, **watched), {dag_on("0 2 * * *"): runs(2, 26, 50, failed=(50,))}, until="60h")
    assert [when for _, when in misses(alerts)] == ["Wed 09:00"]


def test_a_frequent_dag_has_an_hour_of_grace():
    timeline = {dag_on("0 */3 * * *"): runs(0, 3, 6, failed=(6,))}
    assert play(Sla(deadline="07:00", dag="sales"), timeline, until="8h") == []


def test_a_tick_whose_time_the_clocks_skip_is_still_owed():
    dag = dag_on("30 2 * * *", start_date=pendulum.datetime(2026, 1, 1, tz="America/New_York"))
    alerts = play(
        Sla("1h", dag="sales", since="scheduled_start"), {dag: []}, run_start=MONDAY.replace(month=3, day=8), until="1d"
    )
    assert misses(alerts) == [("no_run", "Sun 08:30")]


def test_a_monthly_dag_owes_once_a_month():
    sla = Sla(deadline=TimeOfDay("09:00", days_later=2), dag="sales")
    timeline = {dag_on("0 0 1 * *"): [("27d", "30d5h"), ("55d", "55d1h")]}
    assert misses(play(sla, timeline, until="70d"), "%d %b %H:%M") == [("late", "03 Feb 09:00")]


def test_a_failure_that_is_to_be_ignored_is_void(outcomes):
    sla = Sla(deadline="07:00", dag="sales", if_failed="ignore")
    assert play(sla, {dag_on("0 2 * * *"): runs(2, failed=(2,))}, until="8h") == []
    assert outcomes["01-05T07:00"] == "void"


@pytest.mark.parametrize("limit", ["30m", {"fallback": "30m"}])
def test_a_run_that_was_in_time_and_is_cleared_is_not_judged_again(monkeypatch, limit):
    changes = SimulatedAirflow.changes

    def with_a_rerun(self):
        attempts = self.dags["sales"].runs
        if len(attempts) == 1:
            start, end = MONDAY + timedelta(hours=5), MONDAY + timedelta(hours=6)
            again = attempts[0].info._replace(start=start, end=end, is_cleared=True)
            attempts.append(SimulatedRun(again, [Span("load", -1, start, end, "success")]))
        return changes(self)

    monkeypatch.setattr(SimulatedAirflow, "changes", with_a_rerun)
    sla = Sla(Learned(**limit) if isinstance(limit, dict) else limit, dag="sales", since="scheduled_start")
    assert play(sla, {dag_on("0 2 * * *"): runs(2)}, until="8h") == []


def test_a_watch_that_matches_no_task_is_warned_of_with_the_nearest_name():
    alerts = play(Sla("1h", dag="sales*", watch=["laod", "load"]), {dag_on(None): runs(1)})
    (warning,) = alerts
    assert (warning.reason, "watch='laod'" in warning.summary, "nearest is 'load'" in warning.summary) == (
        "unverified",
        True,
        True,
    )


def hourly(kind):
    cron = CronTriggerTimetable("0 * * * *", timezone="UTC")
    if kind == "partitions":
        if VERSION < (3, 2):
            pytest.skip("partitions came with 3.2")
        return import_module("airflow.sdk").CronPartitionTimetable("0 * * * *", timezone="UTC")
    if kind == "assets too":
        module = import_module(f"airflow.timetables.{'assets' if AIRFLOW_3 else 'datasets'}")
        if AIRFLOW_3:
            return module.AssetOrTimeSchedule(timetable=cron, assets=[Asset("raw")])
        return module.DatasetOrTimeSchedule(timetable=cron, datasets=[Asset("raw")])
    return {"interval": timedelta(hours=1), "data interval": CronDataIntervalTimetable("0 * * * *", "UTC")}[kind]


@pytest.mark.parametrize("kind", ["interval", "data interval", "partitions", "assets too"])
def test_a_schedule_that_stops_making_runs_owes_each_tick(kind):
    alerts = play(
        Sla("30m", dag="sales", since="scheduled_start"),
        {dag_on(hourly(kind)): runs(1, 2)},
        repeat_after=None,
        until="5h",
    )
    assert misses(alerts) == [("no_run", "Mon 03:30"), ("no_run", "Mon 04:30")]


def test_the_ticks_behind_a_hung_run_are_owed():
    timeline = {dag_on("0 * * * *", max_active_runs=1): [("1h", None)]}
    alerts = play(Sla("30m", dag="sales", since="scheduled_start"), timeline, repeat_after=None, until="6h")
    assert [reason for reason, _ in misses(alerts)] == ["late", *["no_run"] * 4]


class NotOnTuesdays(CronTriggerTimetable):
    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        info = super().next_dagrun_info(
            last_automated_data_interval=last_automated_data_interval, restriction=restriction
        )
        if info.run_after.isoweekday() == 2:
            return self.next_dagrun_info(last_automated_data_interval=info.data_interval, restriction=restriction)
        return info


class Stuck(CronTriggerTimetable):
    def next_dagrun_info(self, **_):
        return DagRunInfo.exact(pendulum.datetime(2026, 1, 1))


def test_a_timetable_of_ones_own_gives_its_own_ticks():
    timeline = {dag_on(NotOnTuesdays("0 2 * * *", timezone="UTC")): runs(2)}
    alerts = play(Sla("1h", dag="sales", since="scheduled_start"), timeline, until="3d")
    assert misses(alerts) == [("no_run", "Wed 03:00")]


def test_ticks_that_cannot_be_known_are_warned_of_once(monkeypatch):
    monkeypatch.setattr("sla_triggers.adapters.timetables._MOST_STEPS", 30)
    timeline = {dag_on(Stuck("0 2 * * *", timezone="UTC")): runs(2, 26)}
    (warning,) = play(Sla("1h", dag="sales", since="scheduled_start"), timeline, until="3d")
    assert (warning.reason, "The ticks of sales cannot be worked out" in warning.summary) == ("unverified", True)


@pytest.mark.skipif(not AIRFLOW_3, reason="on Airflow 2 a dataset has only a URI")
@pytest.mark.parametrize("watch", ["asset:orders", "asset:s3://lake/orders"])
@pytest.mark.parametrize("key", ["asset:orders", "asset:s3://lake/orders", None])
def test_an_asset_is_found_by_its_name_or_its_uri(watch, key):
    asset = Asset(name="orders", uri="s3://lake/orders")
    if key is None and VERSION < (3, 2):
        pytest.skip("this Airflow's assets cannot be the keys of a dict")
    with new_dag() as dag:
        Step(task_id="load", outlets=[asset])
    alerts = play(Sla("2h", watch=watch), {key or asset: ["0m", "3h"]}, dags=[dag] * bool(key))
    assert short(alerts) == [("miss", "stale", "Mon 02:00"), ("recovery", "stale", "Mon 03:00")]


def test_of_two_assets_with_one_name_the_live_one_is_watched(monkeypatch):
    changes = SimulatedAirflow.changes

    def with_a_dead_asset(self):
        self.assets[1:] = [self.assets[0]._replace(asset_id=2, is_active=False)]
        return changes(self)

    monkeypatch.setattr(SimulatedAirflow, "changes", with_a_dead_asset)
    assert play(Sla("2h", watch="asset:orders"), {"asset:orders": ["0m", "1h", "2h"]}, until="3h") == []


@pytest.mark.parametrize(
    ("silence", "expected"),
    [
        (("asset:orders", "1h", "150m"), [("miss", True), ("recovery", False)]),
        ({"Target": "orders", "start": "1h", "end": "4h"}, []),
        (("orders", "1h", "4h", "another SLA"), [("miss", False), ("recovery", False)]),
    ],
)
def test_a_silence_can_be_simulated(silence, expected):
    alerts = play(Sla("2h", watch="asset:orders"), {"asset:orders": ["0m", "3h"]}, silences=[silence], until="270m")
    assert [(alert.event, alert.summary.startswith("Held until now")) for alert in alerts] == expected


def test_a_silence_holds_a_simulated_watcher_too():
    timeline = {"extract": (0, "1m"), "load": ("1m", "2m"), "report": ("2m", "2h")}
    assert [len(simulate(chain(sla="1h"), timeline, silences=[("sales", 0, end)])) for end in ("90m", "3h")] == [2, 0]
