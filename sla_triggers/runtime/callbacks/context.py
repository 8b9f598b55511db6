"""What callbacks find in their context, wherever they run."""

from __future__ import annotations

from typing import Any

from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.snapshot import Run


def alert_context(alert: SlaAlert, run: Run) -> dict[str, Any]:
    """A run with no logical date still gets a ``ds``, so that a template does not cost it its alert."""
    return {
        "sla": alert,
        "dag_id": alert.dag_id,
        "run_id": alert.run_id,
        "logical_date": run.logical_date,
        "ds": (run.logical_date or run.scheduled_start).date().isoformat(),
    }
