"""The questions of the state readers' contract test."""

import asyncio

from airflow.triggers.base import BaseTrigger, TriggerEvent

from sla_triggers.adapters.states import state_reader
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.runtime.poller import shared_poller


def interview(dag_id, run_id):
    reader = state_reader()
    watcher = WatcherKey(dag_id, run_id, "sla")
    tasks_by_run = reader.read_tasks(dag_id, [run_id, "no_such_run"], ["a", "a_1", "empty", "later", "no_such_task"])
    reader.set_xcom(watcher, "note", {"list": [1, None], "text": "é"})
    reader.set_xcom(watcher, "flag", True)
    reader.set_xcom(watcher, "flag", None)
    return {
        "runs": list(tasks_by_run),
        "tasks": sorted(
            [instance.task_id, instance.map_index, instance.state]
            for instances in tasks_by_run[run_id].values()
            for instance in instances
        ),
        "nothing_asked": [reader.read_tasks(dag_id, [run_id], []), reader.read_tasks(dag_id, [], ["a"])],
        "run_state": reader.read_run_state(dag_id, run_id),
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
        await asyncio.sleep(8)  # The quick-resume race.
        yield TriggerEvent(answers)
