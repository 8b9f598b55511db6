"""Which data a time of day needs, through `simulate`. Day 0 is Monday 2026-01-05."""

from datetime import timedelta
from importlib import import_module

import pendulum
import pytest
from airflow.timetables.interval import CronDataIntervalTimetable
from airflow.timetables.trigger import CronTriggerTimetable

from sla_triggers import Sla, TimeOfDay, monitor_dag
from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.simulation.airflow import SimulatedAirflow, SimulatedRun
from sla_triggers.simulation.timeline import Span
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, AssetAlias, Step, TriggerDagRunOperator, new_dag, play, watcher
from tests.monitor.test_monitor import MONDAY, short
from tests.monitor.test_monitor_schedules import LONG_BEFORE, dag_on, misses, runs

ASSET = {"watch": "asset:orders"}
on_the_dag_and_its_asset = pytest.mark.parametrize("watched", [{"dag": "sales"}, ASSET], ids=["dag", "asset"])
needs_rollups = pytest.mark.skipif(VERSION < (3, 3), reason="rollups came with 3.3")


def producer(dag_id, schedule, asset=None):
    with new_dag(dag_id, schedule=schedule, start_date=LONG_BEFORE) as dag:
        Step(task_id="load", outlets=[Asset(asset or dag_id)])
    return dag


def after(*hours, **keywords):
    """Runs of 5 minutes, each of which starts once a run of 20 minutes from one of these hours has ended."""
    return [{"start": 3600 * hour + 1201, "end": 3600 * hour + 1500, **keywords} for hour in hours]


def causes(alerts):
    return [(alert.cause.dag_id, alert.cause.kind) for alert in alerts if alert.event == "miss"]


def deadlines(alerts, when="%a %H:%M"):
    return [deadline for _, deadline in misses(alerts, when)]


# Repairs and backfills.


@on_the_dag_and_its_asset
def test_last_nights_repair_of_monday_does_not_hide_tuesdays_failure(watched):
    repair = {"start": "21h30m", "end": "21h50m", "type": "manual"}
    alerts = play(
        Sla(deadline="09:00", **watched), {dag_on("0 1 * * *"): [*runs(1, 25, failed=(1, 25)), repair]}, until="34h"
    )
    assert short(alerts) == [
        ("miss", "failed", "Mon 01:20"),
        ("recovery", "failed", "Mon 21:50"),
        ("miss", "failed", "Tue 01:20"),
    ]


@on_the_dag_and_its_asset
@pytest.mark.parametrize(
    ("timetable", "run", "is_kept"),
    [
        (CronTriggerTimetable, {"type": "backfill", "due": "1h", "logical_date": "1h"}, True),
        (CronTriggerTimetable, {"type": "backfill", "due": "-23h", "logical_date": "-23h"}, False),
        (CronTriggerTimetable, {"type": "manual"}, True),
        (CronTriggerTimetable, {"logical_date": "-20h"}, False),
        (CronTriggerTimetable, {"logical_date": "0h"}, True),
        (CronTriggerTimetable, {"logical_date": "-24h"}, False),
        # The logical date of a data interval is its start, so today's run has yesterday's.
        (CronDataIntervalTimetable, {"type": "backfill", "logical_date": "-23h"}, True),
        (CronDataIntervalTimetable, {"type": "backfill", "logical_date": "-47h"}, False),
        (CronDataIntervalTimetable, {"logical_date": "3h"}, True),
    ],
)
def test_a_run_by_hand_keeps_the_deadline_of_the_tick_that_it_redoes(watched, timetable, run, is_kept):
    timeline = {dag_on(timetable("0 1 * * *", timezone="UTC")): [{"start": "3h", "end": "3h20m", **run}]}
    assert deadlines(play(Sla(deadline="09:00", **watched), timeline, until="10h")) == (
        [] if is_kept else ["Mon 09:00"]
    )


@pytest.mark.parametrize(("past", "expected"), [(runs(-30), ["Mon 07:00"]), (runs(-30, -6), []), ([], [])])
def test_a_new_monitor_misses_last_nights_run_unless_the_dag_is_new_too(past, expected):
    assert deadlines(play(Sla(deadline="07:00", dag="sales"), {dag_on("0 18 * * *"): past}, until="8h")) == expected


@pytest.mark.parametrize(("day", "expected"), [("0h", []), ("-24h", ["Mon 08:00"])])
def test_a_date_with_no_time_is_a_day_of_the_timetables_zone(day, expected):
    dag = dag_on(CronTriggerTimetable("30 0 * * *", timezone="Europe/Berlin"))
    timeline = {dag: [{"start": "3h", "end": "3h20m", "logical_date": day}]}
    assert deadlines(play(Sla(deadline="09:00", **ASSET), timeline, until="10h")) == expected


@pytest.mark.parametrize(("day", "expected"), [("0h", []), ("-24h", ["Mon 09:00"])])
def test_a_dag_further_down_can_be_redone_for_a_day(day, expected):
    dags = [producer("a", "0 1 * * *"), producer("sales", [Asset("a")], "orders")]
    timeline = {"a": runs(1), "sales": [{"start": "3h", "end": "3h20m", "logical_date": day}]}
    assert deadlines(play(Sla(deadline="09:00", **ASSET), timeline, dags=dags, until="10h")) == expected


# Frequent sources.


def test_every_run_leaves_no_tick_between_two_deadlines_when_the_dag_gets_quicker():
    slow = [(3600 * hour, 3600 * hour + 1800) for hour in range(-23, 1)]
    timeline = {dag_on("0 * * * *"): [*slow, *runs(*range(2, 26))]}
    (miss,) = play(Sla(deadline="02:00", every_run=True, **ASSET), timeline, until="26h")
    assert (miss.deadline.day, "run for 01:00 UTC on Mon" in miss.summary) == (6, True)


def test_every_run_within_a_lookback_allows_for_the_whole_path():
    timeline = {
        producer("feed", "30 * * * *"): [(3600 * hour + 1800, 3600 * hour + 1920) for hour in range(-2, 9)],
        producer("sales", [Asset("feed")], "orders"): [
            (3600 * hour + 1921, 3600 * hour + 4320) for hour in range(-2, 9)
        ],
    }
    assert play(Sla(deadline="09:00", every_run=True, lookback="4h", **ASSET), timeline, until="10h") == []


def test_a_source_can_be_removed_while_its_hole_is_open(monkeypatch):
    answer = SimulatedAirflow.answer

    def with_another_producer_from_three(self, query):
        if self.now >= MONDAY.replace(hour=3):
            self.assets[:] = [asset._replace(producers=(("other", "load"),)) for asset in self.assets]
        return answer(self, query)

    monkeypatch.setattr(SimulatedAirflow, "answer", with_another_producer_from_three)
    timeline = {dag_on("0 * * * *"): runs(*range(-21, 2)), producer("other", "0 * * * *"): []}
    sla = Sla(deadline="02:00", every_run=True, remind_every="1h", **ASSET)
    assert {alert.event for alert in play(sla, timeline, until="5h30m")} == {"miss"}


@on_the_dag_and_its_asset
def test_an_hourly_dag_that_is_paused_in_the_evening_misses(watched):
    timeline = {dag_on("0 * * * *"): [*runs(*range(-4, -1)), ("-90m", None, "paused")]}
    alerts = play(Sla(deadline="09:00", **watched), timeline, until="10h")
    assert (deadlines(alerts), causes(alerts)) == (["Mon 09:00"], [("sales", "paused")])


@pytest.mark.parametrize(("last_hour", "expected"), [(6, []), (3, ["Mon 09:00"])])
def test_a_slow_path_from_an_hourly_source_needs_older_data(last_hour, expected):
    hours = range(-3, last_hour + 1)
    timeline = {
        producer("feed", "0 * * * *"): runs(*hours),
        producer("model", [Asset("feed")], "orders"): [(3600 * hour + 1201, 3600 * (hour + 2.5)) for hour in hours],
    }
    assert deadlines(play(Sla(deadline="09:00", **ASSET), timeline, until="10h")) == expected


@on_the_dag_and_its_asset
def test_the_morning_run_of_two_a_day_has_no_grace(watched):
    timeline = {dag_on("0 8,20 * * *"): runs(-4)}
    assert deadlines(play(Sla(deadline="09:00", **watched), timeline, until="10h")) == ["Mon 09:00"]


@on_the_dag_and_its_asset
@pytest.mark.parametrize(("lookback", "expected"), [("4h", []), ("2h", ["Mon 09:00"])])
def test_lookback_says_how_old_the_data_may_be(watched, lookback, expected):
    sla = Sla(deadline="09:00", lookback=lookback, **watched)
    assert deadlines(play(sla, {dag_on("0 * * * *"): runs(3, 4, 5)}, until="10h")) == expected


@on_the_dag_and_its_asset
@pytest.mark.parametrize("hole", ["failed", "absent", None])
def test_every_run_names_the_hole(watched, hole):
    hours = [hour for hour in range(-23, 52) if (hole, hour) != ("absent", 14)]
    timeline = {dag_on("0 * * * *"): runs(*hours, failed=[14] if hole == "failed" else [])}
    alerts = play(Sla(deadline="02:00", every_run=True, **watched), timeline, until="51h")
    if hole is None:
        assert alerts == []
        return
    miss, closing = alerts
    assert f"{miss.noticed_at:%a %H:%M}" == ("Mon 14:20" if hole == "failed" else "Tue 02:00")
    assert miss.summary.endswith("It lacks the data of sales's run for 14:00 UTC on Mon 5 Jan 2026.")
    assert "a later deadline" in closing.summary


@on_the_dag_and_its_asset
def test_a_hole_that_is_filled_recovers(watched):
    fill = {"start": "27h", "end": "27h20m", "type": "backfill", "logical_date": "14h"}
    timeline = {dag_on(CronTriggerTimetable("0 * * * *", timezone="UTC")): [*runs(*set(range(-23, 30)) - {14}), fill]}
    alerts = play(Sla(deadline="02:00", every_run=True, **watched), timeline, until="30h")
    assert [(event, when) for event, _, when in short(alerts)] == [("miss", "Tue 02:00"), ("recovery", "Tue 03:20")]


def test_every_run_says_when_it_has_too_many_ticks():
    sla = Sla(deadline=TimeOfDay("00:10", business_days="mon"), every_run=True, **ASSET)
    (warning,) = play(sla, {dag_on("*/2 * * * *"): [("0m", "1m"), ("2m", "3m"), ("4m", "5m")]}, until="20m")
    assert "over 2,000 runs of sales" in warning.summary


# Conditions over assets.


def joined(condition):
    return [producer("a", "0 1 * * *"), producer("b", "0 3 * * *"), producer("sales", condition, "orders")]


@on_the_dag_and_its_asset
@pytest.mark.parametrize("if_failed", ["miss", "wait"])
def test_a_join_of_todays_b_and_yesterdays_a_misses(watched, if_failed):
    timeline = {"a": runs(-23, 1, failed=[1]), "b": runs(3), "sales": after(3)}
    sla = Sla(deadline="09:00", if_failed=if_failed, **watched)
    alerts = play(sla, timeline, dags=joined(Asset("a") & Asset("b")), until="10h")
    assert short(alerts) == [("miss", "failed", "Mon 01:20" if if_failed == "miss" else "Mon 09:00")]
    assert causes(alerts) == [("a", "failed")]


@on_the_dag_and_its_asset
def test_one_input_of_an_or_is_enough(watched):
    timeline = {"a": runs(1, failed=[1]), "b": runs(3), "sales": after(3)}
    assert play(Sla(deadline="09:00", **watched), timeline, dags=joined(Asset("a") | Asset("b")), until="10h") == []


def test_an_or_fails_only_with_its_last_input():
    timeline = {"a": runs(1, failed=[1]), "b": runs(3, failed=[3])}
    alerts = play(Sla(deadline="09:00", **ASSET), timeline, dags=joined(Asset("a") | Asset("b")), until="10h")
    assert short(alerts) == [("miss", "failed", "Mon 03:20")]


@pytest.mark.parametrize(("last_hour", "expected"), [(8, []), (-2, [("a", "no_run")])])
def test_an_hourly_input_is_as_recent_as_the_daily_one_beside_it_allows(last_hour, expected):
    dags = [
        producer("a", "0 * * * *"),
        producer("b", "0 3 * * *"),
        producer("sales", Asset("a") & Asset("b"), "orders"),
    ]
    timeline = {"a": runs(*range(-4, last_hour + 1)), "b": runs(3), "sales": after(3)}
    assert causes(play(Sla(deadline="09:00", **ASSET), timeline, dags=dags, until="10h")) == expected


def test_a_join_is_owed_only_as_often_as_its_slowest_source():
    dags = [
        producer("a", "0 1 * * *"),
        producer("b", "0 3 * * 3"),
        producer("sales", Asset("a") & Asset("b"), "orders"),
    ]
    alerts = play(Sla(deadline="09:00", **ASSET), {"a": runs(1, 25, 49, 73)}, dags=dags, until="82h")
    assert (deadlines(alerts), causes(alerts)) == (["Wed 09:00"], [("b", "no_run")])


@pytest.mark.parametrize("schedule", ["0 1 * * *", "0 18 * * *"])
def test_missing_lineage_pages_nobody(schedule):
    hour = 1 if schedule.startswith("0 1 ") else -6
    dags = [producer("a", schedule), producer("sales", [Asset("a")], "orders")]
    timeline = {"a": runs(hour), "sales": after(hour, consumed=[])}
    assert play(Sla(deadline="09:00", **ASSET), timeline, dags=dags, until="10h") == []


def test_a_run_holds_only_what_it_consumed():
    dags = [producer("a", "0 1 * * *"), producer("sales", [Asset("a")], "orders")]
    timeline = {"a": runs(-23, 1), "sales": after(1, consumed=[-23 * 3600 + 1200])}
    assert causes(play(Sla(deadline="09:00", **ASSET), timeline, dags=dags, until="10h")) == [("sales", "no_run")]


def run_at(hour, minutes, state="success"):
    return round(3600 * hour), round(3600 * hour) + 60 * minutes, state


def play_join(a, b, timeline, deadline, until):
    """`sales` runs on `a & b`, which have these schedules."""
    dags = [producer("a", a), producer("b", b), producer("sales", Asset("a") & Asset("b"), "orders")]
    return play(Sla(deadline=deadline, **ASSET), timeline, dags=dags, until=until)


@pytest.mark.parametrize(("last_hour", "expected"), [(4, []), (1, [("a", "no_run")])])
def test_the_grace_of_the_slower_side_does_not_excuse_a_faster_one_that_has_stopped(last_hour, expected):
    a = [run_at(hour + 0.5, 5) for hour in range(-6, last_hour + 1)]
    timeline = {"a": a, "b": runs(-4, 0, 4), "sales": after(-4, 0, 4)}
    assert causes(play_join("30 * * * *", "0 */4 * * *", timeline, "05:00", "6h")) == expected


def test_the_last_run_of_a_join_keeps_its_grace_while_its_sources_run():
    timeline = {"a": runs(*range(-6, 5)), "b": runs(-4, 0, 4), "sales": [*after(-4, 0), ("4h21m", "5h10m")]}
    assert play_join("0 * * * *", "0 */4 * * *", timeline, "05:00", "6h") == []


def test_a_faster_side_may_stop_after_the_run_that_needed_it():
    timeline = {"a": runs(*range(-4, 4)), "b": runs(3), "sales": after(3)}
    assert play_join("0 * * * *", "0 3 * * *", timeline, "09:00", "10h") == []


@pytest.mark.parametrize(
    ("b", "joins", "expected"),
    [((-20, -2, 4), (-2, 4), []), ((-20, -2, 4), (-9, 3), []), ((-20, -2), (-9, 3), [("b", "no_run")])],
    ids=["b starts the runs", "a starts the runs", "b has stopped"],
)
def test_sides_that_take_turns_may_pair_up_either_way_but_must_both_run(b, joins, expected):
    timeline = {"a": runs(-9, 3), "b": runs(*b), "sales": after(*joins)}
    assert causes(play_join("0 3,15 * * *", "0 4,22 * * *", timeline, "14:00", "15h")) == expected


def test_a_faster_side_that_arrives_with_the_slower_may_be_left_in_the_queue():
    a = [run_at(0.5, 112), run_at(6.5, 101)]
    b = [run_at(0, 12), run_at(4, 12), run_at(8, 13)]
    timeline = {"a": [run_at(-5.5, 112), *a], "b": b, "sales": [("2h23m", "2h30m"), ("8h12m", "8h20m")]}
    assert play_join("30 */6 * * *", "0 */4 * * *", timeline, "09:00", "10h") == []


def test_a_tick_that_waits_for_a_rarer_source_makes_no_deadline_owed():
    timeline = {"a": runs(*range(-8, 100, 24)), "b": runs(7, 79, 103), "sales": after(7, 79, 103)}
    assert play_join("0 16 * * *", "0 7 * * 1,4,5", timeline, TimeOfDay(["06:00", "10:00"]), "107h") == []


def test_a_join_is_owed_though_one_side_has_ticked_twice_since_the_other():
    timeline = {"a": runs(5), "b": runs(7, 31, 55), "sales": after(7)}
    deadline = TimeOfDay("12:00", business_days="wed")
    alerts = play_join("0 5 * * 1,2", "0 7 * * 1,2,3", timeline, deadline, "61h")
    assert (deadlines(alerts), causes(alerts)) == (["Wed 12:00"], [("a", "no_run")])


@pytest.mark.parametrize(("last_hour", "expected"), [(6, []), (5, ["Mon 08:40"])])
def test_the_grace_of_a_slow_source_does_not_excuse_three_ticks(last_hour, expected):
    timeline = {dag_on("0 * * * *"): [run_at(hour, 105) for hour in range(-3, last_hour + 1)]}
    assert deadlines(play(Sla(deadline="08:40", **ASSET), timeline, until="10h")) == expected


# Runs that another DAG triggered, and runs that are cleared.


def triggering(schedule):
    with new_dag("feed", schedule=schedule, start_date=LONG_BEFORE) as feed:
        Step(task_id="load") >> TriggerDagRunOperator(task_id="start", trigger_dag_id="sales")
    return [feed, producer("sales", None, "orders")]


def clear(monkeypatch, dag_id, position, start, end, state="success"):
    """Run one of a DAG's runs again between these hours."""
    changes = SimulatedAirflow.changes
    start, end = MONDAY + timedelta(hours=start), MONDAY + timedelta(hours=end)

    def with_the_rerun(self):
        attempts = self.dags[dag_id].runs
        if not any(attempt.info.is_cleared for attempt in attempts):
            again = attempts[position].info._replace(state=state, start=start, end=end, is_cleared=True)
            attempts.append(SimulatedRun(again, [Span("load", -1, start, end, state)]))
        return changes(self)

    monkeypatch.setattr(SimulatedAirflow, "changes", with_the_rerun)


def test_a_triggered_run_holds_the_data_of_the_run_whose_task_triggered_it():
    stuck = {"start": "1h", "tasks": {"load": (0, None)}}
    tasks = {"load": (0, "10m"), "start": ("10m", "12m")}
    repair = {"start": "3h", "type": "backfill", "logical_date": "-23h", "tasks": tasks}
    timeline = {"feed": [stuck, repair], "sales": [("3h11m", "3h20m")]}
    dags = triggering(CronTriggerTimetable("0 1 * * *", timezone="UTC"))
    assert deadlines(play(Sla(deadline="09:00", **ASSET), timeline, dags=dags, until="10h")) == ["Mon 09:00"]


def test_a_triggered_run_does_not_pass_for_a_manual_one_once_its_parent_is_cleared(monkeypatch):
    clear(monkeypatch, "feed", 0, start=8, end=10)
    slow = {"start": "-23h", "tasks": {"load": (0, "25h"), "start": ("25h", "25h2m")}}
    timeline = {"feed": [slow], "sales": [("2h1m", "2h10m")]}
    alerts = play(Sla(deadline="09:00", **ASSET), timeline, dags=triggering("0 1 * * *"), until="10h")
    assert deadlines(alerts) == ["Mon 09:00"]


@pytest.mark.parametrize(("failed", "expected"), [((), []), ((6,), ["Mon 09:10"])])
def test_a_clear_takes_back_no_success_that_kept_a_dags_deadline(monkeypatch, failed, expected):
    clear(monkeypatch, "sales", 2, start=8.9, end=9.5)
    timeline = {dag_on("0 */3 * * *"): runs(0, 3, 6, 9, failed=failed)}
    assert deadlines(play(Sla(deadline="09:10", dag="sales"), timeline, until="10h")) == expected


def test_a_dag_with_no_run_is_no_longer_new_once_an_earlier_date_is_run():
    dag = dag_on(CronTriggerTimetable("0 18 * * *", timezone="UTC"))
    timeline = {dag: [{"start": "3h", "end": "3h20m", "logical_date": "-30h"}]}
    assert deadlines(play(Sla(deadline="07:00", dag="sales"), timeline, until="8h")) == ["Mon 07:00"]


# Aliases.


@pytest.mark.skipif(not AIRFLOW_3, reason="Airflow 2 looks an alias up in its database")
@pytest.mark.parametrize(("failed", "expected"), [((), []), ((25,), [("miss", "failed", "Tue 01:20")])])
def test_simulate_judges_an_alias_as_a_monitor_judges_the_asset_behind_it(monkeypatch, failed, expected):
    with new_dag(schedule="0 1 * * *", start_date=LONG_BEFORE) as dag:
        Step(task_id="load", outlets=[AssetAlias("tables")])
    sla, timeline = Sla(deadline="09:00", watch="asset:tables"), {dag: runs(1, 25, failed=failed)}
    assert short(play(sla, timeline, until="34h")) == expected

    answer = SimulatedAirflow.answer

    def as_the_reader_lists_it(self, query):
        self.assets[:] = [asset._replace(name="raw", uri="raw", aliases=("tables",)) for asset in self.assets]
        return answer(self, query)

    monkeypatch.setattr(SimulatedAirflow, "answer", as_the_reader_lists_it)
    alerts = play(sla, timeline, until="34h")
    assert short(alerts) == expected
    assert all("asset raw" in alert.summary for alert in alerts)


# When a deadline is owed.


@pytest.mark.parametrize(("days_off", "expected"), [("2026-01-02", "Mon 05 Jan"), ("2026-01-05", "Wed 04 Feb")])
def test_days_off_do_not_change_which_day_is_the_third_business_day(days_off, expected):
    sla = Sla(deadline=TimeOfDay("09:00", business_day_of_month=3), dag="mart", days_off=[days_off])
    alerts = play(sla, {producer("mart", [Asset("vendor")]): []}, until="31d")
    assert deadlines(alerts, "%a %d %b")[0] == expected


@on_the_dag_and_its_asset
def test_a_lookback_that_holds_no_tick_is_warned_of_before_the_miss(watched):
    warning, miss = play(Sla(deadline="09:00", lookback="2h", **watched), {dag_on("0 1 * * *"): runs(1)}, until="10h")
    assert "no run of sales is scheduled within its lookback" in warning.summary
    assert deadlines([miss]) == ["Mon 09:00"]


def test_a_lookback_needs_a_tick_of_only_one_side_of_an_or():
    timeline = {"a": runs(1), "b": runs(3), "sales": after(1, 3)}
    sla = Sla(deadline="09:00", lookback="7h", **ASSET)
    assert play(sla, timeline, dags=joined(Asset("a") | Asset("b")), until="10h") == []


@pytest.mark.parametrize(("made", "expected"), [([("27d", "27d1h")], []), ([], ["03 Feb"])])
def test_a_monthly_asset_owes_once_a_month(made, expected):
    sla = Sla(deadline=TimeOfDay("17:00", days_later=2), **ASSET)
    assert deadlines(play(sla, {dag_on("0 0 1 * *"): made}, until="40d"), "%d %b") == expected


def test_an_asset_can_be_due_on_the_last_business_day():
    sla = Sla(deadline=TimeOfDay("09:00", business_day_of_month=-1), **ASSET)
    assert deadlines(play(sla, {dag_on("0 1 * * *"): runs(24 * 24 + 1)}, until="30d"), "%a %d %b") == ["Fri 30 Jan"]


def test_a_source_that_has_ended_owes_nothing():
    dag = dag_on(CronTriggerTimetable("0 1 * * *", timezone="UTC"), end_date=MONDAY + timedelta(hours=12))
    assert play(Sla(deadline="09:00", **ASSET), {dag: runs(1)}, until="3d") == []


@pytest.mark.parametrize(("if_failed", "missed_at"), [(None, "Mon 04:20"), ("wait", "Mon 07:00")])
def test_an_asset_misses_as_soon_as_its_only_producer_fails(if_failed, missed_at):
    alerts = play(
        Sla(deadline="07:00", if_failed=if_failed, **ASSET), {dag_on("0 4 * * *"): runs(4, failed=[4])}, until="8h"
    )
    assert short(alerts) == [("miss", "failed", missed_at)]


def test_a_failure_that_a_later_tick_replaces_pages_nobody():
    timeline = {dag_on("0 * * * *"): runs(*range(9), failed=[3, 7])}
    assert play(Sla(deadline="09:00", **ASSET), timeline, until="10h") == []


def test_a_rerun_that_fails_takes_back_no_data_that_was_delivered(monkeypatch):
    clear(monkeypatch, "a", 0, start=2, end=2.2, state="failed")
    timeline = {"a": runs(1), "b": runs(3), "sales": after(3)}
    assert play(Sla(deadline="09:00", **ASSET), timeline, dags=joined(Asset("a") & Asset("b")), until="10h") == []


def test_a_skipped_producer_is_named():
    run = {"start": "1h", "tasks": {"load": (0, "1m", "skipped")}}
    (miss,) = play(Sla(deadline="09:00", **ASSET), {dag_on("0 1 * * *"): [run]}, until="10h")
    assert miss.summary.startswith("sales skipped task load, so")


# Rollups.


def rolled_up():
    sdk = import_module("airflow.sdk")
    mapper = sdk.RollupMapper(upstream_mapper=sdk.StartOfDayMapper(), window=sdk.DayWindow())
    hourly = producer("hourly", sdk.CronPartitionTimetable("0 * * * *", timezone="UTC", run_offset=-1))
    return [
        hourly,
        producer(
            "sales", sdk.PartitionedAssetTimetable(assets=Asset("hourly"), default_partition_mapper=mapper), "orders"
        ),
    ]


@needs_rollups
@on_the_dag_and_its_asset
def test_a_rollup_owes_once_for_each_period(watched):
    rollups = [*after(0, partition_key="2026-01-04"), *after(24, partition_key="2026-01-05")]
    timeline = {"hourly": runs(*range(-23, 40)), "sales": rollups}
    assert play(Sla(deadline="14:00", **watched), timeline, dags=rolled_up(), until="39h") == []


@needs_rollups
@pytest.mark.parametrize(("kind", "missed_at"), [("failed", "Mon 15:20"), ("no_run", "Tue 14:00")])
def test_a_rollup_names_its_missing_partition(kind, missed_at):
    hours = [hour for hour in range(-23, 42) if hour != 15 or kind == "failed"]
    repair = {"start": "39h30m", "end": "39h40m", "partition_key": "2026-01-05T14:00:00"}
    rollups = [
        *after(0, partition_key="2026-01-04"),
        {"start": "39h41m", "end": "39h50m", "partition_key": "2026-01-05"},
    ]
    timeline = {"hourly": [*runs(*hours, failed=[15]), repair], "sales": rollups}
    miss, recovery = alerts = play(Sla(deadline="14:00", **ASSET), timeline, dags=rolled_up(), until="41h")
    assert (f"{miss.noticed_at:%a %H:%M}", f"{recovery.noticed_at:%a %H:%M}") == (missed_at, "Tue 15:50")
    assert causes(alerts) == [("hourly", kind)]
    assert miss.summary.endswith("It lacks partition 2026-01-05T14:00:00 of hourly.")


# Zones.

NEW_YORK_AT_SIX = CronTriggerTimetable("0 6 * * *", timezone="America/New_York")


@on_the_dag_and_its_asset
def test_a_bare_time_is_in_the_timetables_zone(watched):
    alerts = play(Sla(deadline="09:00", **watched), {dag_on(NEW_YORK_AT_SIX): [("11h", None)]}, until="15h")
    assert deadlines(alerts) == ["Mon 14:00"]


def test_so_is_a_watchers():
    with dag_on(NEW_YORK_AT_SIX):
        task = watcher(deadline="09:00")
    alerts = simulate(task, {"load": (0, "5h")}, scheduled_start=MONDAY.replace(hour=11))
    assert deadlines(alerts) == ["Mon 14:00"]


@pytest.mark.parametrize(
    "keywords", [{"timezone": "europe/paris"}, {"start_date": pendulum.datetime(2026, 1, 1, tz="Europe/Paris")}]
)
def test_a_monitor_can_give_its_assets_a_zone(keywords):
    monitor = monitor_dag("monitor", sla=Sla(deadline="18:00", **ASSET), **keywords)
    assert deadlines(simulate(monitor, {dag_on(NEW_YORK_AT_SIX): []}, until="20h")) == ["Mon 17:00"]


# Pauses, and DAGs that assets schedule.


@pytest.mark.parametrize(
    "sla",
    [
        {"deadline": "09:00", "dag": "sales"},
        {"deadline": "09:00", **ASSET},
        {"within": "1h", "dag": "sales", "since": "scheduled_start"},
        {"within": "26h", **ASSET},
    ],
)
def test_nothing_is_owed_during_a_pause_that_is_to_be_ignored(sla):
    timeline = {dag_on("0 1 * * *"): [*runs(1), ("12h", "53h", "paused")]}
    alerts = play(Sla(**sla, if_paused=" Ignore"), timeline, until="84h")
    assert [deadline[:3] for deadline in deadlines(alerts)] == ["Thu"]
    assert deadlines(play(Sla(**sla), timeline, until="84h"))[0][:3] == "Tue"


def test_no_tick_of_a_pause_is_owed_days_later():
    timeline = {dag_on("0 1 * * *"): [("0m", "84h", "paused"), *runs(97)]}
    sla = Sla(deadline=TimeOfDay("17:00", days_later=2), if_paused="ignore", **ASSET)
    assert play(sla, timeline, until="140h") == []


def test_a_pause_that_is_to_be_ignored_closes_an_open_miss():
    timeline = {dag_on("0 1 * * *"): [*runs(1, failed=[1]), ("2h", None, "paused")]}
    _, closing = play(Sla(deadline="09:00", dag="sales", if_paused="ignore"), timeline, until="3h")
    assert (closing.event, "sales is paused" in closing.summary) == ("recovery", True)


WITHIN_FIVE_MINUTES = Sla("5m", dag="mart", since="scheduled_start")


def test_a_paused_dag_is_late_from_the_update_that_schedules_it():
    mart = producer("mart", [Asset("vendor")])
    timeline = {"asset:vendor": ["1h", "2h", "4h"], mart: [("0m", "3h", "paused"), ("4h1s", "4h2m")]}
    alerts = play(WITHIN_FIVE_MINUTES, timeline, until="5h")
    assert short(alerts) == [("miss", "no_run", "Mon 01:05"), ("recovery", "no_run", "Mon 04:02")]
    assert causes(alerts) == [("mart", "paused")]


@pytest.mark.parametrize(("end", "expected"), [("2h4m", []), ("2h9m", ["Mon 02:05"])])
def test_it_counts_from_the_update_that_met_its_whole_condition(end, expected):
    mart = producer("mart", Asset("a") & Asset("b"))
    timeline = {"asset:a": ["1h", "3h"], "asset:b": ["2h"], mart: [("2h30s", end)]}
    assert deadlines(play(WITHIN_FIVE_MINUTES, timeline, until="4h")) == expected


# Learned ages.


@pytest.mark.parametrize("minutes", [60, 15])
@pytest.mark.parametrize("stops_on_wednesday", [False, True])
def test_a_learned_age_knows_the_weekend(minutes, stops_on_wednesday):
    days = [day for day in range(-35, 9) if day % 7 < 5]
    updates = [86400 * day + 60 * minute for day in days for minute in range(9 * 60, 17 * 60 + 1, minutes)]
    if stops_on_wednesday:
        updates = [update for update in updates if update <= 2 * 86400 + 12 * 3600]
    alerts = play(Sla("auto", **ASSET), {"asset:orders": updates}, until="8d")
    assert deadlines(alerts, "%a") == ["Wed"] * stops_on_wednesday


# What is refused.


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"within": "1h", "lookback": "2h"}, "give a time of day"),
        ({"within": "1h", "every_run": True}, "give a time of day"),
        ({"within": "1h", "if_failed": "miss"}, "has no meaning for an age"),
        ({"deadline": "09:00", "if_paused": "skip"}, "ignore"),
    ],
)
def test_a_monitor_refuses_an_option_that_has_no_meaning(keywords, words):
    with pytest.raises(ValueError, match=words):
        monitor_dag("monitor", sla=Sla(**keywords, **ASSET))


@pytest.mark.parametrize("option", [{"lookback": "2h"}, {"every_run": True}, {"if_paused": "ignore"}])
@pytest.mark.parametrize("is_shorthand", [True, False])
def test_a_watcher_refuses_what_needs_a_monitor(option, is_shorthand):
    keywords = {"deadline": "09:00", **option}
    with new_dag(), pytest.raises(ValueError, match="monitor_dag"):
        watcher(**keywords if is_shorthand else {"sla": Sla(**keywords)})


@pytest.mark.parametrize(
    ("ingest", "expected"),
    [
        (("1h", None), [("miss", "late", "Mon 09:00")]),
        (("1h", "70m", "failed"), [("miss", "failed", "Mon 01:10")]),
        (("1h", "6h"), [("miss", "late", "Mon 09:00")]),
        (("1h", "70m"), []),
    ],
    ids=["hung", "failed", "done too late", "done"],
)
def test_a_manual_run_of_a_consumer_holds_only_what_its_source_had_delivered(ingest, expected):
    by_hand = {"start": "5h", "end": "5h10m", "type": "manual"}
    timeline = {producer("ingest", "0 1 * * *"): [ingest], producer("publish", [Asset("ingest")], "orders"): [by_hand]}
    assert short(play(Sla(deadline="09:00", **ASSET), timeline, until="23h")) == expected


@on_the_dag_and_its_asset
@pytest.mark.parametrize("schedule", ["0 1 * * *", "0 1 * * sun", "30 0 * * sun"])
def test_a_deadline_in_the_hour_that_comes_twice_is_not_lost(watched, schedule):
    sales = producer("sales", CronTriggerTimetable(schedule, timezone="Europe/London"), "orders")
    saturday = pendulum.datetime(2026, 10, 24, 12)
    alerts = play(Sla(deadline="01:30", **watched), {sales: []}, run_start=saturday, until="24h")
    assert deadlines(alerts) == ["Sun 00:30" if schedule.startswith("30 0") else "Sun 01:30"]


def test_a_join_that_is_out_of_step_says_which_side_it_waits_for():
    join = producer("publish", Asset("a") & Asset("b"), "orders")
    timeline = {
        producer("a", "0 1 * * *"): runs(1),
        producer("b", "0 3 * * *"): runs(-21, 3),
        join: after(1),
    }
    (miss,) = play(Sla(deadline="09:00", **ASSET), timeline, until="10h")
    assert miss.summary.startswith("publish last ran before all of its inputs were new, and waits for a again")


def test_an_early_miss_counts_the_runs_that_have_failed():
    hours = range(9)
    (miss,) = play(Sla(deadline="09:00", **ASSET), {dag_on("@hourly"): runs(*hours, failed=hours[3:])}, until="8h30m")
    assert miss.cause.failed_runs == 6
    assert "or a later run does the work" in miss.details
