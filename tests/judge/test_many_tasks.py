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
        running = [one for one, state in states.items() if state in ("queued", "running")]
        for one in (one for one in running if dice.random() < 0.5):
            states[one] = "running" if states[one] == "queued" else dice.choice(["success"] * 20 + ["failed"])
        for one in [one for one, state in states.items() if state is None][-dice.randint(1, 3) :][: 3 - len(running)]:
            states[one] = dice.choice(["queued", "running", "running", "skipped"])
        watch.look(second, **states)
        (sla,) = watch.record.deadlines.values()
        largest = max(largest, len(sla.checks))
    alerts = sorted((one.noticed_at, one.alert_id, one.deadline, one.summary) for one in watch.record.outbox.alerts)
    return largest, (alerts, sla.closed, sla.worst.outcome, sla.worst.finish and sla.worst.finish.margin)


@pytest.mark.parametrize("seed", range(4))
def test_it_concludes_the_same(seed, monkeypatch):
    largest, concluded = play(seed)
    monkeypatch.setattr(many_tasks, "FEW_TASKS", len(IDS))
    assert (play(seed), largest < 15, bool(concluded[0]), concluded[1]) == ((len(IDS), concluded), True, True, True)
