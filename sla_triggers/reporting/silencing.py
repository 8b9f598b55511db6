"""Makes, lists and ends silences, for the API and the CLI alike."""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import partial

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.variable_table import change_silences
from sla_triggers.facts.metadata import AssetInfo, GetAsset, ListAssets
from sla_triggers.incidents.silence import LONGEST_SILENCE, Silence
from sla_triggers.reporting.present import KINDS, Present
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.text.names import is_glob

_MOST_SILENCES = 1_000
LONGEST_REASON = 500


def new_silence(
    present: Present,
    target: str,
    sla: str | None,
    duration: timedelta | None,
    reason: str,
    user: str,
    *,
    until_recovered: bool,
    downstream: bool,
    only_incidents: Collection[str] = (),
) -> Silence:
    """
    Raises ``ValueError``, with the fix.

    :param only_incidents: The ids of the incidents to acknowledge. With none, it is all that the target has open.
    """
    target, sla, reason = (
        re.sub(r"(?i)^(asset|dataset)\s*:\s*", "", target.strip()),
        (sla or "").strip(),
        reason.strip(),
    )
    if not (until_recovered or (duration and reason)):
        raise ValueError("A silence needs an end and a reason, such as 2h and Warehouse upgrade.")
    if (duration or LONGEST_SILENCE) > LONGEST_SILENCE:
        raise ValueError(f"A silence lasts at most {LONGEST_SILENCE.days} days. For longer, remove the SLA.")
    if len(reason) > LONGEST_REASON:
        raise ValueError(f"A reason can have at most {LONGEST_REASON} characters.")
    # The user may have been shown the SLA's name with other DAGs' ids left out.
    rows = [
        row
        for kind in KINDS
        for row, shown in zip(present.unmasked[kind], present.rows[kind], strict=True)
        if target == (row.asset or row.dag_id) and sla.casefold() in ("", row.name.casefold(), shown.name.casefold())
    ]
    if chosen := {incident_id.strip().lower() for incident_id in only_incidents}:
        if not until_recovered:
            raise ValueError("Only an acknowledgement is for one incident. Add until_recovered, or name no incident.")
        # Each team that hears of a late run has an incident of its own for it, and all of them are acknowledged.
        rows = [row for row in rows if chosen.intersection(row.incident_ids)]
    open_ids = dict.fromkeys(incident_id for row in rows for incident_id in row.incident_ids)
    incident_ids = tuple(open_ids) if until_recovered else ()
    if until_recovered and not incident_ids:
        what = f'SLA "{sla}" of {target}' if sla else target
        which = "no open incident with that id" if chosen else "no open incident to acknowledge"
        raise ValueError(f"{what} has {which}. It may have recovered, or have sent no miss yet.")
    until, name = present.now + (duration or LONGEST_SILENCE), rows[0].name if rows and sla else sla or None
    return Silence(
        secrets.token_hex(4), target, name, until, reason, downstream and not until_recovered, incident_ids, user
    )


def covered_by(silence: Silence) -> tuple[set[str], list[AssetInfo]]:
    """Return the DAGs and the assets that it names."""
    metadata = DatabaseMetadata()
    assets = metadata.ask_all(ListAssets()) if is_glob(silence.dags) else [metadata.ask(GetAsset(silence.dags))]
    return set(filter(silence.matches, all_dag_ids())), [one for one in assets if one and silence.matches(one.name)]


def shown_silences(present: Present, visibility: Visibility, dag_id: str | None = None) -> list[Silence]:
    """Return those that hold something that the user may read, or something of one DAG."""

    def is_shown(silence: Silence) -> bool:
        if visibility.sees_all and dag_id is None:
            return True
        dag_ids = [dag_id] if dag_id else visibility.readable or ()
        if any(map(silence.matches, dag_ids)) or any(
            row.silence == silence for own in present.unmasked.values() for row in own
        ):
            return True
        asset = DatabaseMetadata().ask(GetAsset(silence.dags))
        return bool(asset and any(one in dag_ids for one, _ in asset.producers))

    return [visibility.masked_silence(one) for one in present.silences if is_shown(one)]


def add_silence(present: Present, silence: Silence) -> None:
    change_silences(partial(_changed, present, silence, None), "sla_silence_added", silence, silence.made_by)


def end_silence(present: Present, silence: Silence, user: str) -> None:
    change_silences(partial(_changed, present, None, silence.silence_id), "sla_silence_ended", silence, user)


def _changed(present: Present, added: Silence | None, ended: str | None, listed: Sequence[Silence]) -> list[Silence]:
    """What has run out goes too. One that was added since the present was read is not known to be spent."""
    kept = [one for one in listed if one.until > present.now and one.silence_id not in {ended, *present.spent}]
    if added and len(kept) >= _MOST_SILENCES:
        raise ValueError(f"There are {_MOST_SILENCES:,} silences already. End some, or use a glob.")
    return [*kept, added] if added else kept
