"""Warnings before the miss, through `simulate`."""

import re
from collections import defaultdict
from datetime import datetime, timedelta, timezone

import pytest

from sla_triggers import Sla
from sla_triggers.testing import simulate
from tests.declare.helpers import START, Asset, Step, chain, chain_of_dags, minutes, new_dag, play, told

MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)
USUAL = [minutes(10 + spread, 30 - spread, 10) for spread in (0, 1, -1, 0.5, -0.5, 0) * 2]
WARNED = [("warning", "predicted"), ("miss", "late"), ("recovery", "late")]


def minutes_until(alert):
    return (alert.noticed_at - MONDAY) / timedelta(minutes=1)


def test_a_healthy_run_gets_no_warning():
    assert simulate(chain(sla="1h", predict=True), minutes(12, 32, 10), history=USUAL) == []


def test_a_slow_first_task_is_warned_of_early_and_the_warning_explains_itself():
    alerts = simulate(chain(sla="1h", predict=" Yes"), minutes(40, 30, 10), history=USUAL)
    warning = alerts[0]
    assert told(alerts) == WARNED
    assert len({alert.incident_id for alert in alerts}) == 1
    assert len({alert.alert_id for alert in alerts}) == 3
    assert 19 < minutes_until(warning) < 21
    assert ([task.task_id for task in warning.blocking], warning.probability >= 0.9) == (["extract"], True)
    assert warning.deadline < warning.expected_at < MONDAY + timedelta(minutes=80)
    assert re.match(
        r"sales: extract has run for \w+, \w+ more than its usual 10m. Forecast: .* expected at 01:0", warning.summary
    )


def test_a_lower_probability_warns_sooner():
    unsure = simulate(chain(sla="1h", predict="30%"), minutes(40, 30, 10), history=USUAL)[0]
    sure = simulate(chain(sla="1h", predict=0.9), minutes(40, 30, 10), history=USUAL)[0]
    assert minutes_until(unsure) < minutes_until(sure) - 5


def test_a_recovery_closes_the_warning_when_the_work_is_in_time_after_all():
    warning, recovery = simulate(chain(sla="1h", predict=True), minutes(30, 5, 5), history=USUAL)
    assert (recovery.event, recovery.reason, recovery.incident_id) == ("recovery", "predicted", warning.incident_id)
    assert "is met after all" in recovery.summary


def test_a_prediction_adds_to_warn_before_and_needs_history():
    both = chain(sla="1h", predict=True, warn_before="5m")
    assert told(simulate(both, minutes(40, 30, 10), history=USUAL))[:2] == [
        ("warning", "predicted"),
        ("warning", "late"),
    ]
    assert told(simulate(chain(sla="1h", predict=True), minutes(40, 30, 10), history=USUAL[:4])) == WARNED[1:]


def test_a_run_that_starts_too_late_is_warned_of_at_once():
    sla, late = chain(sla="1h", since="scheduled_start", predict=True), MONDAY + timedelta(minutes=20)
    warning = simulate(sla, minutes(10, 30, 10), history=USUAL, scheduled_start=MONDAY, run_start=late)[0]
    assert (minutes_until(warning), "no task is slow" in warning.summary) == (20, True)


def test_a_task_that_waits_for_a_slot_is_named():
    timeline = {"extract": ("0m", "10m"), "load": ("40m", "70m"), "report": ("70m", "80m")}
    warning = simulate(chain(sla="1h", predict=True), timeline, history=USUAL)[0]
    assert "load has waited to start for 1" in warning.summary


def test_a_skipped_task_takes_no_time_and_a_new_task_counts_after_one_run():
    sla = chain(sla="1h", predict=True)
    skipping = {"extract": ("0m", "30m"), "load": ("1m", "1m", "skipped"), "report": ("30m", "40m")}
    assert simulate(sla, skipping, history=USUAL) == []
    recently_added = [minutes(10, 30)] * 8 + [minutes(10, 30, 15)]
    assert minutes_until(simulate(sla, minutes(40, 30, 15), history=recently_added)[0]) < 16


def test_a_limit_from_the_task_start_is_predicted():
    sla = chain(sla="1h", watch="load", since="task_start", predict=0.5)
    alerts = simulate(sla, minutes(10, 90, 10), history=USUAL)
    assert (told(alerts), 55 < minutes_until(alerts[0]) < 62) == (WARNED, True)


def days_of_the_chain(last_ingest_hours):
    """Each DAG takes an hour, until the first one's last run."""
    timeline = defaultdict(list)
    for day in range(-7, 1):
        start = (24 * day + 2) * 3600
        for dag_id, hours in (("ingest", 1 if day else last_ingest_hours), ("model", 1), ("publish", 1)):
            end = start + hours * 3600
            timeline[dag_id].append((start + 1, end))
            start = end
    return timeline


def test_in_a_monitor_the_path_crosses_dags():
    sla = Sla(deadline="06:00", watch=Asset("board_pack"), predict=True)
    assert play(sla, days_of_the_chain(1.2), dags=chain_of_dags(), until="7h") == []
    alerts = play(sla, days_of_the_chain(4), dags=chain_of_dags())
    warning = alerts[0]
    assert (told(alerts), 230 < minutes_until(warning) < 250) == (WARNED, True)
    assert (warning.asset, warning.cause.dag_id, warning.cause.task_id) == ("board_pack", "ingest", "work")
    assert warning.summary.startswith("ingest/work has run for 1h55m")


def test_a_monitor_predicts_for_each_run_and_closes_its_warning():
    dag = chain(sla="1d").dag
    earlier = [{"start": f"-{len(USUAL) - day}d", "tasks": tasks} for day, tasks in enumerate(USUAL)]
    alerts = play(Sla("1h", dag="sales", predict=True), {dag: [*earlier, {"start": "1h", "tasks": minutes(30, 5, 5)}]})
    assert told(alerts) == [("warning", "predicted"), ("recovery", "predicted")]


@pytest.mark.parametrize(("earlier_state", "is_warned"), [("success", False), ("failed", True)])
def test_a_time_of_day_that_an_earlier_run_has_kept_gets_no_forecast(earlier_state, is_warned):
    with new_dag(schedule="0 * * * *") as dag:
        Step(task_id="extract") >> Step(task_id="load")
    usual = {"extract": (0, 480), "load": (480, 2400)}
    runs = [{"start": 3600 * hour, "tasks": usual} for hour in range(1, 7)]
    runs += ({"start": 3600 * hour, "tasks": usual | {"load": (480, 2400, earlier_state)}} for hour in (7, 8))
    runs.append({"start": 3600 * 9, "tasks": {"extract": (0, 1440), "load": (1440, 3360)}})
    alerts = play(Sla(deadline="09:48", dag="sales", predict=True), {dag: runs}, run_start=START)
    warnings = [alert.summary for alert in alerts if alert.event == "warning"]
    assert [summary.startswith("sales: extract has run for") for summary in warnings] == [True] * is_warned
