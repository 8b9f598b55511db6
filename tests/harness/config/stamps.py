"""The benchmark's callbacks. Each only notes the time, so that all contenders do the same work."""

import json
import os
import time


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
