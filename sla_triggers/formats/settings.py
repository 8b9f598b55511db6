"""The optional settings that a watcher's rule and a monitor's promise have in common."""

from __future__ import annotations

from typing import Any

from sla_triggers.formats.fields import dump_duration, load_duration, without_empty
from sla_triggers.formats.history import dump_learned, load_learned
from sla_triggers.model.plan import Rule
from sla_triggers.model.promise import Promise


def dump_settings(sla: Rule | Promise) -> dict[str, Any]:
    return without_empty(
        {
            "learned": sla.learned and dump_learned(sla.learned),
            "predict": sla.predict,
            "remind_every": dump_duration(sla.remind_every),
            "labels": dict(sorted(sla.labels.items())),
            "target": sla.target,
        }
    )


def load_settings(stored: Any) -> dict[str, Any]:
    """Return them as keywords of either class."""
    return {
        "learned": load_learned(stored["learned"]) if "learned" in stored else None,
        "predict": stored.get("predict", 0),
        "remind_every": load_duration(stored.get("remind_every")),
        "labels": stored.get("labels", {}),
        "target": stored.get("target"),
    }
