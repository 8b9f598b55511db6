"""Silences as JSON: in their Variable, and in the record of a delivery that one has held."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sla_triggers.formats.fields import FORMAT, dump_instant, format_of
from sla_triggers.model.durations import utc
from sla_triggers.model.silence import Silence


def dump_silences(silences: Sequence[Silence]) -> str:
    return json.dumps({"format": FORMAT, "silences": list(map(dump_silence, silences))})


def load_silences(text: str) -> list[Silence]:
    stored = json.loads(text)
    format_of("list of silences", stored)
    return list(map(load_silence, stored["silences"]))


def dump_silence(one: Silence) -> dict[str, Any]:
    return {
        "id": one.silence_id,
        "dags": one.dags,
        "sla": one.sla,
        "until": dump_instant(one.until),
        "reason": one.reason,
    }


def load_silence(stored: Any) -> Silence:
    # The Variable can be edited by hand, and what is wrong in it must fail here and not beside an alert.
    sla, until = stored["sla"], utc(datetime.fromisoformat(stored["until"]))
    return Silence(str(stored["id"]), str(stored["dags"]), sla and str(sla), until, str(stored["reason"]))
