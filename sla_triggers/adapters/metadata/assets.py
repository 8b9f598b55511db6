"""Reads assets and their updates. Airflow 2 calls them datasets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from importlib import import_module
from typing import Any

from airflow import settings
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from sqlalchemy import func, select, tuple_

from sla_triggers.adapters.metadata.runs import RUN, runs_by_key
from sla_triggers.adapters.metadata.scope import Scope, grouped, is_among_newest, page_of, rows, scalars
from sla_triggers.adapters.tables import utc_or_none
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts import metadata
from sla_triggers.facts.metadata import AssetEvent, AssetInfo, Output, Page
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
    return set(scalars(select(_columns("asset").id)))


def readable_asset_ids(scope: Scope) -> set[int]:
    return set(scalars(select(_columns("asset").id).where(_is_readable(scope))))


def list_assets(scope: Scope, query: metadata.ListAssets) -> Page[AssetInfo]:
    page = scope.page_of_ids(_columns("asset").id, _is_readable(scope), query.offset)
    return page.with_items(_read_assets(scope, page.items))


def get_assets(scope: Scope, queries: Sequence[metadata.GetAsset]) -> list[AssetInfo | None]:
    columns = _columns("asset")
    names = [query.name for query in queries if _can_be_stored(query.name)]
    ids = scalars(select(columns.id).where(columns["name" if AIRFLOW_3 else "uri"].in_(names)))
    # Of several assets with one name, the last wins: the active one, and otherwise the newest.
    by_name = {asset.name: asset for asset in sorted(_read_assets(scope, ids), key=lambda asset: asset.is_active)}
    return [by_name.get(query.name) for query in queries]


def _can_be_stored(name: str) -> bool:
    """MySQL keeps an asset's name in its latin1, which is cp1252, and refuses to compare that with any other text."""
    assert settings.engine is not None
    if settings.engine.dialect.name != "mysql":
        return True
    return name.encode("cp1252", errors="replace").decode("cp1252") == name


def _is_readable(scope: Scope) -> Any:
    """An asset would look stale if some of its updates were hidden, so it is left out altogether."""
    asset_id = _columns("asset").id
    if scope.dag_ids is None:
        return scope.asset_filter(asset_id)
    outlet, aliased = _columns("task_outlet_asset_reference"), _columns("asset_alias_asset")
    dag = DagModel.__table__.c
    hidden_dags = select(dag.dag_id).where(~scope.dag_filter(dag.dag_id))
    declared_by_hidden = select(outlet[_ASSET_ID]).where(outlet.dag_id.in_(hidden_dags))
    # No table lists the tasks that write through an alias, so the DAG that did so last stands for them.
    event = DagRun.metadata.tables[f"{_ASSET}_event"].alias().c
    last_writer = _of_last_write(event, event.source_dag_id, event[_ASSET_ID] == aliased[_ASSET_ID])
    written_by_hidden = select(aliased[_ASSET_ID]).where(last_writer.in_(hidden_dags))
    return scope.asset_filter(asset_id) & asset_id.not_in(declared_by_hidden) & asset_id.not_in(written_by_hidden)


def _read_assets(scope: Scope, ids: Collection[int]) -> list[AssetInfo]:
    asset, event = _columns("asset"), _columns("asset_event")
    last_update = select(func.max(event.timestamp)).where(
        event[_ASSET_ID] == asset.id, _is_from_readable_source(scope, event)
    )
    if AIRFLOW_3:
        active = _columns("asset_active")
        is_active = select(1).where(active.name == asset.name, active.uri == asset.uri).exists()
    else:
        is_active = ~asset.is_orphaned
    name = asset.name if AIRFLOW_3 else asset.uri.label("name")
    query = select(asset.id, name, asset.uri, last_update.scalar_subquery(), is_active).order_by(asset.id)
    producers = _producers(scope, ids)
    alias, aliased = _columns("asset_alias"), _columns("asset_alias_asset")
    of_these_assets = aliased.alias_id == alias.id, aliased[_ASSET_ID].in_(ids)
    aliases = grouped(select(aliased[_ASSET_ID], alias.name).where(*of_these_assets).order_by(alias.name))
    return [
        AssetInfo(
            asset_id,
            name,
            uri,
            producers=producers.get(asset_id, ()),
            last_update=utc_or_none(updated_at),
            is_active=bool(is_active),
            aliases=tuple(alias_name for (alias_name,) in aliases[asset_id]),
        )
        for asset_id, name, uri, updated_at, is_active in rows(query.where(asset.id.in_(ids), _is_readable(scope)))
    ]


def _of_last_write(event: Any, column: Any, *conditions: Any) -> Any:
    """Return a subquery for a column of the newest event that a DAG has made, among those that meet the conditions."""
    writes = select(column).where(*conditions, event.source_dag_id.is_not(None))
    return writes.order_by(event.timestamp.desc()).limit(1).scalar_subquery()


def _producers(scope: Scope, ids: Collection[int]) -> dict[int, tuple[Any, ...]]:
    """No table lists the tasks that write through an alias, so the one that did so last stands for them."""
    event, outlet, aliased = map(_columns, ("asset_event", "task_outlet_asset_reference", "asset_alias_asset"))
    conditions = event[_ASSET_ID] == aliased[_ASSET_ID], scope.dag_filter(event.source_dag_id)
    last_writer = (_of_last_write(event, column, *conditions) for column in (event.source_dag_id, event.source_task_id))
    through_alias = select(aliased[_ASSET_ID], *last_writer).where(aliased[_ASSET_ID].in_(ids))
    declared = select(outlet[_ASSET_ID], outlet.dag_id, outlet.task_id).where(outlet[_ASSET_ID].in_(ids))
    return {
        asset_id: tuple(dict.fromkeys((dag_id, task_id) for dag_id, task_id in tasks if dag_id and task_id))
        for asset_id, tasks in grouped(through_alias, declared.order_by(outlet.dag_id, outlet.task_id)).items()
    }


def _schedule_edges() -> list[Any]:
    """Return queries for an asset's id and a DAG that it schedules: directly, or by an alias, a name or a URI."""
    asset, aliased = _columns("asset"), _columns("asset_alias_asset")
    direct, by_alias = _columns("dag_schedule_asset_reference"), _columns("dag_schedule_asset_alias_reference")
    edges = [
        select(direct[_ASSET_ID], direct.dag_id),
        select(aliased[_ASSET_ID], by_alias.dag_id).where(aliased.alias_id == by_alias.alias_id),
    ]
    for column in _REFERENCES:
        reference = _columns(f"dag_schedule_asset_{column}_reference")
        edges.append(select(asset.id, reference.dag_id).where(reference[column] == asset[column]))
    return edges


def list_outputs(scope: Scope, queries: Sequence[metadata.ListOutputs]) -> list[Page[Output]]:
    outlet, aliased, event = map(_columns, ("task_outlet_asset_reference", "asset_alias_asset", "asset_event"))
    dag_ids = [query.dag_id for query in queries if scope.allows(query.dag_id)]
    last_writer = _of_last_write(event, event.source_dag_id, event[_ASSET_ID] == aliased[_ASSET_ID])
    asset_ids = scalars(select(outlet[_ASSET_ID]).where(outlet.dag_id.in_(dag_ids)))
    asset_ids += scalars(select(aliased[_ASSET_ID]).where(last_writer.in_(dag_ids)))
    consumers = grouped(*(edge.where(edge.selected_columns[0].in_(asset_ids)) for edge in _schedule_edges()))
    outputs = defaultdict(list)
    for info in _read_assets(scope, asset_ids):
        readable_consumers = sorted({dag_id for (dag_id,) in consumers[info.asset_id] if scope.allows(dag_id)})
        for dag_id, task_id in info.producers:
            outputs[dag_id].append(Output(task_id, info.name, tuple(readable_consumers)))
    return [Page.of(sorted(outputs[query.dag_id]), query.offset) for query in queries]


def list_inputs(scope: Scope, queries: Sequence[metadata.ListInputs]) -> list[Page[AssetInfo]]:
    dag_ids = [query.dag_id for query in queries if scope.allows(query.dag_id)]
    consumers = grouped(*(edge.where(edge.selected_columns.dag_id.in_(dag_ids)) for edge in _schedule_edges()))
    inputs = defaultdict(list)
    for info in _read_assets(scope, list(consumers)):
        for (dag_id,) in set(consumers[info.asset_id]):
            inputs[dag_id].append(info)
    return [Page.of(inputs[query.dag_id], query.offset) for query in queries]


def list_events(scope: Scope, query: metadata.ListEvents) -> Page[AssetEvent]:
    event = _columns("asset_event")
    events = select(event[_ASSET_ID], event.timestamp, event.source_dag_id, event.source_run_id)
    events = events.where(_is_from_readable_source(scope, event), scope.asset_filter(event[_ASSET_ID]))
    if query.since:
        events = events.where(event.timestamp >= query.since)
    if query.asset_id:
        events = events.where(event[_ASSET_ID] == query.asset_id)
    elif query.since:
        events = events.where(is_among_newest(event.id, event.timestamp, query.since, _NEWEST_EVENTS))
    events = events.order_by(event.timestamp.desc() if query.latest else event.timestamp, event.id)
    page: Page[Any] = page_of(events, query.offset, 1 if query.only_first else query.latest, tuple)
    runs = runs_by_key(scope, {(dag_id, run_id) for _, _, dag_id, run_id in page.items} if query.with_runs else ())
    return page.with_items(
        AssetEvent(asset_id, utc(timestamp), dag_id, run_id, runs.get((dag_id, run_id)))
        for asset_id, timestamp, dag_id, run_id in page.items
    )


def _is_from_readable_source(scope: Scope, event: Any) -> Any:
    return scope.dag_filter(event.source_dag_id) | event.source_dag_id.is_(None)


def list_consumed_events(scope: Scope, queries: Sequence[metadata.ListConsumedEvents]) -> list[Page[AssetEvent]]:
    event, consumed = _columns("asset_event"), _columns("dagrun_asset_event")
    keys = [(query.dag_id, query.run_id) for query in queries if scope.allows(query.dag_id)]
    events = select(RUN.dag_id, RUN.run_id, event[_ASSET_ID], event.timestamp, event.source_dag_id, event.source_run_id)
    events = events.where(tuple_(RUN.dag_id, RUN.run_id).in_(keys))
    events = events.where(_is_from_readable_source(scope, event), scope.asset_filter(event[_ASSET_ID]))
    links = rows(events.where(consumed.dag_run_id == RUN.id, consumed.event_id == event.id))
    # Airflow does not link a run to the updates of an `Asset.ref`, so those are found by their time.
    for column in _REFERENCES:
        asset, reference = _columns("asset"), _columns(f"dag_schedule_asset_{column}_reference")
        earlier = DagRun.__table__.alias().c
        is_earlier = earlier.dag_id == RUN.dag_id, earlier.run_type == RUN.run_type, earlier.run_after < RUN.run_after
        previous = select(func.max(earlier.run_after)).where(*is_earlier)
        referred = reference.dag_id == RUN.dag_id, reference[column] == asset[column], event.asset_id == asset.id
        since = func.coalesce(previous.scalar_subquery(), reference.created_at)
        links += rows(events.where(*referred, event.timestamp > since, event.timestamp <= RUN.run_after))
    runs = runs_by_key(scope, {(row.source_dag_id, row.source_run_id) for row in links})
    by_run: dict[tuple[str, str], dict[AssetEvent, None]] = defaultdict(dict)
    for dag_id, run_id, asset_id, timestamp, *source in sorted(links, key=lambda row: row.timestamp):
        source_dag_id, source_run_id = source
        run = runs.get((source_dag_id, source_run_id))
        by_run[dag_id, run_id][AssetEvent(asset_id, utc(timestamp), source_dag_id, source_run_id, run)] = None
    return [Page.of(list(by_run[query.dag_id, query.run_id]), query.offset) for query in queries]
