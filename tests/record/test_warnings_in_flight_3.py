"""A watcher and a monitor of release b72276f, as they were stored just after each had sent a warning."""

import json

import pytest

from sla_triggers.record.report import REPORT_KEY
from tests.harness.deployment import ROOT
from tests.judge.helpers import at
from tests.loop.test_loop import sla_calling, story
from tests.monitor.test_incidents import unplayed_story
from tests.simulation.scenario import PAGER

STORED = json.loads((ROOT / "tests" / "fixtures" / "warnings-3.json").read_text())


def heard(platform):
    return [(call.alert.event, call.alert.incident_id) for call in platform.play().calls]


@pytest.mark.parametrize(("end", "events"), [(50, ["recovery"]), (90, ["miss", "recovery"])])
def test_a_watchers_warning_keeps_its_incident_id_and_is_closed(end, events):
    platform = story(sla_calling(PAGER, "60s", warn_before="30s", on_sla_warning_callback=PAGER), (1, end, "success"))
    platform.storage.set_xcom(platform.key, REPORT_KEY, STORED["watcher"]["record"])
    platform.now = 40
    assert heard(platform) == [(event, STORED["watcher"]["incident_id"]) for event in events]


@pytest.mark.parametrize(("update", "events"), [(5000, ["recovery"]), (5500, ["miss", "recovery"])])
def test_a_monitors_warning_keeps_its_incident_id_and_is_closed(update, events):
    platform = unplayed_story(within="5200s", warn_before="1000s", on_sla_warning_callback=PAGER)
    airflow = platform.scenario.airflow
    airflow.events[:] = [event for event in airflow.events if not at(0) < event.at < at(update)]
    platform.storage.variables, platform.now = dict(STORED["monitor"]["variables"]), 4700
    assert heard(platform) == [(event, STORED["monitor"]["incident_id"]) for event in events]
