"""``sla-triggers silence``."""

from __future__ import annotations

import re
import secrets
import sys
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TextIO

import msgspec

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.outside_tasks import database_variables
from sla_triggers.adapters.variables import update_silences
from sla_triggers.model.durations import format_instant
from sla_triggers.model.errors import nearest
from sla_triggers.model.metadata import ListAssets
from sla_triggers.model.names import some_of
from sla_triggers.model.silence import Silence
from sla_triggers.reporting.text import Column, Sheet, printable, write_table


def add_silence(out: TextIO, dags: str, sla: str | None, duration: timedelta, reason: str, downstream: bool) -> int:
    now = clock.now()
    silence = Silence(
        secrets.token_hex(4), re.sub(r"(?i)^(asset|dataset)\s*:\s*", "", dags), sla, now + duration, reason, downstream
    )
    known = all_dag_ids() | {asset.name for asset in DatabaseMetadata().ask_all(ListAssets())}
    if not (covered := sorted(filter(silence.matches, known))):
        hint = f" The nearest is {nearest(silence.dags, known)!r}." if known else ""
        print(printable(f"{dags!r} matches no DAG or asset of this Airflow.{hint}"), file=sys.stderr)
        return 2
    update_silences(database_variables(), lambda listed: [*_others(listed, silence.silence_id, now), silence])
    until = format_instant(silence.until)
    print(printable(f"Silence {silence.silence_id} holds the alerts of {some_of(covered)} until {until}."), file=out)
    return 0


def list_silences(out: TextIO) -> int:
    rows = list(map(msgspec.structs.astuple, _others(update_silences(database_variables()), "", clock.now())))
    if not rows:
        print("Nothing is silenced.", file=out)
        return 0
    columns = [Column("id", "ID"), Column("dags", "DAGs"), Column("sla", "SLA", lambda name: name or "all")]
    downstream = Column("downstream", "Downstream", lambda flag: "yes" if flag else "no")
    write_table(
        Sheet(
            "Silences",
            [*columns, Column("until", "Until", format_instant), Column("reason", "Reason"), downstream],
            rows,
        ),
        out,
    )
    return 0


def end_silence(out: TextIO, silence_id: str) -> int:
    variables, now = database_variables(), clock.now()
    if not any(one.silence_id == silence_id and one.until > now for one in update_silences(variables)):
        print(printable(f"No silence {silence_id!r} is in force. See `sla-triggers silence --list`."), file=sys.stderr)
        return 2
    update_silences(variables, lambda listed: _others(listed, silence_id, now))
    print(f"Silence {silence_id} has ended. What it held, and is still late, alerts within a minute.", file=out)
    return 0


def _others(listed: Sequence[Silence], silence_id: str, now: datetime) -> list[Silence]:
    return [one for one in listed if one.silence_id != silence_id and one.until > now]
