"""A monitor's incident through an edit and through its channel's outage, on the simulated platform."""

from datetime import timedelta
from unittest import mock

import pytest

from sla_triggers import Sla, TriggererCallback
from sla_triggers.incidents.silence import Silence
from sla_triggers.record.report import REPORT_KEY
from sla_triggers.record.stored_record import load_record
from tests.declare.helpers import new_dag, play, steps
from tests.simulation.monitor import MonitorPlatform
from tests.simulation.monitor_scenario import MonitorScenario
from tests.simulation.scenario import PAGER

OTHER = {"name": "other", "within": "9h", "watch": "asset:stock"}


def story(**keywords):
    return unplayed_story(**keywords).play()


def unplayed_story(*, edit=None, down_until=0, callback=PAGER, **options):
    """The asset is stale from 1,000 s to 5,000 s. An edit is in force from the monitor's second run, at 3,600 s."""
    scenario = MonitorScenario(0)
    scenario.airflow.assets.clear(), scenario.airflow.events.clear()
    scenario._asset("orders", [0, *range(5000, 9000, 500)]), scenario._asset("stock", [0])
    scenario.faults, scenario.faults_end, scenario.lasting = {"channel_down"}, down_until, None
    scenario.outages, scenario.silence = dict.fromkeys(("pager", "team", "typo"), 0), None
    sla = {"name": "fresh", "within": "1000s", "watch": "asset:orders", "remind_every": "500s"} | options
    sla |= {"on_sla_miss_callback": callback, "on_sla_recovery_callback": callback}
    scenario.plan, scenario.edit, scenario.edited_at = scenario._plan([sla, OTHER]), edit is not None, 2000
    scenario.edited_plan = scenario._plan([sla | edit, OTHER] if edit else [OTHER])
    return MonitorPlatform(scenario)


def after_the_edit(platform):
    return [(call.alert.name, call.alert.event) for call in platform.calls if call.at > platform.edit_seen_at]


def test_a_removed_sla_gets_a_recovery_that_says_so_and_no_more_reminders():
    platform = story(edit={})
    assert after_the_edit(platform) == [("fresh", "recovery")]
    assert 'SLA "fresh" has been removed' in platform.calls[-1].alert.summary


def test_a_loosened_sla_is_not_reminded_of_within_its_new_limit():
    assert after_the_edit(story(edit={"within": "6000s"})) == [("fresh", "recovery")]


def test_a_renamed_sla_keeps_its_incident_and_counts_once():
    platform = story(edit={"name": "renamed"})
    first, *later = (call.alert for call in platform.calls)
    assert {alert.incident_id for alert in later} == {first.incident_id}
    assert [(alert.name, alert.event) for alert in later if not alert.reminder] == [("renamed", "recovery")]
    reports = [platform.storage.get_xcom(*key) for key in platform.storage.xcoms if key[1] == REPORT_KEY]
    assert [result.outcome for report in reports for result in load_record(report).monitor.results].count("missed") == 1


@pytest.mark.parametrize(
    "fault",
    [
        {"down_until": 6000},
        {
            "down_until": 3700,
            "callback": TriggererCallback("alerts.typo"),
            "edit": {"on_sla_miss_callback": PAGER, "on_sla_recovery_callback": PAGER},
        },
    ],
)
def test_a_miss_that_cannot_be_delivered_in_one_run_still_comes_before_its_recovery(fault):
    platform = story(**fault)
    alerts = [call.alert for call in platform.calls if not call.alert.reminder]
    assert [alert.event for alert in alerts] == ["miss", "recovery"]
    assert len({alert.incident_id for alert in alerts}) == 1
    reports = [platform.storage.get_xcom(*key) for key in platform.storage.xcoms if key[1] == REPORT_KEY]
    assert [failed for report in reports for failed in load_record(report).outbox.with_status("failed")] == []


def test_an_acknowledgement_stops_reminders_and_repeats_and_lets_the_recovery_and_the_next_outage_through():
    with new_dag("often", schedule="*/10 * * * *") as dag:
        steps("work")
    sla = Sla("5m", dag=dag, since="scheduled_start", remind_every="50m")
    timeline = {dag: [(0, "3h", "paused"), ("180m", "181m"), ("182m", None, "paused")]}
    alerts = play(sla, timeline, repeat_after="30m", until="200m")
    assert all(any(getattr(alert, kind) for alert in alerts) for kind in ("repeat", "reminder"))

    acknowledgement = Silence(
        "1", "often", None, alerts[0].noticed_at + timedelta(days=30), "", False, (alerts[0].incident_id,)
    )
    with mock.patch("sla_triggers.testing.parse_silence", lambda *_: (alerts[0].noticed_at, acknowledgement)):
        first, recovery, later = play(sla, timeline, repeat_after="30m", until="200m", silences=[None])
    assert [alert.event for alert in (first, recovery, later)] == ["miss", "recovery", "miss"]
    assert first.incident_id == recovery.incident_id != later.incident_id
