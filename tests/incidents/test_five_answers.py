"""What a person who has just been woken needs to know, through `simulate`. Day 0 is Monday 2026-01-05."""

from datetime import timedelta

import pendulum
import pytest

from sla_triggers import Sla, monitor_dag
from sla_triggers.judge.details import details_of
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, ExternalTaskSensor, Step, TriggerDagRunOperator, new_dag, play, steps, watcher
from tests.incidents.helpers import (
    MONDAY,
    USUAL_FINANCE,
    every,
    finance_dags,
    run_at,
    surroundings,
    usual_days,
    with_today,
)

BOARD_PACK = Sla(deadline="07:00", watch=Asset("board_pack"), labels={"owner": "finance"})
FAILS_AT_04_14 = (240, {"extract": (0, 10), "reconcile": (10, 14, "failed")})


def at(time):
    hours, minutes = map(int, time.split(":"))
    return MONDAY + timedelta(hours=hours, minutes=minutes)


def lines(alert):
    return {line.label: line.text for line in details_of(alert).lines}


def test_a_failure_has_all_five_answers():
    slas = [
        BOARD_PACK,
        Sla(deadline="09:00", dag="close_report", labels={"owner": "finance"}),
        Sla(deadline="08:00", watch=Asset("audit_trail")),  # It needs only the task before the one that failed.
    ]
    with surroundings():
        (miss,) = play(slas, with_today(USUAL_FINANCE, ledger_daily=FAILS_AT_04_14), dags=finance_dags(), until="5h")
    cause = miss.cause
    assert (cause.task_id, cause.error, cause.tries, cause.error_text) == ("reconcile", "IntegrityError", 3, None)
    assert cause.log_url.endswith("/reconcile")
    assert [(work.dag_id, work.deadline, work.owner) for work in miss.at_risk] == [
        ("close_report", at("09:00"), "finance")
    ]
    assert (miss.expected_at, miss.usual_time_left) == (None, timedelta(minutes=40))
    assert "The error was IntegrityError." in miss.summary
    assert list(lines(miss)) == ["Why", "Also at risk", "Expected", "Next"]


def test_what_has_missed_too_or_waits_for_tomorrows_data_is_not_at_risk():
    slas = [
        Sla(deadline="05:00", dag="close_report", name="tomorrow"),
        Sla(deadline="07:00", watch=Asset("ledger"), name="late too", labels=BOARD_PACK.labels),
        BOARD_PACK,
    ]
    (miss,) = play(slas, with_today(USUAL_FINANCE, ledger_daily=FAILS_AT_04_14), dags=finance_dags(), until="270m")
    assert ([alert.asset for alert in (miss, *miss.related)], miss.at_risk) == (["ledger", "board_pack"], ())


def test_at_risk_names_the_nearest_and_counts_the_rest():
    with new_dag("ingest", schedule="0 2 * * *") as dag:
        Step(task_id="work", outlets=[Asset(f"table{number:02}") for number in range(30)])
    slas = [Sla(deadline=f"09:{number:02}", watch=Asset(f"table{number:02}")) for number in range(30)]
    (miss,) = play(slas, {"ingest": [("0m", "1d", "paused")]}, dags=[dag], until="32430s")
    assert (miss.at_risk_count, len(miss.at_risk)) == (29, 20)
    assert lines(miss)["Also at risk"].endswith("table03, due at 09:03 UTC; and 26 more.")


def test_a_pause_says_since_when_and_by_whom_and_how_long_the_work_takes():
    timeline = with_today(USUAL_FINANCE, ledger_daily=("-2h", "1d", "paused"))
    with surroundings():
        (miss,) = play(BOARD_PACK, timeline, dags=finance_dags(), until="8h")
    assert (miss.cause.since, miss.cause.paused_by) == (MONDAY - timedelta(hours=2), "admin")
    assert lines(miss)["Expected"] == "not until the DAG is unpaused. From there it usually takes 50m."


def vendor_and_training(link):
    """The vendor's DAG runs at 01:00, and training follows it through an asset, a trigger or a sensor."""
    with new_dag("vendor", schedule="0 1 * * *") as vendor:
        wait = Step(task_id="wait_for_file", outlets=[Asset("file")])
        if link == "trigger":
            wait >> TriggerDagRunOperator(task_id="start", trigger_dag_id="ml")
    with new_dag("ml", schedule={"asset": [Asset("file")], "sensor": "0 1 * * *"}.get(link)) as ml:
        train = Step(task_id="train", outlets=[Asset("model")])
        if link == "sensor":
            ExternalTaskSensor(task_id="wait", external_dag_id="vendor") >> train
    return [vendor, ml]


def training_runs(link, vendor_takes, training_takes):
    vendor = {"wait_for_file": (0, vendor_takes)}
    if link == "trigger":
        vendor["start"] = vendor_takes, vendor_takes
    if link == "sensor":
        ml = 60, {"wait": (0, vendor_takes), "train": (vendor_takes, vendor_takes + training_takes)}
        return {"vendor": (60, vendor), "ml": ml}
    return {"vendor": (60, vendor), "ml": (60 + vendor_takes, {"train": (0, training_takes)})}


@pytest.mark.parametrize("link", ["asset", "trigger", "sensor"])
@pytest.mark.parametrize("sla", [{"deadline": "09:00"}, {"within": "29h55m"}])
def test_the_cause_is_the_vendor_that_lost_the_time_and_not_the_task_at_its_usual_pace(link, sla):
    timeline = with_today(training_runs(link, 5, 120), **training_runs(link, 425, 120))
    miss, _ = play(Sla(**sla, watch=Asset("model")), timeline, dags=vendor_and_training(link))
    assert [(step.kind, step.task_id) for step in miss.chain] == [("slow", "wait_for_file"), ("running", "train")]
    assert (miss.cause.took, miss.cause.usually_takes) == (timedelta(minutes=425), timedelta(minutes=5))
    assert (miss.noticed_at, miss.expected_at) == (at("09:00"), at("10:05"))
    assert miss.summary.startswith("vendor spent 7h5m at task wait_for_file (usually 5m). ml is still running")


@pytest.mark.parametrize("vendor_takes", [5, 6, 60])
def test_the_running_task_is_the_cause_if_it_has_lost_more(vendor_takes):
    timeline = with_today(training_runs("asset", 5, 120), **training_runs("asset", vendor_takes, 600))
    miss, _ = play(Sla(deadline="09:00", watch=Asset("model")), timeline, dags=vendor_and_training("asset"))
    assert ([step.task_id for step in miss.chain], miss.cause.usually_takes) == (["train"], timedelta(hours=2))


def test_a_limit_from_the_runs_start_does_not_blame_what_came_before_the_run():
    timeline = with_today(training_runs("asset", 5, 120), **training_runs("asset", 425, 120))
    miss, _ = play(Sla("100m", dag="ml"), timeline, dags=vendor_and_training("asset"))
    assert ([step.task_id for step in miss.chain], miss.expected_at) == (["train"], at("10:05"))


def test_a_run_that_started_late_is_the_cause():
    timeline = usual_days(USUAL_FINANCE)
    timeline["ledger_daily"].append(run_at(410, USUAL_FINANCE["ledger_daily"][1]))
    miss, _ = play(Sla(deadline="07:05", dag="ledger_daily"), timeline, dags=finance_dags())
    assert str(miss.cause) == "ledger_daily started 2h50m late"


def test_with_no_history_the_running_task_is_the_cause_and_nothing_is_expected():
    timeline = {dag_id: [run_at(*run)] for dag_id, run in training_runs("asset", 425, 120).items()}
    miss, _ = play(Sla(deadline="09:00", watch=Asset("model")), timeline, dags=vendor_and_training("asset"))
    assert (miss.cause.task_id, miss.expected_at, "Expected" in lines(miss)) == ("train", None, False)


def watched_training(**keywords):
    with new_dag("ml"):
        ExternalTaskSensor(task_id="wait", external_dag_id="vendor") >> Step(task_id="train") >> Step(task_id="ship")
        return watcher(**keywords)


USUAL_TRAINING = [{"wait": (0, "5m"), "train": ("5m", "125m"), "ship": ("125m", "130m")}] * 6


@pytest.mark.parametrize("keywords", [{}, {"predict": "100%", "watch": "ship"}])
def test_a_watcher_blames_the_sensor_that_lost_the_time(keywords):
    today = {"wait": (0, "6h"), "train": ("6h", "8h"), "ship": ("8h", "485m")}
    alerts = simulate(watched_training(sla="7h", **keywords), today, history=USUAL_TRAINING)
    (miss,) = (alert for alert in alerts if alert.event == "miss")
    assert lines(miss)["Why"].startswith("ml waited 6h at sensor wait (usually 5m). ml is now at task train, after 1h")
    assert miss.expected_at == at("08:05")


def test_a_waiting_sensor_says_that_it_is_waiting():
    miss = simulate(watched_training(sla="1h"), {"wait": (0, None)})[0]
    assert (str(miss.cause), miss.summary[:25]) == ("ml is still waiting at sensor wait", "ml: wait is still waiting")


def test_a_watchers_failure_has_its_error_and_the_time_from_there():
    today = {"wait": (0, "5m"), "train": ("5m", "20m", "failed")}
    with surroundings():
        (miss,) = simulate(watched_training(sla="3h"), today, history=USUAL_TRAINING)
    assert (miss.cause.error, miss.cause.tries, miss.cause.log_url[-6:]) == ("IntegrityError", 3, "/train")
    assert (miss.expected_at, miss.usual_time_left) == (None, timedelta(minutes=125))


def test_a_task_with_its_own_clock_is_expected_by_its_own_history():
    today = {"wait": (0, "1h"), "train": ("1h", "3h"), "ship": ("3h", "185m")}
    miss, _ = simulate(watched_training(sla="90m", watch="train", since="task_start"), today, history=USUAL_TRAINING)
    assert (miss.cause.task_id, miss.expected_at) == ("train", at("03:00"))


@pytest.mark.parametrize("seconds", [0.3, 30])
def test_slow_answers_delay_no_alert_by_more_than_a_second(seconds):
    with surroundings(details_take=seconds) as players:
        timeline = with_today(USUAL_FINANCE, ledger_daily=FAILS_AT_04_14)
        (from_monitor,) = play(BOARD_PACK, timeline, dags=finance_dags(), until="5h")
        (from_watcher,) = simulate(watched_training(sla="3h"), {"wait": (0, "14m", "failed")}, history=USUAL_TRAINING)
    for player, failed_at in zip(players, (at("04:14"), at("00:14")), strict=True):
        assert timedelta(0) < player.last_delivery_at - failed_at <= timedelta(seconds=1)
    for miss in (from_monitor, from_watcher):
        assert (miss.cause.error, bool(miss.cause.log_url)) == ("IntegrityError" if seconds < 1 else None, True)


def test_a_watcher_asks_for_nothing_in_a_healthy_run_nor_at_the_deadline_of_a_slow_one():
    with surroundings(details_take=0.3) as players:
        assert simulate(watched_training(sla="3h"), USUAL_TRAINING[0], history=USUAL_TRAINING) == []
        today = {"wait": (0, "5m"), "train": ("5m", None)}
        (miss,) = simulate(watched_training(sla="3h", recovery_timeout="1s"), today, history=USUAL_TRAINING)
    assert players[0].detail_requests == 0
    assert (players[1].last_delivery_at, miss.expected_at > at("03:00")) == (at("03:00"), True)


@pytest.mark.parametrize(
    ("today", "why"),
    [(FAILS_AT_04_14, "ledger_daily failed at task reconcile"), (("3h", "1d", "paused"), "ledger_daily is paused")],
)
def test_a_forecast_names_a_failure_or_a_pause(today, why):
    sla = Sla(deadline="07:00", watch=Asset("board_pack"), predict=True, if_failed="wait")
    warning, _ = play(sla, with_today(USUAL_FINANCE, ledger_daily=today), dags=finance_dags(), until="8h")
    assert (warning.reason, warning.expected_at) == ("predicted", None)
    assert warning.summary.startswith(f"{why}, so asset board_pack will be late unless that is put right.")


@pytest.mark.parametrize("sla", [Sla("100m", watch=Asset("feed")), Sla("100m", dag="feeder", since="last_update")])
def test_a_feed_names_its_failures_though_another_run_is_under_way(sla):
    with new_dag("feeder", schedule="*/30 * * * *") as dag:
        Step(task_id="pull", outlets=[Asset("feed")])
    miss = play(sla, {"feeder": every(30, 3, took=25, fails=lambda number: number > 1)}, dags=[dag])[0]
    assert (miss.noticed_at, miss.cause.failed_runs) == (at("02:35"), 3)
    assert miss.summary.startswith("feeder failed at task pull in its last 3 runs, so")
    assert "Another run is under way." in lines(miss)["Why"]


def test_a_manual_repair_is_one_plain_statement():
    timeline = {"ledger_daily": [run_at(*FAILS_AT_04_14), {"start": "5h", "end": "320m", "type": "manual"}]}
    _, recovery = play(Sla(deadline="07:00", dag="ledger_daily"), timeline, dags=finance_dags())
    assert recovery.summary.startswith("ledger_daily: run manual__2026-01-05T05:00:00+00:00 has done the work that")
    assert "undone" not in recovery.summary


@pytest.mark.parametrize(("dag_zone", "monitor_zone"), [("Europe/London", None), ("UTC", "Europe/London")])
@pytest.mark.parametrize("since", ["run_start", "scheduled_start"])
def test_a_limit_is_told_in_its_dags_zone_or_else_the_monitors(dag_zone, monitor_zone, since):
    with new_dag("sales", schedule="0 2 * * *", start_date=pendulum.datetime(2026, 1, 1, tz=dag_zone)) as dag:
        steps("work")
    monitor = monitor_dag("monitor", sla=Sla("1h", dag="sales", since=since), timezone=monitor_zone)
    alerts = simulate(monitor, {"sales": [("2h", "4h")]}, dags=[dag])
    for text in (text for alert in alerts for text in (alert.summary, alert.details)):
        assert ("GMT" in text, "UTC" in text) == (True, False)


@pytest.mark.parametrize("runbook", ["javascript:alert(1)", "See the wiki", "https://a.example/ b"])
def test_a_runbook_that_is_no_web_address_stays_text(runbook):
    miss = simulate(watched_training(sla="1h", labels={"runbook": runbook}), {"wait": (0, None)})[0]
    next_line = details_of(miss).lines[-1]
    assert (next_line.text, next_line.links) == (f"Runbook: {runbook}", ())


def test_a_failure_that_was_redone_by_hand_is_what_lost_the_time():
    failed = 60, {"wait_for_file": (0, 5, "failed")}
    timeline = with_today(training_runs("asset", 5, 120), vendor=failed, ml=(485, {"train": (0, 120)}))
    timeline["vendor"].append({**run_at(480, {"wait_for_file": (0, 5)}), "type": "manual"})
    sla = Sla(deadline="09:00", watch=Asset("model"), if_failed="wait")
    miss, _ = play(sla, timeline, dags=vendor_and_training("asset"))
    assert str(miss.cause) == "vendor lost 7h to a failed run, and was then run again"


@pytest.mark.parametrize(("limit", "is_rough"), [("3h", False), ("7h", True)])
def test_the_finish_of_a_task_far_past_its_usual_time_is_called_a_guess(limit, is_rough):
    today = {"wait": (0, "5m"), "train": ("5m", None)}
    (miss,) = simulate(watched_training(sla=limit, recovery_timeout="1s"), today, history=USUAL_TRAINING)
    assert ("rough guess" in lines(miss)["Expected"]) == is_rough


def test_a_deadline_that_another_team_hears_of_early_is_still_at_risk():
    slas = [BOARD_PACK, Sla(deadline="07:30", watch=Asset("ledger"), labels={"owner": "data"})]
    alerts = play(slas, with_today(USUAL_FINANCE, ledger_daily=FAILS_AT_04_14), dags=finance_dags(), until="270m")
    at_risk = {alert.asset: [work.asset for work in alert.at_risk] for alert in alerts}
    assert at_risk == {"board_pack": ["ledger"], "ledger": ["board_pack"]}


@pytest.mark.parametrize("watched", [{}, {"watch": "train"}, {"watch": "ship"}])
def test_a_warning_after_a_failure_says_that_the_task_failed(watched):
    today = {"wait": (0, "5m"), "train": ("5m", "20m", "failed")}
    warning = simulate(watched_training(sla="3h", warn_before="1h", if_failed="wait", **watched), today)[0]
    assert (warning.event, warning.summary[:16]) == ("warning", "ml: train failed")
