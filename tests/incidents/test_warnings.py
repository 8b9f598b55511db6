"""Warnings are grouped, capped and closed by the same rules as misses. Day 0 is Monday 2026-01-05."""

from collections import Counter

import pytest

from sla_triggers import Sla, monitor_dag
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, Step, chain, minutes, new_dag, play, steps, watcher
from tests.incidents.test_incidents import into, scheduled, short


def left_open(alerts):
    closed = {alert.incident_id for alert in alerts if alert.event == "recovery"}
    return [alert for alert in alerts if alert.incident_id not in closed]


def behind_a_paused_dag(count):
    with new_dag("ingest", schedule="0 2 * * *") as ingest:
        Step(task_id="work", outlets=[Asset("raw")])
    timeline = {ingest: [("0m", "10h", "paused"), ("10h", "11h")]}
    for number in range(count):
        team = "finance" if number % 2 else "growth"
        timeline[scheduled(f"mart{number}", [Asset("raw")], default_args={"owner": team})] = [("11h", "12h")]
    return timeline


@pytest.mark.parametrize("count", [4, 200])
def test_all_that_waits_behind_one_dag_is_one_warning_for_each_team(count):
    alerts = play(Sla(deadline="09:00", dag="mart*", warn_before="30m"), behind_a_paused_dag(count))
    for team in ("finance", "growth"):
        of_team = [alert for alert in alerts if alert.labels["owner"] == team]
        assert short(of_team) == [("warning", "08:30"), ("miss", "09:00"), ("recovery", "12:00")]
        assert [len(alert.related) + 1 for alert in of_team[:2]] == [count / 2] * 2
        assert len({alert.incident_id for alert in of_team}) == 1


@pytest.mark.parametrize(("every", "limit"), [(1, "50s"), (5, "4m"), (60, "30m")])
def test_the_warnings_of_a_paused_dag_join_its_open_incident(every, limit):
    dag = scheduled("often", f"*/{every} * * * *" if every < 60 else "@hourly")
    resumed = 8 * 3600 + 60 * every
    sla = Sla(limit, dag="often", since="scheduled_start", warn_before="20s")
    alerts = play(sla, {dag: [("0m", resumed - 1, "paused"), (resumed, resumed + 10)]})
    assert [alert.event for alert in alerts] == ["warning", "miss", "miss", "recovery"]
    assert len({alert.incident_id for alert in alerts}) == 1


def test_a_failure_that_is_days_old_does_not_swallow_todays_warning():
    runs = [("2h", "2h5m", "failed"), ("26h", "26h50m")]
    alerts = play(Sla("1h", dag="sales", warn_before="20m"), {scheduled("sales", "0 2 * * *"): runs})
    assert short(alerts) == [("miss", "02:05"), ("warning", "02:40"), ("recovery", "02:50")]
    assert len({alert.incident_id for alert in alerts}) == 1


@pytest.mark.parametrize("ending", ["success", "failed"])
def test_a_warning_is_closed_when_no_miss_follows(ending):
    options = {"warn_before": "20m", "if_failed": "ignore"}
    inside = simulate(chain(sla="1h", **options), minutes(1, 1) | {"report": ("2m", "50m", ending)})
    outside = play(Sla("1h", dag="sales", **options), {"sales": [("1h", "1h50m", ending)]})
    assert short(inside) == [("warning", "00:40"), ("recovery", "00:50")]
    assert short(outside) == [("warning", "01:40"), ("recovery", "01:50")]
    assert left_open(inside + outside) == []
    assert all(("before the deadline" in alerts[1].summary) == (ending == "success") for alerts in (inside, outside))


def test_a_storm_of_warnings_is_capped_and_does_not_use_up_the_cap_on_misses():
    timeline = {f"d{number}": [("1m", "55m")] for number in range(100)} | {"late": [("1m", "2h")]}
    slas = [Sla("1h", dag="d*", warn_before="10m"), Sla("1h", dag="late")]
    alerts = play(slas, timeline)
    assert Counter(alert.event for alert in alerts) == {"warning": 21, "miss": 1, "recovery": 22}
    assert ([at for event, at in short(alerts) if event == "miss"], left_open(alerts)) == (["01:01"], [])


def test_a_watchers_storm_of_warnings_is_capped_too():
    with new_dag():
        tasks = steps(*(f"t{number}" for number in range(50)))
        sla = watcher(sla="10m", watch="*", since="task_start", warn_before="2m")
    alerts = simulate(sla, dict.fromkeys(tasks, (0, "11m")))
    assert (Counter(alert.event for alert in alerts), left_open(alerts)) == (
        {"warning": 21, "miss": 21, "recovery": 21},
        [],
    )


def test_slas_that_share_a_cause_warn_their_own_callbacks():
    first, second, pager = [], [], into([])
    slas = [
        Sla(deadline="09:00", dag=f"mart{number}", warn_before="30m", on_sla_warning_callback=into(heard))
        for number, heard in ((0, first), (2, second))
    ]
    simulate(monitor_dag("monitor", sla=slas, on_sla_miss_callback=pager), behind_a_paused_dag(3), deliver=True)
    assert [[(alert.dag_id, alert.related) for alert in heard] for heard in (first, second)] == [
        [("mart0", ())],
        [("mart2", ())],
    ]


def test_a_silence_holds_a_warning_only_while_its_work_is_at_risk():
    sla, runs = Sla("1h", dag="sales", warn_before="20m"), {"sales": [("1h", "2h30m")]}
    released, dropped = (play(sla, runs, silences=[("sales", "0m", end)]) for end in ("1h50m", "2h10m"))
    assert [(alert.event, alert.summary.startswith("Held until now")) for alert in released + dropped] == [
        *[("warning", True), ("miss", False), ("recovery", False)],
        *[("miss", True), ("recovery", False)],
    ]
    assert play(sla, {"sales": [("1h", "1h50m")]}, silences=[("sales", "0m", "3h")], until="4h") == []


def test_the_recovery_of_a_storm_of_warnings_names_what_was_warned_of():
    timeline = {f"d{number}": [(60 + 10 * number, 3200 + 10 * number)] for number in range(40)}
    alerts = play(Sla("1h", dag="*", warn_before="10m"), timeline)
    warned, closed = (
        {
            (alert.incident_id, part.dag_id)
            for alert in alerts
            if alert.event == event
            for part in (alert, *alert.related)
        }
        for event in ("warning", "recovery")
    )
    assert (warned == closed, 21 < len(warned) < 40) == (True, True)
