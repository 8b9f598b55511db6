"""Deadlines per run, runs that are not judged, ids, timeouts and the record."""

from dataclasses import replace
from datetime import timedelta

import pytest

from sla_triggers import Sla, TriggererCallback
from sla_triggers.judge.runs import sla_tasks_and_ancestors, tasks_to_read
from sla_triggers.record.stored_record import dump_record
from sla_triggers.spec.choices import DeliveryStatus
from sla_triggers.watcher.timeouts import deferral_timeout
from tests.judge.helpers import T0, Watch, a_run, at, graph

DAY = 86400
SCHEDULED = Sla("1h", since="scheduled_start")


def test_a_backfill_of_100_runs_is_quiet():  # 21072
    for day in range(100):
        watch = Watch([SCHEDULED, "1s"], run=a_run(run_type="backfill", scheduled_start=at(-day * DAY)))
        assert (watch.record.closed, watch.look(5000, a="running"), watch.outcome) == (True, [], "void")


@pytest.mark.parametrize(
    ("run", "options", "outcome"),
    [
        (a_run(3600 + DAY - 1), {}, "pending"),
        (a_run(3600 + DAY), {}, "void"),
        (a_run(3600 + DAY), {"stale_after": None}, "pending"),
        (a_run(3599, cleared=True), {}, "pending"),
        (a_run(3601, cleared=True), {}, "void"),
        (a_run(400 * DAY), {"runs_once": True}, "pending"),
        (a_run(), {"enabled": False}, "void"),
    ],
)
def test_which_runs_are_judged(run, options, outcome):
    assert Watch(SCHEDULED, run=run, **options).outcome == outcome


@pytest.mark.parametrize(
    ("run_type", "outcome", "hours"),
    [("manual", "void", -1), ("asset_triggered", "pending", -1), ("scheduled", "pending", 23)],
)
def test_a_run_that_starts_just_after_a_time_of_day(run_type, outcome, hours):
    watch = Watch(Sla(deadline="01:00"), run=a_run(run_type=run_type))
    assert (watch.outcome, watch.sla["deadline"]) == (outcome, at(hours * 3600).isoformat())


@pytest.mark.parametrize("value", [None, T0.replace(tzinfo=None), "soon", 5])
def test_a_deadline_that_cannot_be_worked_out_is_an_error_of_that_sla_alone(value):
    watch = Watch([Sla(deadline=lambda context: value), "10s"])
    assert (watch.outcome, watch.look(10, a="running")) == ("unknown", [("warning", "unverified"), ("miss", "late")])
    assert watch.record.final_state(watch.plan.options)[0] == "skipped"
    assert "deadline=" in watch.record.errors[0]


@pytest.mark.parametrize(
    ("state", "closing"), [("success", ("recovery", "unverified")), ("failed", ("miss", "failed"))]
)
def test_an_sla_with_no_deadline_warns_the_miss_callback_once_and_follows_the_work_to_its_end(state, closing):
    watch = Watch(Sla(deadline=lambda context: "soon", on_sla_miss_callback=print))
    assert (watch.look(1, a="running"), watch.restart(), watch.look(9, a="running")) == (
        [("warning", "unverified")],
        None,
        [],
    )
    assert "is not watched, because its deadline could not be worked out: deadline='soon'" in watch.alerts[0].summary
    assert [delivery.callback for delivery in watch.record.outbox.deliveries] == ["print"]
    assert (watch.look(20, a=state), watch.record.closed) == ([closing], True)
    assert len({alert.incident_id for alert in watch.alerts}) == 1


@pytest.mark.parametrize(("given", "told"), [([], []), (repr, ["repr"])])
def test_a_warning_callback_or_an_empty_list_keeps_unverified_from_the_miss_callback(given, told):
    watch = Watch(Sla("10s", on_sla_miss_callback=print, on_sla_warning_callback=given))
    watch.restart(), watch.look(60, a="success")
    assert [delivery.callback for delivery in watch.record.outbox.deliveries] == told


def alert_id(sla="10s", **run):
    watch = Watch(Sla(sla, name="n"), run=a_run(**run))
    watch.look(500, a="running")
    return watch.alerts[0].alert_id


def test_the_alert_id_follows_the_runs_start_and_not_the_deadline():
    assert alert_id() == alert_id("20s")
    assert (
        len({alert_id(), alert_id(start=1), alert_id(run_id="r2"), alert_id(dag_id="x"), alert_id(watcher_id="x")}) == 5
    )


def test_a_cleared_run_is_judged_afresh_and_its_miss_still_counts():
    first = Watch("10s")
    first.look(10, a="running")
    assert Watch("10s", stored=first.record).outcome == "missed"
    again = Watch("10s", run=a_run(start=100), stored=first.record)
    assert (again.look(105, a="success"), again.restart(), again.record.run.cleared) == ([], None, True)
    assert (again.outcome, again.sla["deadline"], again.record.missed) == ("missed", first.sla["deadline"], True)
    assert again.record.final_state(replace(again.plan.options, fail_on_miss=True))[0] == "success"


def test_an_sla_edited_during_the_run_is_replaced():
    edited = Watch("20s", stored=Watch("10s").record)
    assert [(sla["name"], sla["outcome"]) for sla in dump_record(edited.record)["slas"]] == [
        ("run within 10s", "void"),
        ("run within 20s", "pending"),
    ]


def test_a_recovery_waits_for_its_miss_to_be_delivered():
    watch = Watch(Sla("10s", on_sla_miss_callback=print, on_sla_recovery_callback=print))
    watch.look(50, a=("success", 0, 40))
    (miss,) = watch.record.outbox.deliverable
    miss.status = DeliveryStatus.DELIVERED
    watch.record.outbox.clear_cache()
    assert [miss.alert.event, *(delivery.alert.event for delivery in watch.record.outbox.deliverable)] == [
        "miss",
        "recovery",
    ]


def test_clearing_a_finished_watcher_retries_what_was_never_delivered():
    watch = Watch(Sla("10s", on_sla_miss_callback=print))
    watch.look(5, a="failed")
    watch.record.outbox.deliverable[0].status = DeliveryStatus.FAILED
    watch.record.outbox.clear_cache()
    watch.restart()
    assert watch.record.outbox.deliverable == []
    watch.record.ended = True
    watch.restart()
    assert len(watch.record.outbox.deliverable) == 1


@pytest.mark.parametrize(("callback", "seconds"), [(print, 100), (TriggererCallback("a.b"), 900)])
def test_the_deferral_times_out_about_a_minute_after_a_deadline(callback, seconds):
    watch = Watch([Sla(limit, on_sla_miss_callback=callback) for limit in ("900s", "100s")])
    assert deferral_timeout(watch.plan, watch.record, T0) == timedelta(seconds=min(seconds + 65, 360))
    watch.record.watcher.has_had_triggerer = True
    assert deferral_timeout(watch.plan, watch.record, T0) == timedelta(seconds=seconds + 65)


def test_a_look_asks_only_for_what_is_undecided():
    watch = Watch([Sla("1h", watch="b"), Sla("1h", watch="x")], graph("a b", "x", "unwatched"))
    watch.look(1, a="running", b=None, x="success")
    assert tasks_to_read(watch.plan, watch.record.deadlines.values()) == {"b"}
    assert sla_tasks_and_ancestors(watch.plan, [watch.plan.rules[0].name]) == {"a", "b"}
