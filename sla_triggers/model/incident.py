"""A miss that was still open when its watcher ended."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sla_triggers.model.plan import Plan
from sla_triggers.model.progress import Progress
from sla_triggers.model.snapshot import Run


@dataclass(frozen=True)
class OpenIncident:
    """Holds all that another watcher needs to see the repair and send the recovery."""

    #: Of that one SLA, as it was.
    plan: Plan
    #: The SLA's place in its watcher's list.
    position: int
    run: Run
    #: Only the check that was missed.
    progress: Progress
    incident_id: str
    #: The run whose watcher is sending the recovery, and since when.
    claimed_by: str | None = None
    claimed_at: datetime | None = None

    @property
    def dag_id(self) -> str:
        return self.plan.companion_of.dag_id if self.plan.companion_of else self.run.dag_id

    @property
    def missed_at(self) -> datetime:
        return self.progress.worst.missed_at or self.run.started_at
