"""``sla-triggers silence``."""

from __future__ import annotations

import argparse
from datetime import datetime
from typing import TextIO

from airflow.utils.platform import getuser

from sla_triggers.adapters import clock
from sla_triggers.incidents.silence import Silence
from sla_triggers.reporting import silencing
from sla_triggers.reporting.overview import Overview, read_overview
from sla_triggers.reporting.sheets import Column, Sheet, printable, write_table
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.text.durations import format_duration, format_instant, format_local
from sla_triggers.text.names import short_list


def manage_silences(out: TextIO, options: argparse.Namespace) -> int:
    overview = read_overview(clock.now(), Visibility())
    if options.dags:
        _add(out, overview, options)
    elif options.end:
        _end(out, overview, options.end)
    else:
        _list(out, overview)
    return 0


def _add(out: TextIO, overview: Overview, options: argparse.Namespace) -> None:
    silence = silencing.new_silence(
        overview,
        target=options.dags,
        sla=options.sla,
        duration=options.duration,
        reason=options.reason or "",
        user=getuser(),
        until_recovered=options.until_recovered,
        downstream=options.downstream,
        only_incidents=options.incident,
        start=options.start,
        every=options.every,
        zone=options.timezone,
        excuses=options.excuse,
    )
    dag_ids, assets = silencing.covered_by(silence)
    silence = silencing.with_real_names(silence, dag_ids, assets, overview, Visibility())
    covered = sorted(dag_ids | {asset.name for asset in assets}) or [silence.dags]
    silencing.add_silence(overview, silence)
    effect = "stops the reminders and repeats" if silence.until_recovered else "holds the alerts"
    when = f"until {_until(silence)}"
    if start := _start(silence, overview.now):
        when = start if silence.every else f"from {start} {when}"
    excuse = " Its misses are excused." if silence.excuses else ""
    if silence.excuses and silence.starts_at and silence.starts_at < overview.now:
        excuse = f" Its misses are excused, including those since {format_instant(silence.starts_at)}."
    print(printable(f"Silence {silence.silence_id} {effect} of {short_list(covered)} {when}.{excuse}"), file=out)


def _until(silence: Silence) -> str:
    if silence.every:
        return "it is ended"
    return "it recovers" if silence.until_recovered else format_instant(silence.until)


def _start(silence: Silence, now: datetime) -> str | None:
    """Return None for a silence that holds now, and does not recur."""
    window = silence.window_from(now)
    if window and (every := silence.every):
        which = "the next is at" if window.start > now else "the present one began at"
        start = format_local(window.start, every.timezone)
        return f'for {format_duration(every.lasts)} at each "{every.cron}" ({which} {start})'
    return format_instant(window.start) if window and window.start > now else None


def _list(out: TextIO, overview: Overview) -> None:
    columns: list[Column[Silence]] = [
        Column("id", "ID", lambda silence: silence.silence_id),
        Column("dags", "DAGs", lambda silence: silence.dags),
        Column("sla", "SLA", lambda silence: silence.sla or "all"),
        Column("from", "From", lambda silence: _start(silence, overview.now) or "now"),
        Column("until", "Until", _until),
        Column("reason", "Reason", lambda silence: silence.reason),
        Column("downstream", "Downstream", lambda silence: "yes" if silence.downstream else "no"),
        Column("excuse", "Excuses", lambda silence: "yes" if silence.excuses else "no"),
        Column("made_by", "By", lambda silence: silence.made_by),
    ]
    write_table(Sheet("Silences", columns, overview.silences, if_empty="Nothing is silenced."), out)


def _end(out: TextIO, overview: Overview, silence_id: str) -> None:
    in_force = {silence.silence_id: silence for silence in overview.silences}
    if silence_id not in in_force:
        raise ValueError(f"No silence {silence_id!r} is in force. See `sla-triggers silence --list`.")
    silencing.end_silence(overview, in_force[silence_id], getuser())
    print(f"Silence {silence_id} has ended. What it held, and is still late, alerts within a minute.", file=out)
