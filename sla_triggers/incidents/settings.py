"""The settings of the incident rules. Watchers and monitors have the same rules, and differ only here."""

from __future__ import annotations

from datetime import timedelta
from typing import NamedTuple

from sla_triggers.spec.plan import Plan


class IncidentSettings(NamedTuple):
    #: The labels that tell audiences apart. None stands for all labels but the runbook.
    group_by: tuple[str, ...] | None
    repeat_after: timedelta | None
    #: Each check has one incident, which all of its callbacks share, and no miss is a repeat of another. This is a
    #: watcher's "one message for each SLA and run". Without it, an incident lasts through many runs.
    is_per_run: bool

    @classmethod
    def of(cls, plan: Plan) -> IncidentSettings:
        return cls(plan.group_by, plan.repeat_after, is_per_run=not plan.is_monitor)
