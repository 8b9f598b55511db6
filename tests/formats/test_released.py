"""What a release stored must open in every later one. Add a fixture for each new format; never edit an old one."""

import base64
import gc
import json
import pkgutil
import weakref
import zlib
from datetime import timedelta

import pytest

from sla_triggers.formats.backlog import dump_backlog, load_backlog
from sla_triggers.formats.fields import FORMAT, FormatError, unpack
from sla_triggers.formats.history import dump_history, load_history
from sla_triggers.formats.monitor import dump_carried
from sla_triggers.formats.plan import join_plan, pack_plan, split_plan, unpack_plan
from sla_triggers.formats.record import dump_record, load_record
from sla_triggers.formats.silences import dump_silences, load_silences
from sla_triggers.judge.verdict import judge
from sla_triggers.model.snapshot import Instance, Snapshot
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.rows import Source, rows_of
from tests.declare.helpers import new_dag, watcher
from tests.harness.deployment import ROOT
from tests.judge.helpers import at

RECORD, IN_FLIGHT = (
    json.loads((ROOT / "tests" / "fixtures" / f"{name}-1.json").read_text()) for name in ("record", "in-flight")
)


def holds(new, old):
    """Whether all of the old is in the new, which has today's format number and may have more keys."""
    if isinstance(old, dict):
        old = old | ({"format": FORMAT} if "format" in old else {})
        if "plan" in old:
            new, old = (one | {"plan": unpack(one["plan"])} for one in (new, old))
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_a_format_1_record_opens_whole():
    record = load_record(RECORD)
    assert holds(dump_record(record), RECORD | {"format": FORMAT})
    assert [(one.alert.event, one.callback) for one in record.deliverable()] == [("miss", "print")]
    rows = rows_of(json.dumps(RECORD), Source("sales", "r1", "sla", "deferred"))
    assert [(row.outcome, row.lateness) for row in rows] == [
        ("missed", None),
        ("pending", None),
        ("pending", None),
        ("met", -3598),
    ]


def test_watchers_share_a_plan_for_as_long_as_one_holds_it():
    packed = IN_FLIGHT["triggers"][0]["kwargs"]["plan"]
    plan = unpack_plan(packed)
    assert unpack_plan(packed) is plan
    remembered = weakref.ref(plan)
    del plan
    gc.collect()
    assert remembered() is None


def test_a_format_1_watcher_carries_on_with_the_same_ids():
    plan, record = unpack_plan(IN_FLIGHT["triggers"][0]["kwargs"]["plan"]), load_record(RECORD)
    assert (plan.options.poke_interval, plan.companion_of.crons) == (timedelta(seconds=5), ["0 2 * * *"])
    assert plan.rules[0].recipients["miss"][1].kwargs == {"team": "{{ dag_id }}"}
    done = {task_id: [Instance(task_id, state="success")] for task_id in ("extract", "report", "optional")}
    done["load"] = [Instance("load", 0, "success"), Instance("load", 1, "success", at(3), at(34))]
    alerts = judge(plan, record.run, record.progress, Snapshot(at(34), at(34), done, "running")).alerts
    assert [(alert.name, alert.event) for alert in alerts] == [
        ("started", "warning"),
        ("each", "miss"),
        ("whole", "recovery"),
        ("started", "recovery"),
        ("each", "recovery"),
    ]
    assert alerts[2].incident_id == RECORD["slas"][0]["alerts"][0]["incident_id"]


@pytest.mark.parametrize("stored", IN_FLIGHT["triggers"])
def test_a_format_1_trigger_inflates(stored):
    classpath, kwargs = pkgutil.resolve_name(stored["classpath"])(**stored["kwargs"]).serialize()
    assert (classpath, stored["kwargs"].items() <= kwargs.items()) == (stored["classpath"], True)


@pytest.mark.parametrize("stored", IN_FLIGHT["resumes"])
def test_a_format_1_event_resumes_the_watcher(stored, monkeypatch):
    reasons = []
    monkeypatch.setattr(SlaWatchOperator, "_watch", lambda _watcher, _context, reason, *_: reasons.append(reason.name))
    with new_dag():
        watcher(sla="1h").resume_execution(stored["next_method"], stored["next_kwargs"], {})
    meant = {"EVENT": "HANDED_OFF", "TRIGGER_FAILED": "TRIGGER_FAILED", "NAP_OVER": "TRIGGER_FAILED_EARLIER"}
    assert reasons == [meant[stored["arrival"]]]


def test_a_newer_format_is_refused_with_the_fix():
    with pytest.raises(FormatError, match=rf"format {FORMAT + 1}, from a newer sla_triggers\. Upgrade"):
        load_record(RECORD | {"format": FORMAT + 1})


def test_a_format_1_plan_loses_nothing():
    packed = IN_FLIGHT["triggers"][0]["kwargs"]["plan"]
    old, new = (json.loads(zlib.decompress(base64.b64decode(one))) for one in (packed, pack_plan(unpack_plan(packed))))
    assert holds(new, old | {"format": FORMAT})


def test_format_2_loses_nothing_but_the_arguments_that_it_leaked():
    stored = json.loads((ROOT / "tests" / "fixtures" / "all-2.json").read_text())
    written = dump_record(load_record(stored["record"]))
    ((new, old),) = zip(
        *([one["incident"] for one in both["repaired"]] for both in (written, stored["record"])), strict=True
    )
    assert unpack_plan(new.pop("plan")) == unpack_plan(old.pop("plan")).without_arguments()
    assert holds(written, stored["record"])
    assert holds(dump_backlog(load_backlog(stored["incidents"])), stored["incidents"])
    assert holds(unpack(pack_plan(unpack_plan(stored["plan"]))), unpack(stored["plan"]))


def test_a_large_plan_leaves_its_callbacks_arguments_out_of_its_xcom():
    packed = pack_plan(unpack_plan(IN_FLIGHT["triggers"][0]["kwargs"]["plan"]))
    in_xcom, in_trigger = split_plan(packed)
    assert ("team" in str(unpack(packed)), "team" in str(unpack(in_xcom))) == (True, False)
    assert unpack(join_plan(in_xcom, in_trigger)) == unpack(packed)
    assert join_plan(packed, "xcom") == packed


def test_a_plan_from_before_an_event_existed_has_no_callbacks_for_it():
    stored = json.loads(zlib.decompress(base64.b64decode(IN_FLIGHT["triggers"][0]["kwargs"]["plan"])))
    del stored["rules"][0]["recipients"]["miss"]
    plan = unpack_plan(base64.b64encode(zlib.compress(json.dumps(stored).encode())).decode())
    assert plan.rule_for(load_record(RECORD).alerts[0], "print", 0) is None


def test_what_format_2_has_for_monitors_history_and_silences_loses_nothing():
    stored = json.loads((ROOT / "tests" / "fixtures" / "more-2.json").read_text())
    monitor = load_record(stored["monitor"])
    assert holds(dump_carried(monitor.monitor), stored["monitor"]["monitor"].pop("carried"))
    assert holds([dump_record(monitor), dump_record(load_record(stored["held"]))], [stored["monitor"], stored["held"]])
    assert all(holds(unpack(pack_plan(unpack_plan(plan))), unpack(plan)) for plan in stored["plans"])
    assert holds(unpack(dump_history(load_history(stored["history"]))), unpack(stored["history"]))
    assert holds(json.loads(dump_silences(load_silences(stored["silences"]))), json.loads(stored["silences"]))
    rows = rows_of(json.dumps(stored["monitor"]), Source("sales", "r1", "sla_monitor", "deferred"))
    assert {row.outcome for row in rows} == {"met", "missed", "pending"}
