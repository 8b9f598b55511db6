"""Forecasts and learned limits, from history that real runs have left."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest


def overwrite_history(airflow, dag_id, text):
    airflow.sql(
        "UPDATE variable SET val = :text, is_encrypted = false WHERE description LIKE :about",
        text=text,
        about=f"Past run times of {dag_id},%",
    )


def let_task_take(runs, task_id, seconds):
    """Let a task of each run take this long."""
    waiting = list(runs)

    def release_tasks_that_are_due():
        for run in list(waiting):
            start = run.task(task_id).start
            if start and time.time() > start.timestamp() + seconds:
                run.release(task_id)
                waiting.remove(run)
        return not waiting

    runs[0].wait(f"{task_id} to take {seconds} s", release_tasks_that_are_due)


@pytest.mark.stress
def test_after_a_dozen_healthy_runs_a_slow_one_is_warned_of_early_and_the_next_healthy_one_is_not(airflow):
    def start_healthy_run():
        run = airflow.trigger("predicted")
        let_task_take([run], "first", 3)
        return run

    def finish_in_100_seconds(run):
        let_task_take([run], "second", 100)
        return run.finish()

    with ThreadPoolExecutor(12) as pool:
        finishing = [pool.submit(finish_in_100_seconds, start_healthy_run()) for _ in range(12)]
    assert [future.result() for future in finishing] == ["success"] * 12
    assert airflow.heard(dag_id="predicted") == []

    slow = airflow.trigger("predicted")
    next_healthy = start_healthy_run()
    (warning,) = slow.wait_heard()
    assert warning["reason"] == "predicted"
    assert warning["blocking"] == [["first", -1, "running"]]
    assert warning["on_worker"] is False
    assert warning["at"] - slow.started_at.timestamp() < 75
    print(f"Warned {warning['at'] - slow.started_at.timestamp():.0f} s into 150: {warning['summary']}")
    assert slow.finish("first", "second") == "success"
    assert [call["event"] for call in slow.heard()] == ["warning", "recovery"]
    let_task_take([next_healthy], "second", 100)
    assert (next_healthy.finish(), next_healthy.heard()) == ("success", [])


@pytest.mark.smoke
@pytest.mark.concurrent
def test_a_learned_limit_catches_a_task_that_takes_five_times_as_long(airflow):
    usual = [airflow.trigger("learned") for _ in range(5)]
    let_task_take(usual, "work", 10)
    assert [run.finish() for run in usual] == ["success"] * 5
    assert usual[0].sla()["reason"].startswith("learning")

    slow = airflow.trigger("learned")
    (miss,) = slow.wait_heard()
    usual_time = median((run.task("work").end - run.task("work").start).total_seconds() for run in usual)
    assert slow.finish("work") == "success"
    assert slow.sla()["limit"] < 5 * usual_time
    assert re.search(r"Its limit, \w+, is percentile 95 of [45] runs, plus 25%", miss["summary"])

    # Airflow's own tables make up for a history that is lost.
    overwrite_history(airflow, "learned", "damaged")
    after = airflow.trigger("learned")
    after.wait_heard()
    assert after.finish("work") == "success"
    assert "was damaged" in after.record()["warnings"][0]

    (whole,) = json.loads(airflow.command("suggest", "--dag-id", "learned", "--output", "json").stdout)
    assert (whole["runs"], whole["task_id"], whole["code"]) == (7, None, f'Sla("{whole["limit_seconds"] / 60:g}m")')


@pytest.mark.smoke
@pytest.mark.concurrent
def test_a_run_that_fails_alerts_before_any_limit_has_been_learned(airflow):
    run = airflow.trigger("still_learning")
    run.wait_watched()
    run.release("work", fail=True)
    (miss,) = run.wait_heard()
    assert (miss["reason"], miss["limit"], run.finish()) == ("failed", None, "failed")
