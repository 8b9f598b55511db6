"""The part of a record of any format that reports show. Only that is decoded, since there may be 100,000 records."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from sla_triggers.formats.fields import FORMAT, format_of

Instant: TypeAlias = Annotated[datetime, Meta(tz=True)]


class StoredTask(Struct):
    task_id: str
    map_index: int
    state: str | None


class StoredDelivery(Struct):
    callback: str
    status: str
    error: str | None
    is_held: bool = False
    silence: dict[str, Any] | None = None


class StoredAlert(Struct):
    name: str
    dag_id: str
    run_id: str | None
    event: str
    deadline: Instant
    tasks: list[StoredTask]
    blocking: list[StoredTask]
    asset: str | None = None
    deliveries: tuple[StoredDelivery, ...] = ()
    related: tuple[StoredAlert, ...] = ()


class StoredOutcome(Struct, gc=False):
    """One SLA of a watcher, or one result of a monitor."""

    name: str
    outcome: Literal["pending", "met", "missed", "unknown", "void"]
    reason: str | None
    deadline: Instant | None
    finished_at: Instant | None
    finish_is_exact: bool | None
    closed: bool
    expected_at: Instant | None = None
    limit: float | None = None
    basis: str | None = None
    labels: dict[str, str] | None = None
    target: float | None = None
    # A watcher's.
    alerts: tuple[StoredAlert, ...] = ()
    progress: Raw = Raw()
    # A monitor's.
    dag_id: str | None = None
    asset: str | None = None
    run_id: str | None = None
    counted_from: Instant | None = None
    cause: dict[str, str | None] | None = None


class StoredMonitor(Struct):
    results: list[StoredOutcome]
    alerts: list[StoredAlert]


class StoredRun(Struct, gc=False):
    started_at: Instant


class StoredReport(Struct, gc=False):
    format: Annotated[int, Meta(ge=1, le=FORMAT)]
    dag_id: str
    run: StoredRun
    slas: list[StoredOutcome]
    errors: tuple[str, ...]
    repaired: tuple[StoredAlert, ...] = ()
    monitor: StoredMonitor | None = None


_decoder = Decoder(StoredReport)


def load_for_reports(text: str | bytes) -> StoredReport:
    try:
        return _decoder.decode(text)
    except ValueError:
        format_of("record", json.loads(text))  # Its error is the more helpful, where it applies.
        raise
