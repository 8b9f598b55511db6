"""
A large monitor's record, stored as a base and the changes since.

Each save overwrites the changes, so they grow. Once more has been written as changes than a base takes, the next save
writes a new base. Changes name their base, so whatever a crash or a second writer leaves is some earlier, whole record.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from sla_triggers.record.codec import pack, reading, unpack, unzipped
from sla_triggers.record.record import Record
from sla_triggers.record.stored_record import load_monitor_record
from sla_triggers.text.ids import stable_id

#: A base that is smaller than this is simply written again.
_SMALL = 8_000


@dataclass
class BaseRecord:
    """Describes the last full copy of the record that was written."""

    digest: str
    size: int
    #: The position of each line, by its hash, which takes a tenth of the memory.
    positions: dict[int, int]
    #: The total size of the changes that have been written since this base.
    written_since: int = 0

    @classmethod
    def of(cls, packed: str, whole: dict[str, Any]) -> BaseRecord:
        positions = {hash(line): position for position, line in enumerate(whole.get("lines", ()))}
        return cls(stable_id(packed), len(packed), positions)

    @property
    def is_large(self) -> bool:
        return self.size >= _SMALL

    def is_worth_keeping(self) -> bool:
        return self.written_since < self.size

    def changes_to(self, whole: dict[str, Any]) -> str | None:
        """Return the packed changes and count them as written, or return None if it is time for a new base."""
        if not self.is_large:
            return None
        lines = {hash(line): line for line in whole["lines"]}
        added = [line for key, line in lines.items() if key not in self.positions]
        dropped = [position for key, position in self.positions.items() if key not in lines]
        packed = pack(whole | {"lines": added, "base": [self.digest, self.written_since, dropped]})
        self.written_since += len(packed)
        return packed if self.is_worth_keeping() else None

    def with_changes(self, base_record: dict[str, Any], changes: dict[str, Any], size: int) -> dict[str, Any]:
        """Apply the changes, unless they were made to another base."""
        digest, written_before, dropped_positions = changes.pop("base")
        if digest != self.digest:
            return base_record
        self.written_since = written_before + size
        dropped = set(dropped_positions)
        kept = [line for position, line in enumerate(base_record["lines"]) if position not in dropped]
        return changes | {"lines": kept + changes["lines"]}


def unpack_without_alerts(packed: str) -> Any:
    """Unpack all but the alerts and results, which are most of a record in an outage. The XComs also have them."""
    parts = msgspec.json.decode(unzipped(packed), type=dict[str, msgspec.Raw])
    if "lines" not in parts:  # An older format keeps its state among them.
        return unpack(packed)
    parts["monitor"] = msgspec.Raw('{"results": [], "alerts": [], "is_over": false}')
    return {key: msgspec.json.decode(part) for key, part in parts.items()}


def load_monitor(
    packed: str, read_changes: Callable[[], str | None], decode: Callable[[str], Any] = unpack
) -> tuple[Record, BaseRecord]:
    with reading("record"):
        whole = decode(packed)
        base = BaseRecord.of(packed, whole)
    changes = read_changes() if base.is_large else None
    with reading("record"):
        whole = base.with_changes(whole, decode(changes), len(changes)) if changes else whole
        return load_monitor_record(whole), base
