"""Puts every kind of query to the reader, directly and as a monitor does. Run it with a DAG id and a run id."""

import json
import sys
from datetime import datetime, timedelta, timezone

from sla_triggers.adapters.outside_tasks import use_database_for_secrets

use_database_for_secrets()

from sla_triggers.adapters import metadata  # noqa: E402
from sla_triggers.adapters.metadata import scope  # noqa: E402
from sla_triggers.facts import metadata as queries  # noqa: E402
from sla_triggers.record.codec import plain  # noqa: E402
from sla_triggers.runtime.metadata import ask_and_wait  # noqa: E402


def interview(ask, dag_id, run_id):
    def ask_all(listing):
        page = ask(listing)
        return page.items + (ask_all(listing.at(page.next_offset)) if page.next_offset else [])

    run = ask(queries.GetRun(dag_id, run_id))
    summer = datetime(2040, 7, 1, tzinfo=timezone.utc)
    asset, *inactive = sorted(
        (listed for listed in ask_all(queries.ListAssets()) if listed.name == "described"),
        key=lambda listed: not listed.is_active,
    )
    later = run.end + timedelta(days=1)
    graph = ask(queries.GetGraph(dag_id))
    cron_graph = ask(queries.GetGraph("described_cron"))
    cron, interval, unscheduled = (
        ask(queries.GetSchedule(f"described{suffix}", summer)) for suffix in ("_cron", "_interval", "_consumer")
    )
    return {
        "listed": [(dag.dag_id, sorted(dag.tags)) for dag in ask_all(queries.ListDags()) if "described" in dag.dag_id],
        "is_paused": ask(queries.GetDag("described_cron")).is_paused,
        "absent": [
            ask(queries.GetDag("absent")),
            ask(queries.GetRun(dag_id, "absent/run")),
            ask(queries.GetGraph("absent")),
            ask(queries.GetTaskFailure(dag_id, run_id, "publish")),
            ask(queries.GetPause(dag_id)),
            ask(queries.GetPause("described_cron")),
            ask(queries.GetScheduledRun(dag_id, run.run_after)),
        ],
        "graph": [sorted(graph.upstream["publish"]), sorted(graph.groups["loads"])],
        "kinds": [
            sorted(task_ids) for task_ids in (cron_graph.watchers, cron_graph.teardowns, cron_graph.rescheduling)
        ],
        "cron": [cron.timezone, cron.ticks[0].at, len(cron.ticks)],
        "interval": interval.ticks[1].at - interval.ticks[0].at,
        "unscheduled": [*unscheduled[:5], unscheduled.is_partitioned],
        "condition": [unscheduled.condition.evaluate(name.__eq__) for name in ("described", "other")],
        "aliases": [
            (listed.name, listed.aliases) for listed in ask_all(queries.ListAssets()) if listed.name == "linked"
        ],
        "run": run,
        "runs": [
            [listed.run_id for listed in ask_all(listing) if listed.dag_id == dag_id]
            for listing in (
                queries.ListRuns(dag_id, 1),
                queries.ListRuns(dag_id, 5, only_successful=True),
                queries.ListRunsBefore(dag_id, run.end, 5),
                queries.ListRunsSince(dag_id, run.start),
                queries.ListRunChanges(run.start),
                queries.ListRunChanges(run.start, search_all=True),
            )
        ],
        "has_version": bool(ask(queries.GetDag(dag_id)).version),
        "fixed": [schedule.is_fixed for schedule in (cron, interval, unscheduled)],
        "inputs": [
            [listed.name for listed in ask_all(queries.ListInputs(consumer))]
            for consumer in ("described_consumer", "linked_alias", "linked_reference", dag_id)
        ],
        "tasks": ask_all(queries.ListTasks(dag_id, run_id)),
        "watched": [
            (change.run_id, change.instance)
            for change in ask_all(queries.ListWatchedTasks(dag_id, (run_id, "absent"), frozenset({"publish"})))
        ],
        "asset": [asset.producers, asset.is_active, [namesake.is_active for namesake in inactive]],
        "last_update": asset.last_update,
        "events": [
            (event.at, event.dag_id, event.run_id, event.run == run)
            for event in ask_all(queries.ListEvents(asset.asset_id, latest=1))
        ],
        "bare_events": [event.run for event in ask_all(queries.ListEvents(asset.asset_id, latest=1, with_runs=False))],
        "linked": sorted(
            (listed.name, listed.producers)
            for listed in ask_all(queries.ListAssets())
            if listed.name.startswith("linked")
        ),
        "triggers": [trigger for trigger in ask_all(queries.ListTriggers()) if trigger.dag_id.startswith("link")],
        "sensors": [sorted(cron_graph.sensors), sorted(graph.sensors)],
        "awaiting": [sensor for sensor in ask_all(queries.ListSensors()) if sensor.dag_id.startswith("link")],
        "outputs": [ask_all(queries.ListOutputs(producer)) for producer in (dag_id, "linking", "described_cron")],
        "other_dags": [
            sorted(ask(queries.GetGraph(linked_id)).other_dags.items()) for linked_id in ("linking", "linked_trigger")
        ],
        "parents": [
            event.run.dag_id
            for event in ask_all(queries.ListConsumedEvents(*ask_all(queries.ListRuns("linked_reference", 1))[0].key))
        ],
        "nothing": [
            *ask_all(queries.ListRunsBefore(dag_id, run.start, 5)),
            *ask_all(queries.ListRunsSince(dag_id, later)),
            *(changed for changed in ask_all(queries.ListRunChanges(later)) if changed.end),
            *ask_all(queries.ListTaskChanges(later)),
            *ask_all(queries.ListEvents(since=later)),
        ],
        "scheduler": ask(queries.IsSchedulerAlive()),
    }


if __name__ == "__main__":
    as_monitor = interview(lambda query: ask_and_wait("airflow_api", [query])[0], *sys.argv[1:])
    scope.PAGE_SIZE = 3  # So that the DAGs take several pages.
    print(json.dumps(plain([as_monitor, interview(metadata.DatabaseMetadata().ask, *sys.argv[1:])])))
