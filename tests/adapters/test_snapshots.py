"""A companion's snapshot takes several reads, and the watched run can fail between any two of them."""

import pytest

from sla_triggers.adapters.states.snapshots import take_snapshots
from sla_triggers.model.snapshot import Instance


class FailingRun:
    """Run `doomed` fails after some reads, and its task ends with it. Run `healthy` goes on."""

    def __init__(self, fails_after, final_state):
        self.fails_after, self.final_state, self.reads = fails_after, final_state, 0

    def _failed_runs(self):
        self.reads += 1
        return {"doomed"} if self.reads > self.fails_after else set()

    def read_tasks(self, dag_id, run_ids, task_ids):
        failed = self._failed_runs()
        return {
            run_id: {"work": [Instance("work", state=self.final_state if run_id in failed else "running")]}
            for run_id in run_ids
        }

    def read_run_state(self, dag_id, run_id):
        return "failed" if run_id in self._failed_runs() else "running"


@pytest.mark.parametrize("final_state", ["success", "skipped"])
@pytest.mark.parametrize("fails_after", range(4))
def test_tasks_and_run_state_come_from_the_same_side_of_a_failure(fails_after, final_state):
    reader = FailingRun(fails_after, final_state)
    snapshots = take_snapshots(reader, "sales", ["healthy", "doomed"], ["work"], run_states=True)
    seen = {run_id: (snapshot.run_state, snapshot.tasks["work"][0].state) for run_id, snapshot in snapshots.items()}
    assert seen["healthy"] == ("running", "running")
    assert seen["doomed"] == (("failed", final_state) if fails_after < 3 else ("running", "running"))


def test_a_healthy_run_costs_one_read_of_tasks_and_one_of_its_state():
    reader = FailingRun(0, "skipped")
    take_snapshots(reader, "sales", ["healthy"], ["work"], run_states=True)
    assert reader.reads == 2
