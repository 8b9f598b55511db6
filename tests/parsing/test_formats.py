"""What a release stored must open in every later one. Add a fixture for each new format; never edit an old one."""

import gc
import json
import pkgutil
import weakref
from datetime import timedelta

import pytest

from sla_triggers import operators
from sla_triggers.core.judge import judge
from sla_triggers.core.plan import FormatError, Plan
from sla_triggers.core.record import Record
from sla_triggers.core.snapshot import Instance, Snapshot
from sla_triggers.reporting.rows import Source, rows_of
from tests.core.helpers import at
from tests.harness.deployment import ROOT
from tests.parsing.helpers import new_dag, watcher

RECORD, IN_FLIGHT = (
    json.loads((ROOT / "tests" / "fixtures" / f"{name}-1.json").read_text()) for name in ("record", "in-flight")
)


def test_a_format_1_record_opens_whole():
    record = Record.from_json(RECORD)
    assert record.to_json() == RECORD
    assert [(owed.alert.event, owed.delivery.callback) for owed in record.deliverable()] == [("miss", "print")]
    rows = rows_of(RECORD, Source("sales", "r1", "sla", "deferred"))
    assert [(row.outcome, row.lateness) for row in rows] == [
        ("missed", None),
        ("pending", None),
        ("pending", None),
        ("met", -3598),
    ]


def test_watchers_share_a_plan_for_as_long_as_one_holds_it():
    packed = IN_FLIGHT["triggers"][0]["kwargs"]["plan"]
    plan = Plan.unpack(packed)
    assert Plan.unpack(packed) is plan
    remembered = weakref.ref(plan)
    del plan
    gc.collect()
    assert remembered() is None


def test_a_format_1_watcher_carries_on_with_the_same_ids():
    plan, record = Plan.unpack(IN_FLIGHT["triggers"][0]["kwargs"]["plan"]), Record.from_json(RECORD)
    assert (plan.options.poke_interval, plan.outside.crons) == (timedelta(seconds=5), ["0 2 * * *"])
    assert plan.rules[0].recipients["miss"][1].kwargs == {"team": "{{ dag_id }}"}
    done = {task_id: [Instance(task_id, state="success")] for task_id in ("extract", "report", "optional")}
    done["load"] = [Instance("load", 0, "success"), Instance("load", 1, "success", at(3), at(34))]
    alerts = judge(plan, record.run, record.progress, Snapshot(at(34), at(34), done, "running")).alerts
    assert [(alert.name, alert.event) for alert in alerts] == [
        ("each", "miss"),
        ("whole", "recovery"),
        ("each", "recovery"),
    ]
    assert alerts[1].incident_id == RECORD["slas"][0]["alerts"][0]["incident_id"]


@pytest.mark.parametrize("stored", IN_FLIGHT["triggers"])
def test_a_format_1_trigger_inflates(stored):
    classpath, kwargs = pkgutil.resolve_name(stored["classpath"])(**stored["kwargs"]).serialize()
    assert (classpath, stored["kwargs"].items() <= kwargs.items()) == (stored["classpath"], True)


@pytest.mark.parametrize("stored", IN_FLIGHT["resumes"])
def test_a_format_1_event_resumes_the_watcher(stored, monkeypatch):
    arrivals = []
    monkeypatch.setattr(operators, "visit", lambda _watcher, _context, arrival, *_: arrivals.append(arrival.name))
    with new_dag():
        watcher(sla="1h").resume_execution(stored["next_method"], stored["next_kwargs"], {})
    assert arrivals == [stored["arrival"]]


def test_a_newer_format_is_refused_with_the_fix():
    with pytest.raises(FormatError, match=r"format 2, from a newer sla_triggers\. Upgrade"):
        Record.from_json(RECORD | {"format": 2})
