"""What a thousand forecasts cost a triggerer. It measures, so it is a benchmark that `make stress` runs."""

import time
from datetime import datetime, timedelta, timezone

import pytest

from benchmarks.arena import Arena
from sla_triggers.adapters.variables import history_key
from sla_triggers.forecast.past_runs import PastRun, TaskTimes
from sla_triggers.record.stored_variables import dump_history
from tests.harness.deployment import DEPLOYED
from tests.harness.run import instant
from tests.harness.versions import VERSION

pytestmark = [pytest.mark.stress, pytest.mark.skipif(VERSION < (3, 3), reason="it uses the benchmark's stack")]


def test_1000_predicting_watchers_cost_at_most_twice_the_cpu_and_delay_no_alert():
    days = [datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(days=day) for day in range(40)]
    times = {"load": TaskTimes(1, 60, 59), "report": TaskTimes(61, 90, 29)}
    history = dump_history([PastRun(str(day), day, day, times) for day in days])
    costs = {}
    with Arena() as arena:
        arena.deploy(DEPLOYED / "fleet.py")
        arena.boot()
        arena.wait_for_dag("probe")
        for dag_id in (f"predicting_{number}" for number in range(20)):
            arena.api("POST", "/variables", {"key": history_key((dag_id, "sla"), dag_id), "value": history})
        for kind in ("plain", "predicting"):
            for number in range(1000):
                arena.create(f"{kind}_{number % 20}", time.time())
            arena.wait_until_armed(900)
            arena.sql("UPDATE dag SET is_paused = true")  # To keep the scheduler off the two cores.
            time.sleep(30)
            cpu, _ = arena.load("triggerer", 72)
            probes = []
            for _ in range(5):
                time.sleep(2)
                probes.append(arena.trigger("probe"))
            lags = [call["at"] - instant(call["deadline"]).timestamp() for run in probes for call in run.wait_heard()]
            assert [run.record()["warnings"] for run in arena.runs(f"{kind}_0")] == [[]] * 50
            costs[kind] = cpu, max(lags)
            arena.sweep()
    print(f"The triggerer's share of a core, and the worst lag in s: {costs}")
    assert costs["predicting"][0] <= 2 * costs["plain"][0]
    assert costs["predicting"][1] <= costs["plain"][1] + 0.5
