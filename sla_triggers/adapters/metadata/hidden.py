"""Distinguishes what is hidden from a login from what is gone. No answer names anything that the query did not name."""

from __future__ import annotations

from sla_triggers.adapters.metadata.assets import all_asset_ids, get_assets, readable_asset_ids
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.metadata.scope import EVERYTHING, Scope
from sla_triggers.facts.metadata import FULL_RIGHTS, FindHiddenAssets, FindHiddenDags, GetAsset, GetRights
from sla_triggers.text.ids import stable_id


def get_rights(scope: Scope, _: GetRights) -> str:
    """The digest is made of what may be read, so it tells nothing of the rest."""
    if not scope.is_limited:
        return FULL_RIGHTS
    asset_ids = readable_asset_ids(scope)
    dags = "all" if scope.dag_ids is None else str(sorted(scope.dag_ids))
    assets = "all" if asset_ids >= all_asset_ids() else str(sorted(asset_ids))
    return stable_id(dags, assets)


def find_hidden_dags(scope: Scope, query: FindHiddenDags) -> list[str]:
    existing = all_dag_ids()
    return [dag_id for dag_id in query.names if dag_id in existing and not scope.allows(dag_id)]


def find_hidden_assets(scope: Scope, query: FindHiddenAssets) -> list[str]:
    """An older asset of the same name does not stand in for a hidden one."""
    named = [asset for asset in get_assets(EVERYTHING, [GetAsset(name) for name in query.names]) if asset]
    readable = readable_asset_ids(scope)
    return [asset.name for asset in named if asset.asset_id not in readable]
