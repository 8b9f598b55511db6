"""A time in which some alerts are held."""

from __future__ import annotations

from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sla_triggers.model.alert import SlaAlert

LONGEST_SILENCE = timedelta(days=30)


class Silence(Struct, frozen=True):
    silence_id: str = msgspec.field(name="id")
    #: A glob over DAG ids and asset names.
    dags: str
    sla: str | None
    until: Annotated[datetime, Meta(tz=True)]
    reason: str
    #: It also holds every alert whose cause is one of its DAGs.
    downstream: bool = False

    def covers(self, alert: SlaAlert, raised_in: str) -> bool:
        """:param raised_in: The DAG of the watcher. Naming a monitor exactly holds all of its alerts."""
        cause = alert.cause.dag_id if alert.cause and self.downstream else None
        names = filter(None, (alert.dag_id, alert.asset, *alert.producers, cause))
        is_named = self.dags == raised_in or any(map(self.matches, names))
        return is_named and (self.sla is None or self.sla.casefold() == alert.name.casefold())

    def matches(self, name: str) -> bool:
        return name == self.dags or fnmatchcase(name, self.dags)
