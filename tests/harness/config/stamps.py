"""The benchmark's callbacks. Each only notes the time, so that all contenders do the same work."""

import asyncio
import gc
import itertools
import json
import os
import time

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async


def stamp(dag_id, run_id):
    line = json.dumps({"at": time.time(), "dag_id": dag_id, "run_id": run_id})
    with open(os.path.join(os.environ["AIRFLOW_HOME"], "heard.jsonl"), "a") as file:
        file.write(line + "\n")


def ours(context):
    stamp(context["sla"].dag_id, context["sla"].run_id)


async def ours_async(context):
    ours(context)


def theirs(context):
    stamp(context["dag_run"]["dag_id"], context["dag_run"]["dag_run_id"])


async def theirs_async(context):
    theirs(context)


class LoopProbe(BaseTrigger):
    def serialize(self):
        return "stamps.LoopProbe", {}

    async def run(self):
        from probes import Variable, write_down

        # Airflow builds its in-process API at any trigger's first request.
        await sync_to_async(Variable.get)("absent", None)
        await asyncio.sleep(3)
        write_down(probing=True)
        # The starts and ends of garbage collections. Python collects in any thread, and stops all the others.
        collections = []
        gc.callbacks.append(lambda phase, _: collections.append((phase, time.monotonic())))
        while True:
            began = time.monotonic()
            collections.clear()
            await asyncio.sleep(0.05)
            if (held := time.monotonic() - began - 0.05) > 0.01:
                # This thread can get its turn before the other one has noted the end of its collection.
                steps = itertools.pairwise([*collections, ("stop", time.monotonic())])
                collecting = sum(end - start for (phase, start), (_, end) in steps if phase == "start")
                write_down(loop="held", seconds=held, without_collection=min(held, held + 0.05 - collecting))
        yield


class CollectionProbe(BaseTrigger):
    """Times a full garbage collection, which Python itself makes only now and then."""

    def serialize(self):
        return "stamps.CollectionProbe", {}

    async def run(self):
        from probes import write_down

        gc.collect()
        began = time.monotonic()
        gc.collect()
        write_down(collection="full", seconds=time.monotonic() - began, objects=len(gc.get_objects()))
        yield TriggerEvent(None)
