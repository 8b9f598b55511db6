"""Finds when updates met a DAG's condition over assets, if Airflow has made no run for them, as in a pause."""

from __future__ import annotations

from datetime import datetime

from sla_triggers.facts.metadata import STARTED_BY_ASSETS, ListEvents, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.judge.deadline import Subject
from sla_triggers.monitor.look import Look


async def condition_met_at(look: Look, dag_id: str, since: datetime, used_until: datetime) -> datetime | None:
    """
    Return the time of the update that met the condition, if that came after ``since`` and has led to no run.

    :param used_until: The updates up to this moment belong to an earlier deadline, and do not count again.
    """
    catalog, schedule = look.catalog, await look.schedules.of(dag_id, look.now)
    if schedule.condition is None or schedule.is_partitioned:
        return None
    inputs = await catalog.inputs(dag_id)
    for asset in inputs:
        catalog.consumers[asset.asset_id].add(Subject(dag_id))
    updates = sorted(
        (at, asset.name) for asset in inputs for at in catalog.update_times.get(asset.asset_id, ()) if at > since
    )
    if not updates or max(_served_until(catalog.runs_of(dag_id)), used_until) >= updates[-1][0]:
        return None

    served_until = max(_served_until(await catalog.latest_runs(dag_id)), used_until)
    updates = [(updated_at, name) for updated_at, name in updates if updated_at > served_until]
    arrived = set()
    for asset in inputs:
        if updates and all(name != asset.name for _, name in updates):
            latest = await catalog.ask_all(ListEvents(asset.asset_id, latest=1))
            if latest and served_until < latest[0].at <= updates[-1][0]:
                arrived.add(asset.name)
    for updated_at, name in updates:
        arrived.add(name)
        if schedule.condition.evaluate(
            lambda part: any(asset.is_called(part) for asset in inputs if asset.name in arrived)
        ):
            return updated_at
    return None


def is_run_for(run: RunInfo, condition_met_at: datetime) -> bool:
    return run.run_type in STARTED_BY_ASSETS and not run.is_cleared and (run.start or NEVER) >= condition_met_at


def _served_until(runs: list[RunInfo]) -> datetime:
    """An update that came before a run started may have gone into that run."""
    started_by_assets = (run for run in runs if run.run_type in STARTED_BY_ASSETS)
    return max((run.run_after if run.is_cleared else run.start or NEVER for run in started_by_assets), default=LONG_AGO)
