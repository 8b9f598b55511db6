"""A monitor whose state is damaged, whose channel is dead or whose worker is held up, on the simulated platform."""

from datetime import timedelta

import pytest

from sla_triggers.adapters.monitor_store import monitor_key
from sla_triggers.facts.metadata import DagInfo
from sla_triggers.loop.requests import StartReason
from sla_triggers.simulation.airflow import SimulatedDag
from tests.judge.helpers import graph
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
    for at in (1700, 2400):
        damage(platform, at, 200, with_xcoms=True)
    alerts = [call.alert for call in platform.play().calls if call.alert.reminder or call.alert.reason == "unverified"]
    assert [alert.reminder for alert in alerts].count(1) == 3
    assert len({alert.alert_id for alert in alerts}) == len(alerts)


def test_a_monitor_that_waits_for_a_worker_sends_only_its_latest_reminder(monkeypatch):
    platform, schedule = unplayed_story(callback=team, remind_every="120s"), MonitorPlatform._schedule

    def schedule_unless_paused(self, reason):
        if 1100 < self.now < 1580:
            self._set_state("scheduled")
            return self._unless_changed(1580 - self.now, lambda: schedule(self, reason))
        return schedule(self, reason)

    monkeypatch.setattr(MonitorPlatform, "_schedule", schedule_unless_paused)
    assert [call.alert.reminder for call in platform.play().calls if call.at < 1595] == [0, 4]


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
