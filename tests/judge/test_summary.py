"""What a person reads, word for word."""

import pytest

from sla_triggers import Sla, TimeOfDay
from sla_triggers.spec.plan import WatchedDag
from tests.judge.helpers import Watch, a_run, at, graph, names

HOUR = 3600
MARTS = [f"mart_{name}" for name in "abcde"]
DUE = "04:00 UTC on Mon 5 Jan 2026"


def text(watch):
    return watch.alerts[-1].summary


def test_a_slow_task_comes_first_with_its_running_time_and_the_deadline_is_in_the_slas_zone():
    july = 182 * 24 * HOUR
    nine = TimeOfDay("09:00", timezone="Europe/London")
    watch = Watch(Sla(deadline=nine, name="board pack"), graph("load report"), a_run(july, scheduled_start=at(july)))
    watch.look(july + 6 * HOUR, load=("running", july + 4 * HOUR - 720, None), report=None)
    assert text(watch) == (
        "sales: load is still running after 2h12m, and holds up report. "
        'SLA "board pack" missed its deadline, 09:00 BST on Mon 6 Jul 2026. Run r1.'
    )


def test_without_start_times_it_says_how_long_it_has_seen_the_state():
    watch = Watch("2h", graph("load report"))
    watch.look(60, load="running", report=None), watch.look(HOUR, load="queued", report=None)
    watch.restart()
    watch.look(2 * HOUR, load="queued", report=None)
    assert text(watch).startswith("sales: load is queued after at least 1h, and holds up report. SLA")


@pytest.mark.parametrize("watched", [None, MARTS])
def test_a_failure_names_its_root_and_does_not_say_that_the_deadline_was_missed(watched):
    watch = Watch(Sla("2h", watch=watched, name="marts"), graph(*(f"root stage {mart}" for mart in MARTS)))
    watch.look(600, root="failed", **dict.fromkeys(["stage", *MARTS], "upstream_failed"))
    assert names(watch.alerts[0].blocking) == ["root"]
    assert text(watch) == (
        f"sales: root failed, so mart_a, mart_b, mart_c and {2 if watched else 3} more cannot run. "
        f'SLA "marts" is due in 1h50m, at {DUE}. Run r1.'
    )


def test_a_task_limit_and_its_recovery_name_the_task():
    watch = Watch(Sla("20m", watch=["a", "b"], since="task_start", name="limits"), graph("a", "b"))
    watch.look(1260, a=("running", 60, None), b=None)
    assert text(watch).startswith('sales: a is still running after 20m. SLA "limits" missed its deadline, 02:21 UTC')
    watch.look(1600, a=("success", 60, 1560), b=None)
    assert text(watch).startswith('sales: a finished 5m after the deadline. SLA "limits" has recovered; its deadline')


@pytest.mark.parametrize(
    ("sla", "seconds", "states", "expected"),
    [
        ({}, 2 * HOUR, {"a": None, "b": None}, 'a has not started, and holds up b. SLA "x" missed'),
        ({}, 2 * HOUR, {"a": "success", "b": ["running", "success", "running"]}, "b[0], b[2] are still running. "),
        (
            {},
            2 * HOUR,
            {"a": "up_for_retry", "b": None},
            "a is waiting to retry (its last try failed), and holds up b. ",
        ),
        ({}, 2 * HOUR, {"a": "awaiting_input", "b": None}, "a is awaiting input, and holds up b. "),
        ({"watch": "b"}, 2 * HOUR, {"a": "deferred", "b": None}, "a is deferred, and holds up b. "),
        ({"warn_before": "30m"}, 5400, {"a": "running", "b": None}, 'holds up b. SLA "x" is due in 30m, at 04:00'),
        ({}, 3 * HOUR, {"a": "success", "b": "success"}, "b finished while nobody was looking, and Airflow gives no"),
        ({"if_skipped": "miss"}, 60, {"a": "skipped", "b": "skipped"}, 'a, b were skipped. SLA "x" is due in 1h59m'),
        ({}, 3 * HOUR, {"a": ("success", 0, 9), "b": ("success", 9, 7500)}, "b finished 5m late. "),
        ({"watch": "a", "until": "started"}, 2 * HOUR, {"a": "scheduled"}, "a is waiting for a slot. "),
        ({"watch": "a", "until": "started"}, 3 * HOUR, {"a": ("running", 7260, None)}, "a started 1m late. "),
        ({"watch": "b"}, 60, {"b": "upstream_failed"}, "b cannot run, because a task upstream failed. "),
        ({"if_failed": "wait"}, 2 * HOUR, {"a": "success", "b": "failed"}, 'b failed. SLA "x" missed its deadline'),
    ],
)
def test_other_situations(sla, seconds, states, expected):
    watch = Watch(Sla("2h", name="x", **sla), graph("a b"))
    watch.look(seconds, **states)
    assert expected in watch.alerts[0].summary


@pytest.mark.parametrize(
    ("run_state", "states", "expected"),
    [("missing", {}, "the run does not exist"), ("failed", {"a": "skipped"}, "the run failed before a could finish")],
)
def test_a_companions_situations(run_state, states, expected):
    watch = Watch(Sla("2h", since="scheduled_start"), outside=WatchedDag("sales", [], "UTC"))
    watch.look(2 * HOUR, run_state=run_state, **states)
    assert text(watch).startswith(f"sales: {expected}")


def test_a_rescheduled_sensor_is_told_with_its_whole_wait():
    watch = Watch(Sla("60s"))
    for second in range(10, 60, 10):
        watch.look(second, a="running"), watch.look(second + 2, a="up_for_reschedule")
    watch.look(60, a=("up_for_reschedule", 58, None))
    assert "a is still waiting after at least 50s" in watch.alerts[0].summary


def test_a_task_between_tries_is_told_with_the_try_that_failed():
    watch = Watch(Sla("60s"))
    watch.look(60, a={"state": "up_for_retry", "tries": (2, 3)})
    assert "a is waiting to retry (try 2 of 3 failed)." in watch.alerts[0].summary
