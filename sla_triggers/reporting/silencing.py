"""Makes, lists and ends silences, for the API and the CLI alike."""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection, Sequence
from datetime import timedelta

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.variable_table import change_silences
from sla_triggers.facts.metadata import AssetInfo, GetAsset, ListAssets
from sla_triggers.incidents.silence import LONGEST_SILENCE, Silence
from sla_triggers.reporting.overview import STATUSES, Overview
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.text.names import is_glob

_MAX_SILENCES = 1_000
MAX_REASON_LENGTH = 500


def new_silence(
    overview: Overview,
    *,
    target: str,
    sla: str | None,
    duration: timedelta | None,
    reason: str,
    user: str,
    until_recovered: bool,
    downstream: bool,
    only_incidents: Collection[str] = (),
) -> Silence:
    """
    Return a silence that is not yet stored, or raise a ``ValueError`` that says what to change.

    :param only_incidents: The ids of the incidents to acknowledge. With none, all of the target's open ones are.
    """
    target = re.sub(r"(?i)^(asset|dataset)\s*:\s*", "", target.strip())
    sla = (sla or "").strip()
    reason = reason.strip()
    if not (until_recovered or (duration and reason)):
        raise ValueError("A silence needs an end and a reason, such as 2h and Warehouse upgrade.")
    if (duration or LONGEST_SILENCE) > LONGEST_SILENCE:
        raise ValueError(f"A silence lasts at most {LONGEST_SILENCE.days} days. For longer, remove the SLA.")
    if len(reason) > MAX_REASON_LENGTH:
        raise ValueError(f"A reason can have at most {MAX_REASON_LENGTH} characters.")
    if only_incidents and not until_recovered:
        raise ValueError("Only an acknowledgement is for one incident. Add until_recovered, or name no incident.")
    rows = _rows_about(overview, target, sla, only_incidents)
    open_incident_ids = tuple(dict.fromkeys(incident_id for row in rows for incident_id in row.incident_ids))
    if until_recovered and not open_incident_ids:
        subject = f'SLA "{sla}" of {target}' if sla else target
        problem = "no open incident with that id" if only_incidents else "no open incident to acknowledge"
        raise ValueError(f"{subject} has {problem}. It may have recovered, or have sent no miss yet.")
    if sla and rows:
        sla = rows[0].name  # The user may have typed the name in another case, or as it was masked.
    return Silence(
        silence_id=secrets.token_hex(4),
        dags=target,
        sla=sla or None,
        until=overview.now + (duration or LONGEST_SILENCE),
        reason=reason,
        downstream=downstream and not until_recovered,
        incident_ids=open_incident_ids if until_recovered else (),
        made_by=user,
    )


def _rows_about(overview: Overview, target: str, sla: str, incident_ids: Collection[str]) -> list[Row]:
    # The user may have been shown the SLA's name with other DAGs' ids left out, so either name matches.
    rows = [
        row
        for status in STATUSES
        for row, masked in zip(overview.unmasked_rows[status], overview.rows[status], strict=True)
        if target == (row.asset or row.dag_id) and sla.casefold() in ("", row.name.casefold(), masked.name.casefold())
    ]
    # Each team that hears of a late run has its own incident for it. Naming one selects the row, and so all of them.
    named = {incident_id.strip().lower() for incident_id in incident_ids}
    return [row for row in rows if not named or named.intersection(row.incident_ids)]


def covered_by(silence: Silence) -> tuple[set[str], list[AssetInfo]]:
    """Return the DAG ids and the assets that the silence matches."""
    metadata = DatabaseMetadata()
    candidates = metadata.ask_all(ListAssets()) if is_glob(silence.dags) else [metadata.ask(GetAsset(silence.dags))]
    assets = [asset for asset in candidates if asset and silence.matches(asset.name)]
    return set(filter(silence.matches, all_dag_ids())), assets


def visible_silences(overview: Overview, visibility: Visibility, dag_id: str | None = None) -> list[Silence]:
    """Return the silences that hold something that the user may read or, given a DAG, something of that DAG."""
    dag_ids = [dag_id] if dag_id else visibility.readable or ()

    def is_visible(silence: Silence) -> bool:
        if (visibility.sees_all and dag_id is None) or any(map(silence.matches, dag_ids)):
            return True
        if any(row.silence == silence for rows in overview.unmasked_rows.values() for row in rows):
            return True
        asset = DatabaseMetadata().ask(GetAsset(silence.dags))
        return asset is not None and any(producer in dag_ids for producer, _ in asset.producers)

    return [visibility.masked_silence(silence) for silence in overview.silences if is_visible(silence)]


def add_silence(overview: Overview, silence: Silence) -> None:
    def add_to(stored: Sequence[Silence]) -> list[Silence]:
        kept = _still_in_force(stored, overview)
        if len(kept) >= _MAX_SILENCES:
            raise ValueError(f"There are {_MAX_SILENCES:,} silences already. End some, or use a glob.")
        return [*kept, silence]

    change_silences(add_to, "sla_silence_added", silence, silence.made_by)


def end_silence(overview: Overview, ended: Silence, user: str) -> None:
    def remove_from(stored: Sequence[Silence]) -> list[Silence]:
        return [silence for silence in _still_in_force(stored, overview) if silence.silence_id != ended.silence_id]

    change_silences(remove_from, "sla_silence_ended", ended, user)


def _still_in_force(stored: Sequence[Silence], overview: Overview) -> list[Silence]:
    """A silence that someone has added since ``overview`` was read is kept, as it is not known to be obsolete."""
    obsolete = overview.obsolete_silence_ids
    return [silence for silence in stored if silence.until > overview.now and silence.silence_id not in obsolete]
