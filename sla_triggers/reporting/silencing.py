"""Makes, lists and ends silences, for the API and the CLI alike."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta, timezone

from msgspec.structs import replace

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.variable_table import SILENCE_ADDED, SILENCE_ENDED, change_silences
from sla_triggers.facts.metadata import AssetInfo, GetAsset, ListAssets
from sla_triggers.incidents.silence import LONGEST_SILENCE, Silence
from sla_triggers.record.notes import Notes
from sla_triggers.reporting.coverage import sla_names_under
from sla_triggers.reporting.overview import STATUSES, Overview
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.spec.calendar_parsing import parse_zone
from sla_triggers.spec.maintenance import MAX_REASON_LENGTH, Timing, parse_timing, target_of
from sla_triggers.text.durations import format_instant
from sla_triggers.text.errors import nearest
from sla_triggers.text.names import is_glob

_MAX_SILENCES = 1_000
#: Maintenance is often booked after it has begun. A start that is older than this could rewrite past months.
_LONGEST_BACKDATING = timedelta(days=1)


class AlreadyAcknowledged(ValueError):
    def __init__(self, acknowledgement: Silence) -> None:
        super().__init__(f"{acknowledgement.made_by or 'Someone'} has already acknowledged this incident.")


def new_silence(
    overview: Overview,
    *,
    target: str,
    sla: str | None,
    duration: str | None,
    reason: str,
    user: str,
    until_recovered: bool,
    downstream: bool,
    only_incidents: Collection[str] = (),
    start: str | None = None,
    every: str | None = None,
    zone: str | None = None,
    excuses: bool = False,
) -> Silence:
    """
    Return a silence that is not yet stored, or raise a ``ValueError`` that says what to change.

    :param only_incidents: The ids of the incidents to acknowledge. With none, all of the target's open ones are.
    :param zone: The zone of ``start`` and ``every``. The default is UTC.
    """
    target = target_of(target)
    sla = (sla or "").strip()
    reason = reason.strip()
    if not (until_recovered or (duration and reason)):
        raise ValueError("A silence needs an end and a reason, such as 2h and Warehouse upgrade.")
    if until_recovered and (start or every or excuses):
        raise ValueError("An acknowledgement is for what is late now. It cannot be planned, recur or excuse a miss.")
    timing = _timing(overview, duration, start, every, zone)
    if excuses and timing.starts_at and timing.starts_at < overview.now - _LONGEST_BACKDATING:
        problem = f"That would also excuse every miss since {format_instant(timing.starts_at)}"
        raise ValueError(f"{problem}. Begin at most a day ago, and excuse older misses one by one.")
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
        reason=reason,
        downstream=downstream and not until_recovered,
        incident_ids=open_incident_ids if until_recovered else (),
        made_by=user,
        made_at=overview.now,
        excuses=excuses,
        **timing._asdict(),
    )


def _timing(overview: Overview, duration: str | None, start: str | None, every: str | None, zone: str | None) -> Timing:
    tzinfo = parse_zone(zone) if zone else timezone.utc
    timing = parse_timing(start or None, duration or LONGEST_SILENCE, every or None, tzinfo, overview.now)
    if timing.until <= overview.now:
        raise ValueError("That time is already over. To take a past miss out of attainment, excuse that miss.")
    return timing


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


def with_real_names(
    silence: Silence, dag_ids: set[str], assets: Sequence[AssetInfo], overview: Overview, visibility: Visibility
) -> Silence:
    """
    Return the silence with its SLA's exact name. Raise a ``ValueError`` with the nearest name if it could hold nothing.

    :param dag_ids: What ``covered_by`` has returned, as is ``assets``.
    """
    if silence.until_recovered:
        return silence
    if not (dag_ids or assets):
        known = set(filter(visibility.may_read, all_dag_ids()))
        if visibility.sees_all and visibility.reader:
            known.update(asset.name for asset in visibility.reader.ask_all(ListAssets()))
        hint = f" The nearest is {nearest(silence.dags, known)!r}." if known else ""
        raise ValueError(f"{silence.dags!r} matches no DAG or asset of this Airflow.{hint}")
    if silence.sla is None:
        return silence
    asset_names = {asset.name for asset in assets}
    names = sla_names_under(dag_ids, asset_names, overview.monitors)
    # Any SLA of a monitor can be downstream, but those of other DAGs are never offered, since they may be hidden.
    downstream = {name for monitor in overview.monitors for name in monitor.record.monitor.rules if silence.downstream}
    for name in sorted(names | downstream):
        if silence.sla.casefold() in (name.casefold(), visibility.masked_text(name).casefold()):
            return replace(silence, sla=name)
    closest = nearest(silence.sla, map(visibility.masked_text, names))
    hint = f"The nearest is {closest!r}." if closest else "Name no SLA, to silence all that it may get."
    raise ValueError(f"{silence.dags} has no SLA called {silence.sla!r}. {hint}")


def visible_silences(overview: Overview, visibility: Visibility, dag_id: str | None = None) -> list[Silence]:
    """Return the silences that hold something that the user may read or, given a DAG, something of that DAG."""
    dag_ids = [dag_id] if dag_id else visibility.readable or ()

    all_rows = (row for rows in overview.unmasked_rows.values() for row in rows)
    shown_on_rows = {row.silence.silence_id for row in all_rows if row.silence}

    def is_visible(silence: Silence) -> bool:
        if (visibility.sees_all and dag_id is None) or any(map(silence.matches, dag_ids)):
            return True
        if silence.silence_id in shown_on_rows:
            return True
        asset = DatabaseMetadata().ask(GetAsset(silence.dags))
        return asset is not None and any(producer in dag_ids for producer, _ in asset.producers)

    return [visibility.masked_silence(silence) for silence in overview.silences if is_visible(silence)]


def visible_maintenance(overview: Overview, visibility: Visibility) -> Iterator[Silence]:
    """Yield the windows in the files of the monitors that the user may read. A DAG's tab has those that name it."""
    for monitor in overview.monitors:
        for window in monitor.maintenance() if visibility.may_read(monitor.dag.dag_id) else ():
            is_wanted = overview.dag_id in (None, monitor.dag.dag_id) or window.matches(overview.dag_id or "")
            if is_wanted and window.window_from(overview.now):
                yield visibility.masked_silence(window)


def add_silence(overview: Overview, silence: Silence) -> None:
    def add_to(stored: Sequence[Silence]) -> list[Silence]:
        kept = _still_in_force(stored, overview)
        _refuse_second_acknowledgement(silence, kept)
        if len(kept) >= _MAX_SILENCES:
            raise ValueError(f"There are {_MAX_SILENCES:,} silences already. End some, or use a glob.")
        return [*kept, silence]

    change_silences(add_to, SILENCE_ADDED, silence, silence.made_by, Notes.of_new_silence(silence, overview.now))


def _refuse_second_acknowledgement(new: Silence, stored: Sequence[Silence]) -> None:
    """This runs under the lock of the silences, so of two people who acknowledge at once, one is told of the other."""
    earlier = [silence for silence in stored if _shares_an_incident(silence, new)]
    acknowledged = {incident_id for silence in earlier for incident_id in silence.incident_ids}
    if earlier and acknowledged.issuperset(new.incident_ids):
        raise AlreadyAcknowledged(earlier[0])


def _shares_an_incident(silence: Silence, other: Silence) -> bool:
    return not set(silence.incident_ids).isdisjoint(other.incident_ids)


def end_silence(overview: Overview, ended: Silence, user: str) -> None:
    """An acknowledgement's incidents are also taken out of any other, so that their reminders do begin again."""

    def remove_from(stored: Sequence[Silence]) -> list[Silence]:
        kept = []
        for silence in _still_in_force(stored, overview):
            if _shares_an_incident(silence, ended):
                if others := tuple(sorted(set(silence.incident_ids) - set(ended.incident_ids))):
                    kept.append(replace(silence, incident_ids=others))
            elif silence.silence_id != ended.silence_id:
                kept.append(silence)
        return kept

    change_silences(remove_from, SILENCE_ENDED, ended, user, Notes.of_ended_silence(ended, overview.now))


def _still_in_force(stored: Sequence[Silence], overview: Overview) -> list[Silence]:
    """A silence that someone has added since ``overview`` was read is kept, as it is not known to be obsolete."""
    obsolete = overview.obsolete_silence_ids
    return [silence for silence in stored if silence.until > overview.now and silence.silence_id not in obsolete]
