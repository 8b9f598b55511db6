"""Skips, durations, loops and days off; and what is decided after the watcher has gone."""

import json
from datetime import timedelta

import pytest

from sla_triggers import Sla, TimeOfDay
from sla_triggers.facts.snapshot import Instance, Snapshot, Times
from sla_triggers.judge.afterwards import decide_afterwards
from sla_triggers.judge.runs import tasks_to_read
from sla_triggers.record.handover import backlog_left_by
from sla_triggers.record.repairs import recovery_of
from sla_triggers.record.stored_variables import dump_backlog, load_backlog
from sla_triggers.spec.plan import WatchedDag
from tests.judge.helpers import Watch, a_run, at, deadline_of, graph

DAY = 86400
MISS, RECOVERY, UNVERIFIED = (
    ("miss", "late"),
    ("recovery", "late"),
    [("warning", "unverified"), ("recovery", "unverified")],
)


def lasted(seconds, *, single_try=True):
    return {"state": "success", "duration": timedelta(seconds=seconds), "start_is_first": single_try}


@pytest.mark.parametrize("since", ["run_start", "task_start"])
@pytest.mark.parametrize(
    ("if_skipped", "alerts", "outcome"),
    [(None, [], "met"), (" Miss", [("miss", "skipped")], "missed"), ("ignore", [], "void")],
)
def test_if_skipped(since, if_skipped, alerts, outcome):
    watch = Watch(Sla("10s", watch="a", since=since, if_skipped=if_skipped))
    assert (watch.look(5, a="skipped"), watch.outcome, watch.record.closed) == (alerts, outcome, True)


def test_work_that_is_only_partly_skipped_is_met():
    watch = Watch(Sla("10s", if_skipped="miss"), graph("a b"))
    assert (watch.look(5, a="success", b="skipped"), watch.outcome) == ([], "met")


def test_a_skip_is_no_recovery_where_it_would_be_a_miss():
    watch = Watch(Sla("10s", if_skipped="miss"))
    assert (watch.look(10, a="running"), watch.look(20, a="skipped"), watch.record.closed) == ([MISS], [], True)


def test_where_exact_times_can_be_had_there_is_no_grace():
    watch = Watch("10s")
    assert (watch.look(10.1, a="success", times=Times.EXACT), watch.verdict.needs_times_of) == ([], {"a"})
    assert watch.look(12, a=("success", 1, 10.05)) == [MISS, RECOVERY]


@pytest.mark.parametrize(("duration", "alerts"), [(41, [MISS, RECOVERY]), (39, UNVERIFIED)])
def test_a_duration_that_cannot_have_fitted_after_the_last_look_is_a_miss(duration, alerts):
    watch = Watch("100s")
    watch.look(60, a=None), watch.look(65, a="running")
    watch.restart()
    assert watch.look(500, a=lasted(duration)) == alerts


@pytest.mark.parametrize(
    ("instance", "alerts"),
    [(lasted(11), [MISS, RECOVERY]), (lasted(9), []), (lasted(9, single_try=False), UNVERIFIED)],
)
def test_a_duration_settles_a_task_limit_unless_there_may_have_been_other_tries(instance, alerts):
    assert Watch(Sla("10s", watch="a", since="task_start")).look(500, a=instance) == alerts


def test_unverified_is_an_alert_of_its_own_beside_the_warning():
    watch = Watch(Sla("10s", warn_before="5s"))
    watch.look(5, a="running"), watch.look(60, a="success")
    first, second, _ = watch.alerts
    assert (first.alert_id != second.alert_id, first.incident_id == second.incident_id) == (True, True)


def test_a_watcher_inside_the_run_ignores_the_run_state_of_a_shared_read():
    watch = Watch("10s")
    assert (watch.look(5, a="running", run_state="failed"), watch.outcome) == ([], "pending")


@pytest.mark.parametrize("since", ["run_start", "task_start"])
def test_a_looped_task_is_finished_when_its_loop_is(since):
    watch = Watch(Sla("10s", watch="a", since=since), graph("a gate", loop_gates={"a": "gate"}))
    assert tasks_to_read(watch.plan, watch.record.deadlines.values()) == {"a", "gate"}
    watch.look(0, a="running", gate=None), watch.look(3, a="success", gate="running"), watch.look(6, a=None, gate=None)
    watch.restart()
    assert watch.look(10, a="success", gate="queued") == [MISS]
    assert watch.look(20, a="success", gate="success") == [RECOVERY]


@pytest.mark.parametrize("outside", [None, WatchedDag("sales", [], "UTC")])
@pytest.mark.parametrize(
    ("day", "next_day", "outcome"),
    [(4, 5, "missed"), (5, 6, "void"), (6, 7, "void"), (7, 8, "missed"), (5, 12, "missed")],
)
def test_only_the_last_run_before_a_business_days_deadline_is_judged(outside, day, next_day, outcome):
    run = a_run(day * DAY, scheduled_start=at(day * DAY), next_start=at(next_day * DAY))
    watch = Watch(Sla(deadline=TimeOfDay("09:00", business_days="mon-fri")), run=run, outside=outside)
    watch.look(day * DAY + 60, a="failed", run_state="failed")
    assert watch.outcome == outcome


def snapshot(seconds, run_state="success", **states):
    tasks = {name: [Instance(name, -1, state, at(0), at(end), True)] for name, (state, end) in states.items()}
    return Snapshot(at(seconds), at(seconds), tasks, run_state)


@pytest.mark.parametrize("since", ["run_start", "task_start"])
@pytest.mark.parametrize(
    ("seen", "outcome"),
    [
        (snapshot(900, a=("success", 10)), "met"),
        (snapshot(900, a=("success", 11)), "missed"),
        (snapshot(900, "failed", a=("skipped", 5)), "unknown"),
        (snapshot(900, "missing"), "unknown"),
    ],
)
def test_a_report_settles_what_was_unknown(since, seen, outcome):
    watch = Watch(Sla("10s", watch="a", since=since, name="x"))
    watch.look(500, a="success")
    watch.restart()
    assert decide_afterwards(deadline_of(watch.record, "x"), watch.record.run, seen).worst.outcome == outcome


@pytest.mark.parametrize(
    ("seen", "recovers"),
    [
        (snapshot(DAY * 3, a=("success", DAY)), True),
        (snapshot(DAY, "failed", a=("failed", 5)), False),
        (snapshot(DAY, "running", a=("running", None)), False),
        (snapshot(DAY, "failed", a=("skipped", 50)), False),
        (snapshot(DAY, "missing"), False),
    ],
)
def test_a_repaired_run_recovers_under_the_misss_incident(seen, recovers):
    watch = Watch(Sla("10s", on_sla_recovery_callback=print))
    watch.look(5, a="failed")
    (incident,) = load_backlog(
        json.loads(json.dumps(dump_backlog(backlog_left_by(watch.plan, watch.record))))
    ).incidents
    recovery = recovery_of(incident, seen)
    assert bool(recovery) == recovers
    if recovery:
        assert (recovery.event, recovery.incident_id) == ("recovery", watch.alerts[0].incident_id)
        assert recovery.summary.startswith("sales: a has now succeeded.")
