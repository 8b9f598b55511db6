"""A monitor whose state is damaged, whose channel is dead or whose worker is held up, on the simulated platform."""

from dataclasses import replace
from datetime import timedelta

import pytest

from sla_triggers.adapters.monitor_store import monitor_key
from sla_triggers.facts.metadata import DagInfo, IsSchedulerAlive
from sla_triggers.loop.requests import StartReason
from sla_triggers.monitor.monitor import Monitor
from sla_triggers.simulation.airflow import SimulatedAirflow, SimulatedDag, Stoppage
from sla_triggers.spec.choices import CauseKind
from tests.judge.helpers import at, graph
from tests.monitor.test_incidents import OTHER, unplayed_story
from tests.simulation.messages import ids_are_unique
from tests.simulation.monitor import MonitorPlatform
from tests.simulation.scenario import PAGER, team

BOTH = {"on_sla_miss_callback": PAGER, "on_sla_recovery_callback": PAGER}


def events_sent(platform):
    return [(call.alert.event, call.alert.reason) for call in platform.calls if not call.alert.reminder]


def damage(platform, at, left, *, with_xcoms=False, then=None):
    """Keep only the first characters of the Variable, and restart whatever runs the monitor."""

    def act():
        key, process = monitor_key(platform.run.dag_id), platform.processes[-1]
        platform.storage.variables[key] = platform.storage.variables[key][:left]
        if with_xcoms:
            platform.storage.xcoms.clear()
        process.kill()
        return platform._schedule(then) if then else platform.on_crash(process)

    platform.later(at, act)
    return platform


def test_after_damage_the_monitor_warns_once_and_still_closes_its_incident():
    platform = damage(unplayed_story(), 2000, 200).play()
    miss, warning, over, recovery = (call.alert for call in platform.calls if not call.alert.reminder)
    assert "Its stored state was damaged, so it has started afresh" in warning.summary
    assert (over.incident_id, recovery.incident_id) == (warning.incident_id, miss.incident_id)
    assert (over.event, recovery.event, list(ids_are_unique(platform.calls))) == ("recovery", "recovery", [])


def test_with_its_xcom_gone_too_it_warns_once_and_watches():
    platform = damage(unplayed_story(), 500, 200, with_xcoms=True).play()
    own_trouble = [("warning", "unverified"), ("recovery", "unverified")]
    assert events_sent(platform) == [*own_trouble, *events_sent(unplayed_story().play())]


@pytest.mark.parametrize("with_xcoms", [False, True])
def test_a_deleted_variable_is_not_taken_for_a_missing_triggerer(with_xcoms):
    platform = damage(unplayed_story(), 500, 0, with_xcoms=with_xcoms, then=StartReason.TIMED_OUT).play()
    assert events_sent(platform) == [("miss", "stale"), ("recovery", "stale")]


def test_after_all_state_is_lost_no_id_is_used_for_another_message():
    platform = unplayed_story()
    for second in (1700, 2400):
        damage(platform, second, 200, with_xcoms=True)
    alerts = [call.alert for call in platform.play().calls if call.alert.reminder or call.alert.reason == "unverified"]
    assert [alert.reminder for alert in alerts].count(1) == 3
    assert len({alert.alert_id for alert in alerts}) == len(alerts)


def test_a_monitor_that_waits_for_a_worker_sends_only_its_latest_reminder(monkeypatch):
    with_no_slot(monkeypatch, 1100, 1580)
    platform = unplayed_story(callback=team, remind_every="120s")
    assert [call.alert.reminder for call in platform.play().calls if call.at < 1595] == [0, 4]


def stale_at_3900(**keywords):
    """The monitor's first run is due to end at 3,600 s."""
    platform = unplayed_story(within="3900s", remind_every=None, **keywords)
    platform.plan = replace(platform.plan, options=replace(platform.plan.options, poke_interval=timedelta(seconds=10)))
    platform.longest = 6500
    return platform


def with_no_slot(monkeypatch, since, until):
    schedule = MonitorPlatform._schedule

    def schedule_when_a_slot_is_free(self, reason):
        if since < self.now < until:
            self._set_state("scheduled")
            return self._unless_changed(until - self.now, lambda: schedule(self, reason))
        return schedule(self, reason)

    monkeypatch.setattr(MonitorPlatform, "_schedule", schedule_when_a_slot_is_free)


def times_of_messages(platform):
    return [(call.alert.event, round(call.at, -2)) for call in platform.calls]


def test_a_monitor_does_not_end_its_run_while_no_scheduler_is_alive(monkeypatch):
    answer = SimulatedAirflow.answer
    monkeypatch.setattr(
        SimulatedAirflow, "answer", lambda self, query: query != IsSchedulerAlive() and answer(self, query)
    )
    monkeypatch.setattr(Monitor, "longest_deferral", lambda *_: timedelta(days=1))  # Only a scheduler times it out.
    platform = stale_at_3900().play()
    assert (platform.run.run_id, times_of_messages(platform)) == ("r1", [("miss", 3900), ("recovery", 5000)])


@pytest.mark.parametrize("ends_on_worker", [False, True])
@pytest.mark.parametrize("until", [3700, 4500, 5500])
def test_a_monitor_goes_on_watching_until_its_next_run_has_a_worker(monkeypatch, until, ends_on_worker):
    with_no_slot(monkeypatch, 3500, until)
    platform = stale_at_3900()
    platform.plan = replace(platform.plan, options=replace(platform.plan.options, ends_on_worker=ends_on_worker))
    assert times_of_messages(platform.play()) == [("miss", 3900), ("recovery", 5000)]
    assert platform.run.run_id != "r1"
    assert not any(process.alive for process in platform.standbys)


def test_a_plain_callback_gets_from_the_next_run_what_was_found_between_the_two(monkeypatch):
    with_no_slot(monkeypatch, 3500, 4500)
    platform = stale_at_3900(callback=team).play()
    assert times_of_messages(platform) == [("miss", 4500), ("recovery", 5000)]
    assert platform.calls[0].alert.noticed_at < at(3910)


@pytest.mark.parametrize("paused_at", [3000, 3700])
def test_a_paused_monitor_stops_once_its_run_has_ended(monkeypatch, paused_at):
    with_no_slot(monkeypatch, 3500, 9000)
    platform = stale_at_3900()
    own_dag = SimulatedDag(DagInfo("sales"), graph("sla"))
    own_dag.stoppages.append(Stoppage(CauseKind.PAUSED, at(paused_at), None))
    platform.scenario.airflow.dags["sales"] = own_dag
    assert (platform.play().calls, any(process.alive for process in platform.standbys)) == ([], False)


@pytest.mark.parametrize("run_length", [60, 62, 70])
@pytest.mark.parametrize("down_until", [4500, 6000, 7600])
def test_a_channel_that_was_dead_for_too_long_never_gets_a_recovery_alone(monkeypatch, run_length, down_until):
    monkeypatch.setattr("sla_triggers.loop.deliveries.LONGEST_RETRY_PERIOD", timedelta(minutes=30))
    monkeypatch.setattr("sla_triggers.monitor.monitor.RUN_LENGTH", timedelta(minutes=run_length))
    events = events_sent(unplayed_story(down_until=down_until, remind_every=None).play())
    assert events == [("miss", "stale"), ("recovery", "stale")] or (down_until > 5000 and events == [])


def broken_timetable(_):
    yield from ()
    raise RuntimeError


@pytest.mark.parametrize("edit", [[], [{"name": "dags", "within": "9h", "dag": "other"} | BOTH]])
@pytest.mark.parametrize("problem", ["cannot be worked out", "task instances"])
def test_the_warning_about_a_dag_closes_when_its_sla_no_longer_covers_it(monkeypatch, problem, edit):
    platform = unplayed_story()
    scenario, sla = platform.scenario, {"name": "dags", "within": "100s", "dag": "odd*"} | BOTH
    scenario.airflow.dags = {"other": SimulatedDag(DagInfo("other"), graph("work"))}
    for number in range(5):
        dag = scenario._dag(f"odd{number}")
        if problem == "task instances":
            monkeypatch.setattr("sla_triggers.spec.limits.MAX_INSTANCES", 0)
            scenario._add_run(dag, "manual", 1000, 1000, 9000)
        else:
            dag.ticks_after = broken_timetable
            sla["since"] = "scheduled_start"
    platform.plan, scenario.edit = scenario._plan([sla, OTHER]), "removed"
    scenario.edited_plan = scenario._plan([*edit, OTHER])
    warning, recovery = (call.alert for call in platform.play().calls)
    assert (problem in warning.summary, "It has 2 more problems." in warning.summary) == (True, True)
    assert (recovery.event, recovery.incident_id) == ("recovery", warning.incident_id)
