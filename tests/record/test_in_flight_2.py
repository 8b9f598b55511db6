"""
All that release c8ed8e4 had stored on a real Airflow 3.3 at one moment: its XComs, Variables and triggers.

Two watchers and a monitor were deferred. There was an open incident, an undelivered alert, a silence and a history.
"""

import json
import pkgutil

import pytest

from sla_triggers.adapters.monitor_store import store_for
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.record.report import REPORT_KEY
from sla_triggers.record.stored_plan import pack_plan, unpack_plan
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.record.stored_variables import (
    dump_backlog,
    dump_history,
    dump_silences,
    load_backlog,
    load_history,
    load_silences,
)
from sla_triggers.text.durations import LONGEST_DURATION
from tests.harness.deployment import ROOT
from tests.record.test_released import lost
from tests.simulation.platform import Storage

STORED = json.loads((ROOT / "tests" / "fixtures" / "in-flight-2.json").read_text())
TRIGGERS = {trigger["dag_id"]: trigger for trigger in STORED["triggers"]}


def key_of(row):
    return WatcherKey(row["dag_id"], row["run_id"], row["task_id"])


def storage():
    filled = Storage()
    filled.variables = dict(STORED["variables"])
    for xcom in STORED["xcoms"]:
        filled.set_xcom(key_of(xcom), xcom["key"], xcom["value"])
    return filled


def variables(kind):
    return [text for key, text in STORED["variables"].items() if key.startswith(f"sla_triggers.{kind}")]


@pytest.mark.parametrize("dag_id", TRIGGERS)
def test_a_trigger_inflates_and_finds_its_whole_record(dag_id):
    stored, kept = TRIGGERS[dag_id], storage()
    trigger = pkgutil.resolve_name(stored["classpath"])(**stored["kwargs"])
    assert trigger.serialize() == (stored["classpath"], stored["kwargs"])
    plan = unpack_plan(trigger.plan)
    # Format 2 wrote ten years for a limit that is yet to be learned, and format 3 writes none.
    assert lost(pack_plan(plan), trigger.plan) <= {LONGEST_DURATION.total_seconds()}
    record = store_for(plan, kept, key_of(stored), kept, on_worker=False).load()
    assert not lost(StoredRecord.of(record).report, kept.get_xcom(key_of(stored), REPORT_KEY))


def test_the_variables_open_whole():
    (incidents,), (silences,), histories = variables("open_incidents"), variables("silences"), variables("history")
    assert not lost(json.loads(dump_backlog(load_backlog(incidents))), json.loads(incidents))
    assert not lost(json.loads(dump_silences(load_silences(silences))), json.loads(silences))
    assert [len(load_history(text)) for text in histories] == [1, 1]
    assert not lost([dump_history(load_history(text)) for text in histories], histories)
