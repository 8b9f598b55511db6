"""Values to JSON and back, with msgspec."""

from __future__ import annotations

import base64
import contextlib
import json
import zlib
from collections.abc import Iterator
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, TypeVar

import msgspec

from sla_triggers.text.durations import ANY_TIME, utc, zone_key, zone_of

FORMAT = 4
T = TypeVar("T")


class FormatError(ValueError):
    """Stored data that this release cannot read."""


class DamagedError(FormatError):
    """No release could read it."""


def format_of(kind: str, stored: Any) -> int:
    """Return the format of something stored, or raise if this release cannot read it."""
    found = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(found, int) or found < 1:
        raise DamagedError(f"This is not a {kind} of sla_triggers: it has no format number")
    if found > FORMAT:
        raise FormatError(f"This {kind} has format {found}, from a newer sla_triggers. Upgrade it here too")
    return found


@contextlib.contextmanager
def reading(kind: str) -> Iterator[None]:
    """Turn whatever a malformed value raises into one clear error."""
    try:
        yield
    except FormatError:
        raise
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
        raise DamagedError(f"This {kind} is damaged: {error!r}") from None


def convert(stored: Any, kind: type[T]) -> T:
    """It is not strict, so that a duration can be a number of seconds."""
    return msgspec.convert(stored, kind, strict=False, dec_hook=_decode_other)


def plain(value: Any) -> Any:
    """Return JSON's own types, for people to read. Python 3.10 cannot parse a time that ends in Z."""
    builtins = msgspec.to_builtins(value, builtin_types=(datetime, timedelta), enc_hook=_encode_other)
    return json.loads(
        json.dumps(builtins, default=lambda one: one.isoformat() if isinstance(one, datetime) else one.total_seconds())
    )


def pack(value: Any, *, is_sorted: bool = False) -> str:
    """Compressed JSON. Airflow's serialisers leave it alone, though they give a meaning to some keys of a dict."""
    text = msgspec.json.encode(value, enc_hook=_encode_other, order="deterministic" if is_sorted else None)
    return base64.b64encode(zlib.compress(text)).decode()


def unpack(packed: str) -> Any:
    return json.loads(unzipped(packed))


def unzipped(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))


def to_json(value: Any) -> str:
    return _encoder.encode(value).decode()


def from_json(text: str, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind, strict=False, dec_hook=_decode_other)


def _encode_other(value: Any) -> Any:
    """Time zones, and pendulum's subclasses."""
    if isinstance(value, tzinfo):
        return zone_key(value, ANY_TIME)
    return timedelta(seconds=value.total_seconds()) if isinstance(value, timedelta) else utc(value)


def _decode_other(kind: Any, stored: Any) -> Any:
    """Time zones, and lists of holidays."""
    return zone_of(stored) if kind is tzinfo else frozenset(map(date.fromisoformat, stored))


_encoder = msgspec.json.Encoder(enc_hook=_encode_other)
