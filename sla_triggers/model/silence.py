"""A time in which some alerts are held."""

from __future__ import annotations

from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from sla_triggers.model.alert import SlaAlert

LONGEST_SILENCE = timedelta(days=30)


class Silence(NamedTuple):
    silence_id: str
    #: A glob over DAG ids and asset names.
    dags: str
    sla: str | None
    until: datetime
    reason: str

    def covers(self, alert: SlaAlert) -> bool:
        """A monitor's message is held only if all of the alerts in it are."""
        return all(self.applies_to(one.dag_id, one.asset, one.name) for one in (alert, *alert.related))

    def applies_to(self, dag_id: str, asset: str | None, sla: str) -> bool:
        is_named = self.sla is None or self.sla.casefold() == sla.casefold()
        return is_named and any(fnmatchcase(name, self.dags) for name in (dag_id, asset) if name)
