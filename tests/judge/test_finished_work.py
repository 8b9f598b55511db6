"""Whether work is done has one answer, whatever starts the DAG and whichever clock the SLA has."""

from datetime import datetime, timedelta, timezone

import pytest

from sla_triggers import Sla
from sla_triggers.facts.metadata import ListTasks
from sla_triggers.simulation.airflow import SimulatedAirflow
from tests.declare.helpers import Asset, Step, TaskGroup, new_dag, play

MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)
BY_SEVEN, FRESH = {"deadline": "07:00"}, {"within": "7h", "since": "last_update"}
SCHEDULES = {"cron": "0 2 * * *", "none": None, "asset": [Asset("raw")]}
every_schedule = pytest.mark.parametrize("schedule", SCHEDULES)
both_clocks = pytest.mark.parametrize("clock", [BY_SEVEN, FRESH], ids=["by_seven", "fresh"])

SKIP = (None, "1m", "skipped")
ALL_SKIPPED = dict.fromkeys(("g.optional", "g.load", "report"), SKIP)
TOLERATED = {"g.optional": (0, "5m", "failed"), "g.load": ("5m", "10m"), "report": ("10m", "20m")}
FAILS_LATER = {"g.optional": (0, "1m"), "g.load": ("1m", "5m"), "report": ("5m", "20m", "failed")}


def sales(schedule):
    with new_dag(schedule=SCHEDULES[schedule]) as dag:
        with TaskGroup("g") as group:
            Step(task_id="optional") >> Step(task_id="load", trigger_rule="all_done", outlets=[Asset("loaded")])
        group >> Step(task_id="report")
    return dag


def alerts_of(schedule, tasks, *, start="2h", stop="8h", **sla):
    return play(Sla(dag="sales", **sla), {sales(schedule): [{"start": start, "tasks": tasks}]}, until=stop)


def short(alerts):
    return [(alert.event, alert.reason, f"{alert.noticed_at:%H:%M}") for alert in alerts]


@every_schedule
@both_clocks
def test_a_failure_that_the_group_tolerates_is_no_miss(schedule, clock):
    assert alerts_of(schedule, TOLERATED, watch="g", **clock) == []


@every_schedule
def test_such_a_run_is_fresh_for_the_limit_from_the_groups_end(schedule):
    alerts = alerts_of(schedule, TOLERATED, watch="g", within="3h", since="last_update")
    assert short(alerts) == [("miss", "stale", "05:10")]


@every_schedule
@both_clocks
def test_the_same_failure_is_the_cause_where_that_task_is_watched(schedule, clock):
    (miss,) = alerts_of(schedule, TOLERATED, watch="g.optional", **clock)
    assert (miss.cause.kind, miss.cause.task_id) == ("failed", "g.optional")


@every_schedule
@both_clocks
@pytest.mark.parametrize(("watch", "task_id"), [(None, "g.load"), ("g", "g.load"), ("report", "report")])
def test_work_that_is_all_skipped_misses_with_the_skip_as_its_cause(schedule, clock, watch, task_id):
    (miss,) = alerts_of(schedule, ALL_SKIPPED, watch=watch, if_skipped="miss", **clock)
    assert (miss.reason, miss.cause.kind, miss.cause.task_id) == (
        "stale" if clock is FRESH else "skipped",
        "skipped",
        task_id,
    )
    assert "skipped" in miss.summary


@every_schedule
@both_clocks
@pytest.mark.parametrize("watch", [None, "g"])
@pytest.mark.parametrize("if_skipped", ["met", "ignore"])
def test_otherwise_a_skip_tells_nobody(schedule, clock, watch, if_skipped):
    assert alerts_of(schedule, ALL_SKIPPED, watch=watch, if_skipped=if_skipped, **clock) == []


@both_clocks
def test_a_later_run_repairs_a_skip_and_another_skip_does_not(clock):
    runs = [{"start": start, "tasks": ALL_SKIPPED} for start in ("2h", "8h")] + [("9h", "10h")]
    alerts = play(Sla(dag="sales", if_skipped="miss", **clock), {sales("none"): runs})
    assert [(event, at) for event, _, at in short(alerts)] == [("miss", "07:00"), ("recovery", "10:00")]


def test_a_skip_that_is_ignored_closes_the_warning():
    alerts = alerts_of("none", ALL_SKIPPED, start="6h30m", if_skipped="ignore", warn_before="1h", **BY_SEVEN)
    assert [(event, at) for event, _, at in short(alerts)] == [("warning", "06:00"), ("recovery", "06:31")]
    assert alerts[1].summary.startswith("sales was skipped. That closes the warning")


def test_an_asset_whose_task_was_skipped_has_that_as_its_cause():
    timeline = {sales("cron"): [{"start": "2h", "tasks": ALL_SKIPPED}]}
    (miss,) = play(Sla(deadline="07:00", watch=Asset("loaded")), timeline, until="8h")
    assert miss.summary.startswith("sales skipped task g.load, so asset loaded is not ready.")


@every_schedule
@both_clocks
@pytest.mark.parametrize(
    "load", [SKIP, [("1m", None), (None, None)], [(None, None), ("1m", "2m", "failed")]], ids=["skip", "part", "fails"]
)
def test_a_task_that_is_skipped_or_has_partly_started_keeps_until_started(schedule, clock, load):
    tasks = {"g.optional": (0, "1m"), "g.load": load}
    assert alerts_of(schedule, tasks, watch="g.load", until="started", **clock) == []


@every_schedule
@pytest.mark.parametrize("report", [("5m", "20m", "failed"), ("5m", None)])
@pytest.mark.parametrize(("watch", "optional"), [("g.load", (0, "1m")), ("g", SKIP)])
def test_a_new_monitor_counts_from_work_that_was_done_in_a_run_that_did_not_succeed(schedule, report, watch, optional):
    today = {"start": "-1h", "tasks": FAILS_LATER | {"g.optional": optional, "report": report}}
    sla = Sla("3h", dag="sales", watch=watch, since="last_update")
    alerts = play(sla, {sales(schedule): [("-25h", "-24h"), today]}, until="3h")
    assert short(alerts) == [("miss", "stale", "02:05")]


def test_a_new_monitor_passes_over_successful_runs_that_skipped_the_work():
    runs = [("-3h", "-2h"), {"start": "-1h", "tasks": ALL_SKIPPED}]
    sla = Sla("3h", dag="sales", since="last_update", if_skipped="miss")
    assert short(play(sla, {sales("none"): runs}, until="3h")) == [("miss", "stale", "01:00")]


def test_a_new_monitor_reads_a_hundred_runs_and_then_counts_from_the_oldest_of_them():
    runs = [(-60 * minute, -60 * minute + 30, "failed") for minute in range(150, 0, -1)]
    sla = Sla("3h", dag="sales", watch="g", since="last_update")
    assert short(play(sla, {sales("none"): runs}, until="3h")) == [("miss", "stale", "01:20")]


@every_schedule
@both_clocks
@pytest.mark.parametrize("delay", [0, 5])
def test_a_skip_that_comes_with_the_failure_of_the_run_is_no_finished_work(schedule, clock, delay):
    tasks = {"g.optional": (0, 60), "g.load": (None, 600, "skipped"), "report": (60, 600 + delay, "failed")}
    (miss,) = alerts_of(schedule, tasks, watch="g.load", **clock)
    assert (miss.event, miss.cause.kind) == ("miss", "failed")


@both_clocks
def test_a_skip_just_before_the_deadline_is_in_time_while_the_run_goes_on(clock):
    tasks = {"g.optional": (0, 60), "g.load": (None, "4h59m57s", "skipped"), "report": ("5h", None)}
    assert alerts_of("none", tasks, watch="g.load", **clock) == []


@both_clocks
def test_a_mapped_task_with_nothing_to_map_over_is_done_though_airflow_gives_it_no_time(monkeypatch, clock):
    answer = SimulatedAirflow.answer

    def without_times_of_skips(self, query):
        found = answer(self, query)
        if not isinstance(query, ListTasks):
            return found
        return found.with_items(
            task._replace(start=None, end=None) if task.state == "skipped" else task for task in found.items
        )

    monkeypatch.setattr(SimulatedAirflow, "answer", without_times_of_skips)
    tasks = {"g.optional": (0, "1m"), "g.load": SKIP, "report": SKIP}
    alerts = alerts_of("none", tasks, watch="g.load", stop="10h", **clock)
    assert [alert.deadline - MONDAY for alert in alerts] == [timedelta(hours=9, minutes=1)] * (clock is FRESH)


def test_yesterdays_ignored_failure_does_not_excuse_a_day_with_no_run():
    sla = Sla(dag="sales", if_failed="ignore", **BY_SEVEN)
    (miss,) = play(sla, {sales("none"): [("2h", "3h", "failed")]}, until="32h")
    assert (miss.reason, miss.deadline) == ("no_run", MONDAY + timedelta(hours=31))
