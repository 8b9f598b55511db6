"""What a watcher sees of its run, and what the history keeps."""

from datetime import timedelta

import pytest

from sla_triggers.facts.metadata import RunInfo
from sla_triggers.facts.snapshot import Instance, Snapshot
from sla_triggers.forecast.history import history_with_runs, observe, past_run, past_run_from_airflow
from sla_triggers.forecast.past_runs import PastRun, RunTimes, TaskTimes
from sla_triggers.record.stored_variables import dump_history, load_history
from tests.judge.helpers import T0, at


def times_after(*looks):
    run_times = RunTimes()
    for seconds, states in looks:
        tasks = {task_id: [Instance(task_id, state=state)] for task_id, state in states.items()}
        run_times = observe(run_times, T0, Snapshot(at(seconds), at(seconds), tasks), tasks)
    return run_times


def test_without_exact_times_a_change_is_put_between_two_looks_and_a_retry_keeps_the_first_start():
    states = [None, "running", "up_for_retry", "queued", "running", "success"]
    run_times = times_after(*((10 * (number + 1), {"a": state, "b": "skipped"}) for number, state in enumerate(states)))
    assert run_times.can_teach
    assert past_run("r", T0, T0, run_times).tasks == {"a": (15, 55, 40), "b": (5, 5, None)}


@pytest.mark.parametrize(
    "looks",
    [
        [(5, "running"), (10, "failed")],
        [(5, "running"), (10, None), (15, "success")],
        [(5, "success"), (10, "running"), (15, "success")],
        [(5, "running"), (900, "success")],
    ],
    ids=["failed", "cleared", "run again", "nobody was looking"],
)
def test_a_failed_cleared_or_unobserved_run_is_not_learned_from(looks):
    assert not times_after(*((seconds, {"a": state}) for seconds, state in looks)).can_teach


def test_a_stored_run_is_learned_from_if_it_was_queued_late_and_not_if_it_was_cleared():
    run = RunInfo("sales", "r", "scheduled", "success", T0, T0, at(9), is_cleared=True)
    cleared_and_late = [[Instance("a", -1, "success", at(1), at(9), is_first)] for is_first in (False, True)]
    assert [past_run_from_airflow(run, instances, None).tasks for instances in cleared_and_late] == [
        {},
        {"a": (1, 9, 8)},
    ]


def daily_runs(count, tasks=1):
    times = {f"t{number}": TaskTimes(0, 1.5, 1.5) for number in range(tasks)}
    return [PastRun(f"r{day}", at(86400 * day), at(86400 * day), times) for day in range(count)]


def test_the_history_is_bounded_and_keeps_month_ends_whatever_the_order():
    runs, history = daily_runs(400), []
    for pair in zip(runs[1::2], runs[::2], strict=True):
        for run in pair:
            history = history_with_runs([run], "UTC", 40, history)
    assert history == history_with_runs(runs, "UTC", 40, history) == load_history(dump_history(history))
    assert history[-40:] == runs[-40:]
    assert len(history) <= 52
    assert sum((run.started_at + timedelta(days=1)).day == 1 for run in history) == 3
    assert len(history_with_runs(daily_runs(40, 5000), "UTC", 40, [])) == 20
