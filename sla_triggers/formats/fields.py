"""The format number, and how times are stored."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, overload

FORMAT = 3


class FormatError(ValueError):
    """Stored data that this release cannot read."""


def format_of(kind: str, stored: Any) -> int:
    """Return the format of something stored, or raise if this release cannot read it."""
    found = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(found, int) or found < 1:
        raise FormatError(f"This is not a {kind} of sla_triggers: it has no format number")
    if found > FORMAT:
        raise FormatError(f"This {kind} has format {found}, from a newer sla_triggers. Upgrade it here too")
    return found


@overload
def dump_instant(instant: datetime) -> str: ...
@overload
def dump_instant(instant: None) -> None: ...
def dump_instant(instant: datetime | None) -> str | None:
    return instant.isoformat() if instant else None


@overload
def load_instant(text: str) -> datetime: ...
@overload
def load_instant(text: None) -> None: ...
def load_instant(text: str | None) -> datetime | None:
    return None if text is None else datetime.fromisoformat(text)


def dump_duration(duration: timedelta | None) -> float | None:
    return None if duration is None else duration.total_seconds()


def load_duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=seconds)


def pack(stored: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(stored, separators=(",", ":")).encode())).decode()


def unpack(packed: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed)))


def without_empty(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what a reader takes as the default, since a record can hold thousands of small objects."""
    return {key: value for key, value in stored.items() if value}
