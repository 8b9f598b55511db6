"""Reads assets and their updates. Airflow 2 calls them datasets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from importlib import import_module
from typing import Any

from airflow import settings
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from sqlalchemy import func, select, true, tuple_

from sla_triggers.adapters.metadata.runs import RUN, runs_by_key
from sla_triggers.adapters.metadata.scope import Scope, grouped, instant, is_among_newest, page_of, rows
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.metadata import (
    AssetEvent,
    AssetInfo,
    GetAsset,
    ListAssets,
    ListEvents,
    ListInputs,
    ListParents,
    Page,
    RunInfo,
)
from sla_triggers.text.durations import utc

_ASSET = "asset" if AIRFLOW_3 else "dataset"
_ASSET_ID = f"{_ASSET}_id"
#: What an ``Asset.ref`` can name.
_REFERENCES = ("name", "uri") if AIRFLOW_3 else ()
#: An update can get its id a moment after one with a later time.
_NEWEST_EVENTS = 1_000


def _columns(table: str) -> Any:
    import_module(f"airflow.models.{_ASSET}")
    return DagRun.metadata.tables[table.replace("asset", _ASSET)].c


def all_asset_ids() -> set[int]:
    return {key for (key,) in rows(select(_columns("asset").id))}


def readable_asset_ids(scope: Scope) -> set[int]:
    return {key for (key,) in rows(select(_columns("asset").id).where(_is_readable(scope)))}


def list_assets(scope: Scope, query: ListAssets) -> Page[AssetInfo]:
    page = scope.page_of_ids(_columns("asset").id, _is_readable(scope), query.offset)
    return page.with_items(_assets(scope, page.items))


def get_assets(scope: Scope, queries: Sequence[GetAsset]) -> list[AssetInfo | None]:
    asset = _columns("asset")
    names = [query.name for query in queries if _can_be_stored(query.name)]
    named = select(asset.id).where(asset["name" if AIRFLOW_3 else "uri"].in_(names))
    found = _assets(scope, [key for (key,) in rows(named)])
    by_name = {one.name: one for one in sorted(found, key=lambda one: one.is_active)}
    return [by_name.get(one.name) for one in queries]


def _can_be_stored(name: str) -> bool:
    """MySQL keeps an asset's name in its latin1, which is cp1252, and refuses to compare that with any other text."""
    assert settings.engine is not None
    if settings.engine.dialect.name != "mysql":
        return True
    return name.encode("cp1252", errors="replace").decode("cp1252") == name


def _is_readable(scope: Scope) -> Any:
    """An asset would look stale if some of its updates were hidden, so it is left out altogether."""
    key, outlet = _columns("asset").id, _columns("task_outlet_asset_reference")
    if scope.dag_ids is None:
        return scope.assets(key)
    aliased, dag = _columns("asset_alias_asset"), DagModel.__table__.c
    hidden_dags = select(dag.dag_id).where(~scope.dags(dag.dag_id))
    declared_by_hidden = select(outlet[_ASSET_ID]).where(outlet.dag_id.in_(hidden_dags))
    # No table lists the tasks that write through an alias, so the DAG that did so last stands for them.
    event = DagRun.metadata.tables[f"{_ASSET}_event"].alias().c
    writers = select(event.source_dag_id).where(
        event[_ASSET_ID] == aliased[_ASSET_ID], event.source_dag_id.is_not(None)
    )
    last_writer = writers.order_by(event.timestamp.desc()).limit(1).scalar_subquery()
    written_by_hidden = select(aliased[_ASSET_ID]).where(last_writer.in_(hidden_dags))
    return scope.assets(key) & key.not_in(declared_by_hidden) & key.not_in(written_by_hidden)


def _assets(scope: Scope, ids: Collection[int]) -> list[AssetInfo]:
    asset, event = _columns("asset"), _columns("asset_event")
    last_update = select(func.max(event.timestamp)).where(event[_ASSET_ID] == asset.id, _is_shown(scope, event))
    if AIRFLOW_3:
        active = _columns("asset_active")
        name, is_active = asset.name, select(1).where(active.name == asset.name, active.uri == asset.uri).exists()
    else:
        name, is_active = asset.uri.label("name"), ~asset.is_orphaned
    query = select(asset.id, name, asset.uri, last_update.scalar_subquery(), is_active).order_by(asset.id)
    producers = _producers(scope, ids)
    return [
        AssetInfo(key, name, uri, tuple(dict.fromkeys(filter(all, producers[key]))), instant(at), bool(is_active))
        for key, name, uri, at, is_active in rows(query.where(asset.id.in_(ids), _is_readable(scope)))
    ]


def _producers(scope: Scope, ids: Collection[int]) -> dict[int, list[Any]]:
    """No table lists the tasks that write through an alias, so the one that did so last stands for them."""
    event, outlet, aliased = map(_columns, ("asset_event", "task_outlet_asset_reference", "asset_alias_asset"))
    own = event[_ASSET_ID] == aliased[_ASSET_ID], scope.dags(event.source_dag_id), event.source_dag_id.is_not(None)
    last = (
        select(one).where(*own).order_by(event.timestamp.desc()).limit(1)
        for one in (event.source_dag_id, event.source_task_id)
    )
    declared = select(outlet[_ASSET_ID], outlet.dag_id, outlet.task_id).order_by(outlet.dag_id, outlet.task_id)
    return grouped(
        select(aliased[_ASSET_ID], *(one.scalar_subquery() for one in last)).where(aliased[_ASSET_ID].in_(ids)),
        declared.where(outlet[_ASSET_ID].in_(ids)),
    )


def list_inputs(scope: Scope, queries: Sequence[ListInputs]) -> list[Page[AssetInfo]]:
    asset, aliased = _columns("asset"), _columns("asset_alias_asset")
    direct, by_alias = _columns("dag_schedule_asset_reference"), _columns("dag_schedule_asset_alias_reference")
    edges = [
        (direct.dag_id, direct[_ASSET_ID], true()),
        (by_alias.dag_id, aliased[_ASSET_ID], aliased.alias_id == by_alias.alias_id),
    ]
    for column in _REFERENCES:
        reference = _columns(f"dag_schedule_asset_{column}_reference")
        edges.append((reference.dag_id, asset.id, reference[column] == asset[column]))
    dag_ids = [one.dag_id for one in queries if scope.has(one.dag_id)]
    inputs = grouped(*(select(dag_id, key).where(joined, dag_id.in_(dag_ids)) for dag_id, key, joined in edges))
    found = {one.asset_id: one for one in _assets(scope, {key for own in inputs.values() for (key,) in own})}
    return [
        Page.of([found[key] for (key,) in sorted(set(inputs[one.dag_id])) if key in found], one.offset)
        for one in queries
    ]


def list_events(scope: Scope, query: ListEvents) -> Page[AssetEvent]:
    event = _columns("asset_event")
    events = select(event[_ASSET_ID], event.timestamp, event.source_dag_id, event.source_run_id)
    events = events.where(_is_shown(scope, event), scope.assets(event[_ASSET_ID]))
    events = events.where(event.timestamp >= query.since) if query.since else events
    if query.asset_id:
        events = events.where(event[_ASSET_ID] == query.asset_id)
    elif query.since:
        events = events.where(is_among_newest(event.id, event.timestamp, query.since, _NEWEST_EVENTS))
    events = events.order_by(event.timestamp.desc() if query.latest else event.timestamp, event.id)
    page = page_of(events, query.offset, query.latest, lambda row: AssetEvent(row[0], utc(row[1]), *row[2:]))
    runs = runs_by_key(scope, {one[2:4] for one in page.items})
    return page.with_items(one._replace(run=runs.get(one[2:4])) for one in page.items)


def _is_shown(scope: Scope, event: Any) -> Any:
    return scope.dags(event.source_dag_id) | event.source_dag_id.is_(None)


def list_parents(scope: Scope, queries: Sequence[ListParents]) -> list[Page[RunInfo | None]]:
    event, used = _columns("asset_event"), _columns("dagrun_asset_event")
    keys = [(one.dag_id, one.run_id) for one in queries if scope.has(one.dag_id)]
    sources = select(RUN.dag_id, RUN.run_id, event.source_dag_id, event.source_run_id).distinct()
    sources = sources.where(tuple_(RUN.dag_id, RUN.run_id).in_(keys))
    found = rows(sources.where(used.dag_run_id == RUN.id, used.event_id == event.id))
    # Airflow does not link a run to the updates of an `Asset.ref`, so those are found by their time.
    for column in _REFERENCES:
        asset, reference = _columns("asset"), _columns(f"dag_schedule_asset_{column}_reference")
        earlier = DagRun.__table__.alias().c
        previous = select(func.max(earlier.run_after)).where(
            earlier.dag_id == RUN.dag_id, earlier.run_after < RUN.run_after
        )
        referred = reference.dag_id == RUN.dag_id, reference[column] == asset[column], event.asset_id == asset.id
        since = func.coalesce(previous.scalar_subquery(), reference.created_at)
        found += rows(sources.where(*referred, event.timestamp > since, event.timestamp <= RUN.run_after))
    runs, parents = runs_by_key(scope, {tuple(row[2:]) for row in found}), defaultdict(list)
    for row in sorted(set(map(tuple, found)), key=str):
        parents[row[:2]].append(runs.get(row[2:]))
    return [Page.of(parents[one.dag_id, one.run_id], one.offset) for one in queries]
