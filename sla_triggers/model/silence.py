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

    def covers(self, alert: SlaAlert, raised_in: str) -> bool:
        """
        A monitor's message is held only if all of the alerts in it are.

        :param raised_in: The DAG of the watcher. Naming a monitor exactly holds all of its alerts.
        """
        return all(
            (self.sla is None or self.sla.casefold() == one.name.casefold())
            and (self.dags == raised_in or self.matches(one.dag_id) or self.matches(one.asset or one.dag_id))
            for one in (alert, *alert.related)
        )

    def matches(self, name: str) -> bool:
        return name == self.dags or fnmatchcase(name, self.dags)
