"""
Scores forecasts and learned limits on recorded workflows, through `simulate`. Run it with their folder.

Each `NAME.json.gz` holds `limit` in seconds, `upstream` by task, and `runs`, each with its `start` and each task's
start and end in seconds. `score.py` beside them gives precision and lead, and the baselines.
"""

import runpy
import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.results import against
from sla_triggers.testing import simulate
from tests.declare.helpers import new_dag, steps, watcher

#: The other workflows were slowed down on purpose by those who recorded them.
NATURAL = ("ci_pull_request",)


def alerts_of(watcher, history, run):
    earlier = [(datetime.fromisoformat(past_run["start"]), past_run["tasks"]) for past_run in history]
    start = datetime.fromisoformat(run["start"])
    return start, simulate(watcher, run["tasks"], history=earlier, run_start=start)


def watcher_for(workflow, **keywords):
    with new_dag():
        tasks = dict(zip(workflow["upstream"], steps(*workflow["upstream"]), strict=True))
        for task_id, parents in workflow["upstream"].items():
            tasks[task_id].set_upstream([tasks[parent] for parent in parents])
        return watcher(**keywords)


def measure(file):
    """Return precision, recall and lead by method; and how ordinary and slow runs fare under each kind of limit."""
    scorer = runpy.run_path(file.with_name("score.py"))
    workflow = scorer["load"](file)
    predicting = watcher_for(workflow, sla=timedelta(seconds=workflow["limit"]), predict=True)
    learning = watcher_for(workflow, sla="auto")
    counts = Counter()

    def ours(_, history, run):
        took = scorer["duration"](run)
        kind = "slow" if took > workflow["limit"] else "ordinary"
        counts[kind] += 1
        counts[kind, "Learned()"] += any(alert.event == "miss" for alert in alerts_of(learning, history, run)[1])
        counts[kind, "1.25 x mean"] += took > 1.25 * statistics.mean(map(scorer["duration"], history))
        start, alerts = alerts_of(predicting, history, run)
        return next(((alert.noticed_at - start).total_seconds() for alert in alerts if alert.event == "warning"), None)

    results = {
        name: scorer["score"](workflow, warn) for name, warn in {"predict=True": ours, **scorer["BASELINES"]}.items()
    }
    return {name: [scores[key] for key in ("precision", "recall", "lead")] for name, scores in results.items()}, counts


def mean_scores(results, method):
    return [statistics.mean(column) for column in zip(*(scores[method] for scores, _ in results), strict=True)]


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.json.gz"), key=lambda file: -file.stat().st_size)
    with ProcessPoolExecutor() as pool:
        by_workflow = dict(zip((file.name.split(".")[0] for file in files), pool.map(measure, files), strict=True))
    groups = {name: [result] for name, result in by_workflow.items()} | {
        "injected": [result for name, result in by_workflow.items() if name not in NATURAL],
        "natural": [result for name, result in by_workflow.items() if name in NATURAL],
        "all": list(by_workflow.values()),
    }
    for group, results in groups.items():
        methods = results[0][0] if results else ()
        for method in methods:
            print(
                f"{group}, {method}: precision, recall and lead",
                *(f"{score:.3f}" for score in mean_scores(results, method)),
            )
        counts = sum((workflow_counts for _, workflow_counts in results), Counter())
        for limit in ("Learned()", "1.25 x mean"):
            print(
                f"{group}, {limit}:",
                *(f"{counts[kind, limit]} of {counts[kind]} {kind} runs alert;" for kind in ("ordinary", "slow")),
            )
    precision, _, lead = mean_scores(groups["all"], "predict=True")
    print(against("Warnings that no miss follows, mean over workflows", 1 - precision, 0.08))
    print(against("Share of the limit that has gone by at the warning, mean over workflows", 1 - lead, 0.55))
