"""The questions of the state readers' contract test."""

import asyncio

from airflow.triggers.base import BaseTrigger, TriggerEvent

from sla_triggers.adapters.states import state_reader
from sla_triggers.adapters.states.snapshots import WantedStates, snapshots_from_metadata
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.runtime.poller import shared_poller

TASK_IDS = frozenset({"a", "a_1", "empty", "later", "no_such_task"})


def states_in(snapshot):
    instances = (instance for instances in snapshot.tasks.values() for instance in instances)
    return [snapshot.run_state, sorted([task.task_id, task.map_index, task.state] for task in instances)]


def shared_read(client, dag_id, run_id):
    wanted = [WantedStates(dag_id, run, TASK_IDS, with_run_state=True) for run in (run_id, "no_such_run")]
    snapshots = list(snapshots_from_metadata(client.ask, wanted))
    (failed,) = snapshots[0].tasks["a_1"]
    return {"runs": list(map(states_in, snapshots)), "times": [failed.start.isoformat(), failed.end.isoformat()]}


def interview(dag_id, run_id):
    reader = state_reader()
    watcher = WatcherKey(dag_id, run_id, "sla")
    snapshots = reader.take_snapshots(dag_id, [run_id, "no_such_run"], TASK_IDS, run_states=True)
    reader.set_xcom(watcher, "note", {"list": [1, None], "text": "é"})
    reader.set_xcom(watcher, "flag", True)
    reader.set_xcom(watcher, "flag", None)
    return {
        "runs": [states_in(snapshots[run]) for run in (run_id, "no_such_run")],
        "nothing_asked": [
            dict(reader.take_snapshots(dag_id, [run_id], [], run_states=False)[run_id].tasks),
            reader.take_snapshots(dag_id, [], ["a"], run_states=False),
        ],
        "xcoms": [reader.get_xcom(watcher, key) for key in ("note", "flag", "no_such_key")],
    }


class ReaderTrigger(BaseTrigger):
    def __init__(self, dag_id, run_id):
        super().__init__()
        self.ids = {"dag_id": dag_id, "run_id": run_id}

    def serialize(self):
        return "reader_probe.ReaderTrigger", self.ids

    async def run(self):
        # A watcher that is cancelled with its request in flight, which 3.0 and 3.1 do not survive unprotected.
        for _ in range(5):
            cancelled = shared_poller().load(lambda: interview(**self.ids))
            await asyncio.sleep(0.02)
            cancelled.cancel()
        answers = await shared_poller().load(lambda: interview(**self.ids))
        poller = shared_poller()
        answers["shared"] = await poller.in_metadata_thread(lambda: shared_read(poller.client, **self.ids))
        await asyncio.sleep(8)  # The quick-resume race.
        yield TriggerEvent(answers)
