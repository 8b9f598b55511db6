"""`alert_after`, flapping, and a channel that comes back, through `simulate`. Day 0 is Monday 2026-01-05."""

import random
from datetime import timedelta

import pytest

from sla_triggers import Sla, monitor_dag
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, Step, new_dag, play, steps, watcher
from tests.incidents.helpers import MONDAY, every, surroundings


def job(schedule="*/5 * * * *", dag_id="job"):
    with new_dag(dag_id, schedule=schedule) as dag:
        Step(task_id="work", outlets=[Asset(f"{dag_id}_table")])
    return dag


def short(alerts):
    return [(alert.event, f"{alert.noticed_at:%H:%M}") for alert in alerts]


def one_in_seven(number):
    return number % 7 == 0


def ignore(context):
    """Stands for a callback."""


# alert_after


@pytest.mark.parametrize("since", ["run_start", "scheduled_start"])
def test_a_monitor_tells_only_of_the_third_miss_in_a_row(since):
    runs = every(5, 2, fails=lambda number: number in (2, 3, 6, 7, 8, 9, 12))
    alerts = play(Sla("3m", dag="job", since=since, alert_after=3), {"job": runs}, dags=[job()])
    assert short(alerts) == [("miss", "00:41"), ("recovery", "00:51")]
    assert "has now missed 3 times in a row" in alerts[0].summary


@pytest.mark.parametrize(("hung", "misses"), [((2, 3, 4), [("miss", "00:50")]), ((2, 4, 6), [])])
def test_runs_that_overlap_count_in_the_order_in_which_they_started(hung, misses):
    runs = [(300 * number, None if number in hung else 300 * number + 60) for number in range(1, 20)]
    assert short(play(Sla("30m", dag="job", alert_after=3), {"job": runs}, dags=[job()])) == misses


def test_each_dag_has_a_streak_of_its_own():
    timeline = {
        "a": every(5, 1, fails=lambda number: number % 2),
        "b": every(5, 1, fails=lambda number: not number % 2),
    }
    assert play(Sla("3m", dag=["a", "b"], alert_after=2), timeline, dags=[job(dag_id=name) for name in "ab"]) == []


def test_a_time_of_day_of_an_asset_has_a_streak_and_its_reminders():
    sla = Sla(deadline="09:00", watch=Asset("job_table"), alert_after=2, remind_every="10h")
    alerts = play(sla, {"job": [("0m", "3d", "paused")]}, dags=[job("0 2 * * *")], until="44h")
    assert [(alert.noticed_at.day, alert.reminder) for alert in alerts] == [(6, 0), (6, 1)]


def consumer(schedule):
    with new_dag("consumer", schedule=schedule) as dag:
        Step(task_id="work")
    return dag


ON_ASSETS = Sla("30m", dag="consumer", since="scheduled_start", alert_after=3)
HOURLY_UPDATES = [f"{hour}h" for hour in range(1, 7)]


def test_a_paused_dag_misses_again_for_each_update_of_its_asset_and_one_run_recovers_all():
    timeline = {"asset:feed": HOURLY_UPDATES, "consumer": [("10m", "7h", "paused"), ("7h", "7h5m")]}
    alerts = play(ON_ASSETS, timeline, dags=[consumer([Asset("feed")])], until="9h")
    assert short(alerts) == [("miss", "03:30"), ("recovery", "07:05")]
    assert (alerts[0].cause.kind, "has now missed 3 times in a row" in alerts[0].summary) == ("paused", True)


def test_a_run_by_hand_also_recovers_all_the_updates_of_a_pause():
    by_hand = {"start": "7h", "end": "7h5m", "type": "manual"}
    timeline = {"asset:feed": HOURLY_UPDATES, "consumer": [("10m", "7h", "paused"), by_hand]}
    alerts = play(ON_ASSETS, timeline, dags=[consumer([Asset("feed")])], until="9h")
    assert short(alerts) == [("miss", "03:30"), ("recovery", "07:05")]


def test_a_hung_run_that_keeps_back_the_runs_of_later_updates_makes_a_streak():
    timeline = {"asset:feed": HOURLY_UPDATES, "consumer": [("1h", None)]}
    assert short(play(ON_ASSETS, timeline, dags=[consumer([Asset("feed")])], until="9h")) == [("miss", "03:30")]


def test_a_burst_of_updates_that_one_late_run_serves_is_one_miss():
    timeline = {"asset:feed": ["60m", "61m", "62m", "63m"], "consumer": [("64m", "2h")]}
    assert play(ON_ASSETS, timeline, dags=[consumer([Asset("feed")])], until="3h") == []


@pytest.mark.parametrize(("updates", "misses"), [(["1h"], []), (["1h", "3h", "5h"], [("miss", "05:30")])])
def test_a_paused_dag_misses_again_only_when_its_whole_condition_is_met_again(updates, misses):
    timeline = {"asset:feed": HOURLY_UPDATES, "asset:rates": updates, "consumer": [("10m", None, "paused")]}
    assert short(play(ON_ASSETS, timeline, dags=[consumer([Asset("feed"), Asset("rates")])], until="9h")) == misses


def test_a_warning_is_sent_only_if_its_miss_would_be():
    runs = [("5m", "9m"), ("10m", "14m"), ("15m", "16m")]
    alerts = play(Sla("3m", dag="job", alert_after=2, warn_before="1m"), {"job": runs}, dags=[job()])
    assert short(alerts) == [("warning", "00:12"), ("miss", "00:13"), ("recovery", "00:14")]


def test_every_miss_still_counts():
    with surroundings() as players:
        runs = every(5, 1, fails=lambda number: number in (2, 4))
        assert play(Sla("3m", dag="job", alert_after=2), {"job": runs}, dags=[job()]) == []
    record = players[0]._record
    assert (record.outcomes(), record.monitor.streaks) == ({"met": 9, "missed": 2}, ())


def play_runs(task, timelines, backlog, minutes_apart=5, **keywords):
    """Return the alerts of each of a watcher's runs."""
    with surroundings(backlog=backlog, **keywords):
        starts = (MONDAY + timedelta(minutes=minutes_apart * number) for number in range(len(timelines)))
        return [simulate(task, timeline, run_start=start) for timeline, start in zip(timelines, starts, strict=True)]


@pytest.mark.parametrize("miss", [(0, "4m"), (0, "1m", "failed")])
@pytest.mark.parametrize("clock", [{}, {"since": "task_start", "watch": "work", "if_failed": "miss"}])
def test_a_watcher_tells_only_of_the_third_miss_in_a_row(miss, clock):
    with new_dag("job"):
        steps("work")
        task = watcher(sla="3m", alert_after=" 3", **clock)
    pattern, backlog = "xx.xxxx.x.", []
    heard = play_runs(task, [{"work": miss if mark == "x" else (0, "1m")} for mark in pattern], backlog)
    assert "".join("x" if alerts else "." for alerts in heard) == ".....xx..."


@pytest.mark.parametrize("value", [0, -1, 1.5, "3 runs", "15m", True, 101])
def test_alert_after_is_a_small_whole_number(value):
    with pytest.raises(ValueError, match=r"is not a number of misses in a row\. Give a whole number from 1 to 100"):
        Sla("1h", alert_after=value)


def test_alert_after_is_refused_for_an_age_which_misses_only_once():
    with pytest.raises(ValueError, match="would never be reached by data that has stopped coming"):
        monitor_dag("monitor", sla=Sla("1h", watch=Asset("feed"), alert_after=2))


# Flapping


@pytest.mark.parametrize("callbacks", [{}, {"on_sla_miss_callback": ignore}])
def test_a_job_that_fails_one_run_in_seven_sends_a_handful_a_day(callbacks):
    timeline = {"job": every(5, 24, fails=one_in_seven)}
    alerts = play(Sla("3m", dag="job", **callbacks), timeline, dags=[job()])
    assert [(alert.event, alert.flapping) for alert in alerts] == [
        *[("miss", False), ("recovery", False)] * 2,
        *[("miss", True)] * 6,
    ]
    assert "This SLA is flapping" in alerts[4].summary
    assert len({alert.incident_id for alert in alerts[4:]}) == 1
    assert play(Sla("3m", dag="job", alert_after=2, **callbacks), timeline, dags=[job()]) == []


@pytest.mark.parametrize(("minutes", "closed_at"), [(5, "01:31"), (30, "04:01"), (40, "05:21")])
def test_it_closes_once_the_sla_has_held_for_an_hour_and_three_deadlines(minutes, closed_at):
    runs = every(minutes, 8, fails=lambda number: number in (1, 3, 5))
    dag = job(f"*/{minutes} * * * *" if minutes < 40 else None)
    *_, miss, recovery = play(Sla("3m", dag="job"), {"job": runs}, dags=[dag])
    assert (miss.flapping, short([recovery])) == (True, [("recovery", closed_at)])
    assert (recovery.incident_id, recovery.summary[:29]) == (miss.incident_id, "The SLA has stopped flapping.")


def test_it_closes_after_a_week_with_no_deadline():
    runs = every(5, 1, fails=lambda number: number in (1, 3, 5))[:6]
    recovery = play(Sla("3m", dag="job"), {"job": runs}, dags=[job(None)], until="8d")[-1]
    assert recovery.noticed_at == MONDAY + timedelta(days=7, minutes=31)


@pytest.mark.parametrize("repeat_after", ["1h", None])
def test_incidents_that_are_further_apart_than_repeat_after_do_not_flap(repeat_after):
    monitor = monitor_dag("monitor", sla=Sla("3m", dag="job"), repeat_after=repeat_after)
    alerts = simulate(monitor, {"job": every(5, 4, fails=one_in_seven)}, dags=[job()])
    assert (len(alerts), any(alert.flapping for alert in alerts)) == (12, False)


def test_a_new_cause_is_told_at_once_while_an_sla_flaps():
    timeline = {"job": [*every(5, 3, fails=one_in_seven), ("3h", "5h", "paused")]}
    alerts = play(Sla("3m", dag="job", since="scheduled_start"), timeline, dags=[job()], until="190m")
    assert (short(alerts[-1:]), alerts[-1].cause.kind, len(alerts)) == ([("miss", "03:03")], "paused", 6)


@pytest.mark.parametrize("sla", [Sla("3m", dag="job"), Sla("8m", watch=Asset("job_table"))])
def test_an_outage_is_told_within_an_hour_while_an_sla_flaps(sla):
    runs = every(5, 5, fails=lambda number: one_in_seven(number) or number >= 35)
    flapping, outage = play(sla, {"job": runs}, dags=[job()])[4:]
    assert (flapping.flapping, outage.flapping, outage.repeat) == (True, False, False)
    assert timedelta(hours=1) <= outage.noticed_at - (MONDAY + timedelta(minutes=175)) < timedelta(minutes=65)
    assert "late for at least an hour without a break" in outage.summary


def test_an_outage_is_told_also_if_it_began_with_the_message_about_flapping():
    runs = every(5, 2, fails=lambda number: number in (1, 3) or number > 4)
    assert short(play(Sla("3m", dag="job"), {"job": runs}, dags=[job()])[4:]) == [("miss", "00:26"), ("miss", "01:26")]


def test_jitter_around_a_warning_is_damped_and_a_real_miss_is_still_told():
    dice = random.Random(1)
    updates = [1800 * number + dice.uniform(0, 9) for number in range(48)]
    alerts = play(Sla("45m", watch=Asset("feed"), warn_before="15m"), {Asset("feed"): updates}, until="25h")
    assert [alert.event for alert in alerts[:5]] == ["warning", "recovery"] * 2 + ["warning"]
    assert (alerts[4].flapping, len(alerts) < 16, short(alerts[-1:])) == (True, True, [("miss", "00:15")])


def test_two_slas_that_flap_together_share_their_messages():
    slas = [Sla("3m", dag="job"), Sla("3m", dag="job", watch="work")]
    assert len(play(slas, {"job": every(5, 24, fails=one_in_seven)}, dags=[job()])) == 10


# A channel that comes back


@pytest.mark.parametrize("hours", [4, 16])
def test_a_channel_that_comes_back_gets_what_is_open_and_one_digest(hours):
    monitor = monitor_dag("monitor", sla=[Sla("3m", dag="job"), Sla("3m", dag="other")], repeat_after=None)
    timeline = {"job": every(5, hours, fails=one_in_seven), "other": [("1h", "61m", "failed")]}
    with surroundings(channel_down=(0, hours)) as players:
        alerts = simulate(monitor, timeline, dags=[job()], until=f"{hours + 1}h")
    digest, recovery, still_open = sorted(alerts, key=lambda alert: alert.dag_id)
    count = (12 * hours - 2) // 7
    assert (still_open.dag_id, still_open.event, digest.digest) == ("other", "miss", count)
    assert digest.summary.startswith(f"Nothing to do: {count} incidents have opened and closed since 00:36 UTC")
    assert (recovery.event, recovery.incident_id) == ("recovery", digest.incident_id)
    assert players[0].largest_outbox <= 5


def test_an_incident_that_a_channel_heard_of_before_its_outage_gets_its_own_recovery():
    monitor = monitor_dag("monitor", sla=Sla("3m", dag="job"), repeat_after=None)
    with surroundings(channel_down=(37 / 60, 3)):
        alerts = simulate(monitor, {"job": every(5, 3, fails=one_in_seven)[:-2]}, dags=[job()], until="4h")
    opened, closed = ({alert.incident_id for alert in alerts if alert.event == event} for event in ("miss", "recovery"))
    assert (opened, len(alerts), sum(alert.digest for alert in alerts)) == (closed, 4, 3)


def test_a_watchers_later_run_sends_one_digest_for_the_earlier_ones():
    with new_dag("job"):
        steps("work")
        task = watcher(sla="3m")
    backlog = []
    heard = play_runs(task, [{"work": (0, "4m")}] * 25 + [{"work": (0, "1m")}], backlog, channel_down=(0, 2.08))
    assert (any(heard[:-1]), [(alert.event, alert.digest) for alert in heard[-1]]) == (
        False,
        [("miss", 25), ("recovery", 0)],
    )
    assert not backlog[0].undelivered


def test_one_failed_run_of_an_hourly_job_that_flaps_is_no_outage():
    runs = every(60, 9, fails=lambda number: number % 2)
    alerts = play(Sla("30m", dag="job"), {"job": runs}, dags=[job("@hourly")], until="8h30m")
    assert [(alert.event, alert.flapping) for alert in alerts][3:] == [("recovery", False), ("miss", True)]


def test_one_failed_run_keeps_its_four_hours_when_another_flapping_ends_between_two_looks():
    fails_once = [("0m", "15m"), ("30m", "45m"), ("60m", "61m", "failed")]
    calms_down = [("0m", "15m"), ("30m", "45m"), ("60m", "75m3s"), ("80m", "81m"), ("85m", "86m"), ("90m", "91m")]
    dags = [job(None, "a"), job(None, "b")]
    alerts = play(Sla("10m", dag=["a", "b"]), {"a": fails_once, "b": calms_down}, dags=dags, until="6h")
    assert short(alert for alert in alerts if "without a break" in alert.summary) == [("miss", "05:01")]


@pytest.mark.parametrize(("pattern", "is_heard"), [("x", True), ("x.", False), (".x", True), ("", False)])
def test_simulate_counts_the_misses_in_a_watchers_history(pattern, is_heard):
    with new_dag("job", schedule="@daily"):
        steps("work")
        task = watcher(sla="1h", alert_after=2)
    late, in_time = {"work": (0, "2h")}, {"work": (0, "1m")}
    history = [late if mark == "x" else in_time for mark in pattern]
    assert bool(simulate(task, late, history=history)) == is_heard
