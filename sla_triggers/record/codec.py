"""Values to JSON and back, with msgspec."""

from __future__ import annotations

import base64
import contextlib
import json
import zlib
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, TypeVar

import msgspec

from sla_triggers.text.durations import ANY_TIME, utc, zone_key, zone_of

FORMAT = 4
T = TypeVar("T")
_SCALARS = frozenset({str, int, float, bool, type(None)})


class FormatError(ValueError):
    """Stored data that this release cannot read."""


class DamagedError(FormatError):
    """Stored data that no release could read."""


def format_of(kind: str, stored: Any) -> int:
    """Return the format of something stored, or raise if this release cannot read it."""
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int) or version < 1:
        raise DamagedError(f"This is not a {kind} of sla_triggers: it has no format number")
    if version > FORMAT:
        raise FormatError(f"This {kind} has format {version}, from a newer sla_triggers. Upgrade it here too")
    return version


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
    """Turn JSON's types into ``kind``. The conversion is not strict, so that a duration can be a number of seconds."""
    return msgspec.convert(stored, kind, strict=False, dec_hook=_decode_hook)


def plain(value: Any) -> Any:
    """Return a value in JSON's own types, for people to read."""
    builtins = msgspec.to_builtins(value, builtin_types=(datetime, timedelta), enc_hook=_encode_hook, str_keys=True)
    return _with_plain_times(builtins)


def _with_plain_times(value: Any) -> Any:
    """Change dicts in place. msgspec would end a time in Z, which Python 3.10 cannot parse."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(item) not in _SCALARS:
                value[key] = _with_plain_times(item)
        return value
    if kind is tuple or kind is list:
        return list(map(_with_plain_times, value)) if value else []
    if isinstance(value, datetime):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else value


def pack(value: Any, *, is_sorted: bool = False) -> str:
    """Return compressed JSON as text. Airflow's serialisers leave text alone, but give a meaning to some dict keys."""
    text = msgspec.json.encode(value, enc_hook=_encode_hook, order="deterministic" if is_sorted else None)
    return base64.b64encode(zlib.compress(text)).decode()


def unpack(packed: str) -> Any:
    return json.loads(unzipped(packed))


def unzipped(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))


def to_json_lines(values: Iterable[Any]) -> list[str]:
    return _encoder.encode_lines(values).decode().split("\n")[:-1]


def from_json(text: str, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind, strict=False, dec_hook=_decode_hook)


def _encode_hook(value: Any) -> Any:
    """Encode what msgspec cannot: time zones, and pendulum's subclasses of datetime and timedelta."""
    if isinstance(value, tzinfo):
        return zone_key(value, ANY_TIME)
    return timedelta(seconds=value.total_seconds()) if isinstance(value, timedelta) else utc(value)


def _decode_hook(kind: Any, stored: Any) -> Any:
    """Decode the two stored types that msgspec cannot: a time zone, and a set of holidays."""
    return zone_of(stored) if kind is tzinfo else frozenset(map(date.fromisoformat, stored))


_encoder = msgspec.json.Encoder(enc_hook=_encode_hook)
