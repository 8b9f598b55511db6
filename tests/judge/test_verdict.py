"""The rules of lateness. Numbers are the apache/airflow reports that a test answers."""

import json
from datetime import timedelta

import pytest

from sla_triggers import Sla
from sla_triggers.facts.snapshot import NO_RUN, Times
from sla_triggers.spec.limits import MAX_INSTANCES, TooMuchToWatch
from sla_triggers.spec.plan import WatchedDag
from tests.judge.helpers import Watch, a_run, at, graph, names

LATE, FAILED, NOT_STARTED = ("miss", "late"), ("miss", "failed"), ("miss", "not_started")
UNVERIFIED = [("warning", "unverified"), ("recovery", "unverified")]


@pytest.mark.parametrize(
    ("requested", "takes", "alerts"), [(9.999, 0, []), (9.999, 5, []), (10, 0, [LATE]), (10.001, 0, [LATE])]
)
def test_only_a_read_requested_at_or_after_the_deadline_shows_a_miss(requested, takes, alerts):
    assert Watch("10s").look(requested, takes=takes, a="running") == alerts


@pytest.mark.parametrize(("end", "outcome"), [(9.999, "met"), (10, "met"), (10.001, "missed")])
def test_an_exact_end_decides_however_late_it_is_seen(end, outcome):
    watch = Watch("10s")
    events = watch.look(5000, a=("success", 1, end))
    assert (watch.outcome, watch.sla["finished_at"], watch.sla["finish_is_exact"]) == (
        outcome,
        at(end).isoformat(),
        True,
    )
    assert events == ([] if outcome == "met" else [LATE, ("recovery", "late")])


@pytest.mark.parametrize(
    ("seen", "outcome", "flag"), [(9, "met", False), (12, "met", False), (12.001, "unknown", None)]
)
def test_work_first_seen_finished_has_2_seconds_of_grace_where_there_are_no_times(seen, outcome, flag):
    watch = Watch("10s")
    watch.look(5, a="running")
    assert watch.look(seen, a="success") == (UNVERIFIED if outcome == "unknown" else [])
    assert (watch.outcome, watch.record.missed, watch.record.closed) == (outcome, flag, True)


def test_a_doubt_is_left_to_exact_times_where_they_can_be_had():
    watch = Watch("10s")
    assert watch.look(14, a="success", times=Times.EXACT) == []
    assert (watch.outcome, watch.verdict.needs_times_of) == ("pending", {"a"})
    assert watch.look(16, a=("success", 1, 12))[0] == LATE


def test_a_run_that_started_after_its_deadline_is_late_even_if_already_finished():
    watch = Watch(Sla("10s", since="scheduled_start"), run=a_run(start=11))
    assert watch.look(13, a="success")[0] == LATE


@pytest.mark.parametrize("states", [{"a": "success"}, {"a": "skipped"}, {"a": "removed"}, {}])
def test_what_counts_as_finished(states):  # 3370
    watch = Watch("10s")
    assert (watch.look(10, **states), watch.outcome) == ([], "met")


@pytest.mark.parametrize("state", ["running", "deferred", "up_for_retry", "up_for_reschedule", "awaiting_input"])
def test_what_counts_as_under_way(state):
    assert Watch("10s").look(10, a=state) == [LATE]


def test_a_miss_stays_open_and_recovers_once():
    watch = Watch("10s")
    assert (watch.look(10, a="running"), watch.look(15, a="running"), watch.record.closed) == ([LATE], [], False)
    assert (watch.look(70, a="success"), watch.look(75, a="success")) == ([("recovery", "late")], [])
    miss, recovery = watch.alerts
    assert (miss.incident_id == recovery.incident_id, miss.alert_id == recovery.alert_id) == (True, False)
    assert json.dumps([miss.event, f"{miss.reason}"]) == '["miss", "late"]'


def test_a_failure_after_a_late_alert_sends_nothing_more():
    watch = Watch("10s")
    watch.look(10, a="running")
    assert (watch.look(20, a="failed"), watch.record.closed, watch.sla["finished_at"]) == ([], True, None)


def test_the_wait_for_a_recovery_has_an_end():
    watch = Watch("10s", recovery_timeout=timedelta(seconds=100))
    watch.look(10, a="running")
    assert watch.next_look == at(110)
    assert (watch.look(110, a="running"), watch.record.closed, watch.outcome) == ([], True, "missed")


@pytest.mark.parametrize(
    ("policy", "at_5", "at_30", "outcome"),
    [("miss", [FAILED], [], "missed"), ("wait", [], [FAILED], "missed"), ("ignore", [], [], "void")],
)
def test_if_failed(policy, at_5, at_30, outcome):  # 9939, 60927
    watch = Watch(Sla("30s", if_failed=policy))
    assert (watch.look(5, a="failed"), watch.look(30, a="failed"), watch.outcome) == (at_5, at_30, outcome)


def test_an_ignored_failure_that_came_after_the_deadline_was_late_first():
    assert Watch(Sla("30s", if_failed="ignore")).look(500, a=("failed", 1, 40)) == [LATE]


def test_a_failure_that_the_dag_tolerates_is_no_miss():
    tolerant = Watch("30s", graph("a cleanup"))
    assert (tolerant.look(5, a="failed", cleanup="running"), tolerant.look(9, a="failed", cleanup="success")) == (
        [],
        [],
    )
    assert tolerant.outcome == "met"
    assert Watch(Sla("30s", watch="a"), graph("a cleanup")).look(5, a="failed", cleanup="running") == [FAILED]


def test_a_teardown_neither_hides_a_failure_nor_is_one():
    shape = graph("a down", teardowns=frozenset({"down"}))
    assert Watch("30s", shape).look(5, a="failed", down="success") == [FAILED]
    assert Watch("30s", shape).look(5, a="success", down="failed") == []


def test_blocking_names_only_the_ancestors_that_wait_for_nothing():  # 16389
    watch = Watch(Sla("10s", watch="end"), graph("done a b end", "sensor end", "stray skipped end", "other"))
    states = {"done": "success", "a": "running", "b": None, "sensor": "deferred", "stray": "running"}
    assert watch.look(10, **states, skipped="skipped", other="running", end=None) == [NOT_STARTED]
    assert (names(watch.alerts[0].tasks), names(watch.alerts[0].blocking)) == (["end"], ["a", "sensor"])


def test_a_thousand_slas_down_a_chain_of_five_thousand_tasks():
    ids = [f"t{index}" for index in range(5000)]
    watch = Watch([Sla("10s", watch=task_id) for task_id in ids[4000:]], graph(" ".join(ids)))
    assert len(watch.look(10, **dict.fromkeys(ids) | {"t0": "running"})) == 1000
    assert {tuple(names(alert.blocking)) for alert in watch.alerts} == {("t0",)}


def test_an_expansion_past_the_limit_is_refused():
    assert Watch("10s").look(10, a=["running"] * MAX_INSTANCES) == [LATE]
    with pytest.raises(TooMuchToWatch, match=r"20,001 task instances.*at most 20,000\. Split"):
        Watch("10s").look(1, a=["running"] * (MAX_INSTANCES + 1))


def test_of_four_stages_only_the_late_one_alerts():  # 72519
    watch = Watch([Sla(f"{10 * n}s", watch=task) for n, task in enumerate("abcd", 1)], graph("a b c d"))
    watch.look(10, a="running", b=None, c=None, d=None)
    watch.look(18, a="success", b="success", c="success", d="success")
    assert [alert.name for alert in watch.alerts if alert.event == "miss"] == ["a within 10s"]


@pytest.mark.parametrize(("finish", "told"), [(15, ["team"]), (25, ["team", "pager"])])
def test_escalation_comes_in_order_even_from_one_late_look(finish, told):  # 50499
    watch = Watch([Sla("20s", name="pager"), Sla("10s", name="team")])
    watch.look(99, a=("success", 0, finish))
    assert [alert.name for alert in watch.alerts if alert.event == "miss"] == told


class TestWarnings:
    def test_one_comes_before_the_deadline(self):
        watch = Watch(Sla("30s", warn_before="10s"))
        assert (watch.look(19.9, a="running"), watch.next_look) == ([], at(20))
        assert (watch.look(20, a="running"), watch.next_look) == ([("warning", "late")], at(30))
        assert (watch.look(25, a="running"), watch.look(29, a="success")) == ([], [("recovery", "late")])
        assert watch.outcome == "met"

    def test_none_comes_once_it_is_too_late(self):
        assert Watch(Sla("30s", warn_before="10s")).look(31, a="running") == [LATE]


class TestUntilStarted:
    def watch(self):
        return Watch(Sla("10s", watch="a", until="started"))

    @pytest.mark.parametrize("state", [None, "scheduled", "queued"])
    def test_queued_is_not_started(self, state):
        watch = self.watch()
        assert (watch.look(10, a=state), watch.look(12, a="running")) == ([NOT_STARTED], [("recovery", "not_started")])

    @pytest.mark.parametrize("state", ["running", "failed", "skipped", ["running", "scheduled"]])
    def test_met(self, state):
        watch = self.watch()
        assert (watch.look(10, a=state), watch.outcome) == ([], "met")

    def test_a_start_is_remembered_when_the_task_is_queued_again(self):
        watch = Watch(Sla("10s", watch="a, b", until="started"), graph("a", "b"))
        watch.look(2, a="deferred", b=None)
        watch.restart()
        assert (watch.look(10, a="queued", b="running"), watch.outcome) == ([], "met")

    def test_a_start_left_from_before_a_clear_does_not_count(self):
        assert self.watch().look(10, a=("queued", -500, None)) == [NOT_STARTED]

    def test_an_exact_late_start_is_a_miss(self):
        assert self.watch().look(500, a=("running", 11, None))[0] == NOT_STARTED

    def test_work_that_can_never_start_has_failed(self):
        assert self.watch().look(3, a="upstream_failed") == [FAILED]


class TestTaskStart:
    def watch(self, limit="10s", tasks="a", **keywords):
        return Watch(Sla(limit, watch=tasks.split(), since="task_start", **keywords), graph(tasks))

    def test_no_clock_runs_before_the_start(self):
        watch = self.watch()
        assert (watch.look(5000, a="queued"), watch.next_look) == ([], None)

    def test_an_observed_start_is_when_the_reply_came(self):
        watch = self.watch()
        watch.look(100, takes=2, a="running")
        assert (watch.next_look, watch.look(111.9, a="running"), watch.look(112, a="running")) == (
            at(112),
            [],
            [LATE],
        )

    def test_the_clock_runs_through_a_retry_and_a_restart(self):  # 31876
        watch = self.watch("15s")
        watch.look(1, a=("running", 0, None))
        watch.look(5, a=("up_for_retry", 0, 3))
        watch.restart()
        assert (watch.look(12, a="queued"), watch.look(15, a=("running", 13, None))) == ([], [LATE])

    def test_a_clear_stops_the_clock(self):
        watch = self.watch()
        watch.look(1, a="running")
        assert (watch.look(5, a=None), watch.look(50, a="running"), watch.next_look) == ([], [], at(60))

    def test_each_task_alerts_for_itself(self):
        watch = self.watch(tasks="a b")
        watch.look(0, a="running", b="running")
        assert watch.look(10, a="running", b="running") == [LATE, LATE]
        assert (
            len({alert.alert_id for alert in watch.alerts}) == len({alert.incident_id for alert in watch.alerts}) == 2
        )

    def test_a_mapped_task_alerts_once_with_its_late_indexes(self):  # 35275
        watch = self.watch()
        watch.look(0, a=["running", "running", "running", "queued"])
        watch.look(3, a=["success", "success", "running", "running"])
        assert watch.look(10, a=["success", "success", "running", "running"]) == [LATE]
        assert watch.look(13, a=["success", "success", "running", "running"]) == []
        assert watch.look(20, a=["success"] * 4) == [("recovery", "late")]
        assert names(watch.alerts[0].tasks) == ["a[2]"]
        assert (watch.sla["deadline"], watch.sla["finished_at"]) == (at(10).isoformat(), at(20).isoformat())

    @pytest.mark.parametrize(("state", "outcome"), [("success", "unknown"), ("skipped", "met"), ("failed", "void")])
    def test_a_task_that_came_and_went_while_nobody_looked(self, state, outcome):
        watch = self.watch()
        assert (watch.look(500, a=state), watch.outcome) == (UNVERIFIED if outcome == "unknown" else [], outcome)

    def test_an_index_that_finished_in_time_is_not_doubted_after_an_outage(self):
        watch = self.watch()
        watch.look(3, a=["success", None])
        watch.restart()
        watch.look(500, a=["success", "queued"])
        watch.look(505, a=["success", "success"])
        assert watch.outcome == "met"

    @pytest.mark.parametrize(
        ("policy", "at_5", "at_10"), [("miss", [FAILED], []), ("wait", [], [FAILED]), (None, [], [])]
    )
    def test_failure(self, policy, at_5, at_10):
        watch = self.watch(if_failed=policy)
        watch.look(0, a="running")
        assert (watch.look(5, a="failed"), watch.look(10, a="failed"), watch.record.closed) == (at_5, at_10, True)

    def test_a_warning(self):
        watch = self.watch(warn_before="4s")
        watch.look(20, a="running")
        assert (watch.next_look, watch.look(26, a="running")) == (at(26), [("warning", "late")])


class TestCompanion:
    def watch(self, fail_fast=False, run=None, **keywords):
        sla = Sla("60s", **{"since": "scheduled_start"} | keywords)
        outside = WatchedDag("watched", ["* * * * *"], "UTC", fail_fast)
        return Watch(sla, graph("a b"), run or a_run(next_start=at(3600)), outside)

    def test_no_run_waits_no_longer_than_the_next_start(self):
        watch = self.watch()
        assert (watch.look(59, run_state=NO_RUN), watch.look(60, run_state=NO_RUN)) == ([], [("miss", "no_run")])
        assert (watch.look(3599, run_state=NO_RUN), watch.record.closed) == ([], False)
        assert (watch.look(3600, run_state=NO_RUN), watch.record.closed) == ([], True)
        assert watch.alerts[0].dag_id == "watched"

    def test_its_own_late_start_is_no_evidence(self):
        watch = self.watch(run=a_run(start=500))
        assert (watch.look(501, run_state="success", a="success", b="success"), watch.outcome) == (
            UNVERIFIED,
            "unknown",
        )

    @pytest.mark.parametrize("state", ["skipped", None])
    def test_a_failed_run_fails_its_unfinished_work(self, state):
        assert self.watch().look(5, run_state="failed", a="success", b=state) == [FAILED]

    def test_a_skip_from_before_the_run_failed_stands(self):
        watch = self.watch()
        watch.look(2, run_state="running", a="running", b="skipped")
        watch.look(12, run_state="running", a="running", b="skipped")
        watch.restart()
        assert (watch.look(15, run_state="failed", a="success", b="skipped"), watch.outcome) == ([], "met")

    def test_a_fresh_skip_casts_no_doubt_on_an_older_one(self):
        watch = self.watch()
        for second, b in ((2, "scheduled"), (12, "scheduled"), (20, "skipped"), (21, "skipped")):
            watch.look(second, run_state="running", a="skipped", b=b)
        watch.restart()
        assert watch.look(22, run_state="failed", a="skipped", b="skipped") == [FAILED]
        assert names(watch.alerts[0].tasks) == ["b"]

    @pytest.mark.parametrize("keywords", [{}, {"until": "started"}, {"since": "task_start"}])
    def test_a_skip_that_is_seen_just_before_the_run_is_marked_failed(self, keywords):
        watch = self.watch(watch="b", if_failed="miss", **keywords)
        for second in (2, 11):
            assert watch.look(second, run_state="running", b="skipped") == []
            assert (watch.outcome, watch.next_look) == ("pending", at(12))
        watch.restart()
        assert (watch.look(12, run_state="failed", b="skipped"), watch.record.closed) == ([FAILED], True)

    @pytest.mark.parametrize("since", ["scheduled_start", "task_start"])
    @pytest.mark.parametrize(("second", "run_state"), [(70, "running"), (61, "success")])
    def test_a_skip_at_the_deadline_is_met_once_the_run_outlives_it(self, since, second, run_state):
        watch = self.watch(watch="b", since=since)
        assert (watch.look(60, run_state="running", b="skipped"), watch.next_look) == ([], at(70))
        assert (watch.look(second, run_state=run_state, b="skipped"), watch.outcome) == ([], "met")

    @pytest.mark.parametrize(("run_state", "alerts"), [("failed", []), ("running", [("recovery", "not_started")])])
    def test_a_fresh_skip_is_not_yet_a_recovery(self, run_state, alerts):
        watch = self.watch(watch="b")
        assert watch.look(60, run_state="running", b="scheduled") == [NOT_STARTED]
        assert watch.look(70, run_state="running", b="skipped") == []
        assert (watch.look(80, run_state=run_state, b="skipped"), watch.record.closed) == (alerts, True)

    def test_fail_fast_is_seen_before_the_run_is_failed(self):
        assert self.watch(fail_fast=True, watch="b").look(5, run_state="running", a="failed", b="skipped") == [FAILED]
