"""Asks both implementations of the metadata interface the same things. Run it with a DAG id and a run id."""

import asyncio
import inspect
import json
import sys
from datetime import datetime, timedelta, timezone

from sla_triggers.adapters.metadata import database, rest
from sla_triggers.adapters.outside_tasks import find_connection
from sla_triggers.adapters.version import AIRFLOW_3


async def interview(metadata, dag_id, run_id):
    async def ask(method, **arguments):
        answer = getattr(metadata, method)(**arguments)
        return await answer if inspect.isawaitable(answer) else answer

    async def every(method):
        items = []
        while len(items) < (page := await ask(method, offset=len(items))).total:
            items += page.items
        return items

    run = await ask("run", dag_id=dag_id, run_id=run_id)
    (asset,) = [one for one in await every("assets") if one.name == "described"]
    graph, schedule = await ask("graph", dag_id=dag_id), await ask("schedule", dag_id="described_cron")
    tick = schedule.tick_after(datetime(2040, 7, 1, tzinfo=timezone.utc))
    later = run.end + timedelta(days=1)
    return {
        "dag": (await ask("dag", dag_id=dag_id))._replace(tags=None),
        "listed": sorted((one.dag_id, sorted(one.tags)) for one in await every("dags") if "described" in one.dag_id),
        "absent": [await ask("dag", dag_id="absent"), await ask("run", dag_id=dag_id, run_id="absent")],
        "graph": [{key: sorted(parents) for key, parents in graph.upstream.items()}, sorted(graph.groups)],
        "tick": [schedule.timezone == "Asia/Tokyo" or schedule.has_other_zone, tick],
        "run": run._replace(may_be_rerun=None),
        "runs": [
            [one.run_id for one in await ask("runs", dag_id=dag_id, **filters)]
            for filters in ({"latest": 1}, {"states": ("success",)}, {"started_since": run.start})
        ],
        "no_runs": [
            await ask("runs", dag_id=dag_id, **one) for one in ({"states": ("failed",)}, {"updated_since": later})
        ],
        "tasks": sorted(await ask("tasks", dag_id=dag_id, run_id=run_id)),
        "no_tasks": [await ask(method, since=later) for method in ("started_tasks", "ended_tasks")],
        "asset": [asset.producers, sorted(asset.consumers)],
        "last_update": asset.last_update,
        "events": [one[1:] for one in await ask("events", asset_id=asset.asset_id, latest=1)],
        "no_events": await ask("events", since=later),
        "scheduler": await ask("scheduler_is_alive"),
    }


async def main(dag_id, run_id):
    async def credentials():
        return rest.read_credentials("airflow_api", find_connection)

    rest.PAGE_SIZE = 3  # So that the run's tasks take two pages.
    implementations = [database.DatabaseMetadata(), *[rest.RestMetadata("airflow_api", credentials)] * AIRFLOW_3]
    print(json.dumps([await interview(one, dag_id, run_id) for one in implementations], default=str))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
