"""An SLA of many tasks keeps few checks, and concludes just what it would with them all."""

import random

import pytest

from sla_triggers import Sla
from sla_triggers.judge import many_tasks
from tests.judge.helpers import Watch, graph

IDS = [f"t{number}" for number in range(60)]


def play(seed):
    dice, states = random.Random(seed), dict.fromkeys(IDS)
    watch, largest = Watch(Sla("25s", watch="*", since="task_start"), graph(*IDS)), 0
    for second in range(10, 2000, 10):
        running = [task_id for task_id, state in states.items() if state in ("queued", "running")]
        for task_id in running:
            if dice.random() >= 0.5:
                continue
            states[task_id] = "running" if states[task_id] == "queued" else dice.choice(["success"] * 20 + ["failed"])
        unstarted = [task_id for task_id, state in states.items() if state is None]
        for task_id in unstarted[-dice.randint(1, 3) :][: 3 - len(running)]:
            states[task_id] = dice.choice(["queued", "running", "running", "skipped"])
        watch.look(second, **states)
        (deadline,) = watch.record.deadlines.values()
        largest = max(largest, len(deadline.checks))
    sent = watch.record.outbox.alerts
    alerts = sorted((alert.noticed_at, alert.alert_id, alert.deadline, alert.summary) for alert in sent)
    return largest, (
        alerts,
        deadline.closed,
        deadline.worst.outcome,
        deadline.worst.finish and deadline.worst.finish.margin,
    )


@pytest.mark.parametrize("seed", range(4))
def test_dropping_checks_changes_no_alert_or_outcome(seed, monkeypatch):
    largest, concluded = play(seed)
    monkeypatch.setattr(many_tasks, "FEW_TASKS", len(IDS))
    assert (play(seed), largest < 15, bool(concluded[0]), concluded[1]) == ((len(IDS), concluded), True, True, True)
