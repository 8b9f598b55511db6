"""``sla-triggers silence``."""

from __future__ import annotations

import argparse
from typing import TextIO

from airflow.utils.platform import getuser

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.facts.metadata import ListAssets
from sla_triggers.incidents.silence import Silence
from sla_triggers.reporting import silencing
from sla_triggers.reporting.present import Present
from sla_triggers.reporting.text import Column, Sheet, printable, write_table
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.text.durations import format_instant
from sla_triggers.text.errors import nearest
from sla_triggers.text.names import some_of


def silence(out: TextIO, options: argparse.Namespace) -> int:
    present = Present(clock.now(), Visibility(), seconds=0)
    if options.dags:
        _add(out, present, options)
    elif options.end:
        _end(out, present, options.end)
    else:
        _list(out, present)
    return 0


def _add(out: TextIO, present: Present, options: argparse.Namespace) -> None:
    flags = {
        "until_recovered": options.until_recovered,
        "downstream": options.downstream,
        "only_incidents": options.incident,
    }
    new = silencing.new_silence(
        present, options.dags, options.sla, options.duration, options.reason or "", getuser(), **flags
    )
    dag_ids, assets = silencing.covered_by(new)
    if not (covered := sorted(dag_ids | {one.name for one in assets})):
        known = all_dag_ids() | {asset.name for asset in DatabaseMetadata().ask_all(ListAssets())}
        hint = f" The nearest is {nearest(new.dags, known)!r}." if known else ""
        raise ValueError(f"{options.dags!r} matches no DAG or asset of this Airflow.{hint}")
    silencing.add_silence(present, new)
    what = "stops the reminders and repeats" if new.until_recovered else "holds the alerts"
    print(printable(f"Silence {new.silence_id} {what} of {some_of(covered)} until {_until(new)}."), file=out)


def _until(one: Silence) -> str:
    return "it recovers" if one.until_recovered else format_instant(one.until)


def _list(out: TextIO, present: Present) -> None:
    rows = [
        (
            one.silence_id,
            one.dags,
            one.sla or "all",
            _until(one),
            one.reason,
            "yes" if one.downstream else "no",
            one.made_by,
        )
        for one in present.silences
    ]
    if rows:
        headings = "ID", "DAGs", "SLA", "Until", "Reason", "Downstream", "By"
        write_table(Sheet("Silences", [Column(one, one) for one in headings], rows), out)
    else:
        print("Nothing is silenced.", file=out)


def _end(out: TextIO, present: Present, silence_id: str) -> None:
    if not (found := next((one for one in present.silences if one.silence_id == silence_id), None)):
        raise ValueError(f"No silence {silence_id!r} is in force. See `sla-triggers silence --list`.")
    silencing.end_silence(present, found, getuser())
    print(f"Silence {silence_id} has ended. What it held, and is still late, alerts within a minute.", file=out)
