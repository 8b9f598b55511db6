"""Time zones whose clocks change when a test likes, since a real stack cannot wait for March."""

import struct


def write_zone(file, change_at, hours_before, hours_after):
    """Write a version 2 TZif file (RFC 8536) with one change of offset."""
    abbreviation = b"TST\0"
    offsets = b"".join(struct.pack(">lBB", hours * 3600, 0, 0) for hours in (hours_before, hours_after)) + abbreviation

    def header(changes):
        return b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, changes, 2, len(abbreviation))

    change = struct.pack(">qB", int(change_at.timestamp()), 1)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(header(0) + offsets + header(1) + change + offsets + b"\n\n")
