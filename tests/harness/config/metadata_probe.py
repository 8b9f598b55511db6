"""Puts every kind of query to the reader, directly and as a monitor does. Run it with a DAG id and a run id."""

import json
import sys
from datetime import datetime, timedelta, timezone

from sla_triggers.adapters.outside_tasks import use_database_for_secrets

use_database_for_secrets()

from sla_triggers.adapters import metadata  # noqa: E402
from sla_triggers.adapters.metadata import scope  # noqa: E402
from sla_triggers.facts import metadata as q  # noqa: E402
from sla_triggers.record.codec import plain  # noqa: E402
from sla_triggers.runtime.metadata import ask_and_wait  # noqa: E402


def interview(ask, dag_id, run_id):
    def every(listing):
        page = ask(listing)
        return page.items + (every(listing.at(page.next_offset)) if page.next_offset else [])

    run, summer = ask(q.GetRun(dag_id, run_id)), datetime(2040, 7, 1, tzinfo=timezone.utc)
    asset, *dead = sorted(
        (one for one in every(q.ListAssets()) if one.name == "described"), key=lambda one: not one[-1]
    )
    later, graph, other = run.end + timedelta(days=1), ask(q.GetGraph(dag_id)), ask(q.GetGraph("described_cron"))
    cron, interval, unscheduled = (
        ask(q.GetSchedule(f"described{one}", summer)) for one in ("_cron", "_interval", "_consumer")
    )
    return {
        "listed": [(one.dag_id, sorted(one.tags)) for one in every(q.ListDags()) if "described" in one.dag_id],
        "is_paused": ask(q.GetDag("described_cron")).is_paused,
        "absent": [
            ask(q.GetDag("absent")),
            ask(q.GetRun(dag_id, "absent/run")),
            ask(q.GetGraph("absent")),
            ask(q.GetScheduledRun(dag_id, run.run_after)),
        ],
        "graph": [sorted(graph.upstream["publish"]), sorted(graph.groups["loads"])],
        "kinds": [sorted(one) for one in (other.watchers, other.teardowns, other.rescheduling)],
        "cron": [cron.timezone, cron.ticks[0].at, len(cron.ticks)],
        "interval": interval.ticks[1].at - interval.ticks[0].at,
        "unscheduled": unscheduled,
        "run": run,
        "runs": [
            [one.run_id for one in every(listing) if one.dag_id == dag_id]
            for listing in (
                q.ListRuns(dag_id, 1),
                q.ListRuns(dag_id, 5, only_successful=True),
                q.ListRunsSince(dag_id, run.start),
                q.ListRunChanges(run.start),
                q.ListRunChanges(run.start, search_all=True),
            )
        ],
        "has_version": bool(ask(q.GetDag(dag_id)).version),
        "fixed": [one.is_fixed for one in (cron, interval, unscheduled)],
        "inputs": [
            [one.name for one in every(q.ListInputs(consumer))]
            for consumer in ("described_consumer", "linked_alias", "linked_reference", dag_id)
        ],
        "tasks": every(q.ListTasks(dag_id, run_id)),
        "asset": [asset.producers, asset.is_active, [one.is_active for one in dead]],
        "last_update": asset.last_update,
        "events": [(*one[1:4], one.run == run) for one in every(q.ListEvents(asset.asset_id, latest=1))],
        "linked": sorted((one.name, one.producers) for one in every(q.ListAssets()) if one.name.startswith("linked")),
        "triggers": [one for one in every(q.ListTriggers()) if one.dag_id.startswith("link")],
        "other_dags": [sorted(ask(q.GetGraph(one)).other_dags.items()) for one in ("linking", "linked_trigger")],
        "parents": [one.dag_id for one in every(q.ListParents(*every(q.ListRuns("linked_reference", 1))[0].key))],
        "nothing": [
            *every(q.ListRunsSince(dag_id, later)),
            *(one for one in every(q.ListRunChanges(later)) if one.end),
            *every(q.ListTaskChanges(later)),
            *every(q.ListEvents(since=later)),
        ],
        "scheduler": ask(q.IsSchedulerAlive()),
    }


if __name__ == "__main__":
    as_monitor = interview(lambda query: ask_and_wait("airflow_api", [query])[0], *sys.argv[1:])
    scope.PAGE_SIZE = 3  # So that the DAGs take several pages.
    print(json.dumps(plain([as_monitor, interview(metadata.DatabaseMetadata().ask, *sys.argv[1:])])))
