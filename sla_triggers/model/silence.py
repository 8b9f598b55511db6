"""A time in which some alerts are held."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sla_triggers.model.alert import Cause, SlaAlert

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
    #: An acknowledgement names the incidents that were open. It stops their reminders and repeats, and nothing else.
    incident_ids: tuple[str, ...] = ()
    #: The user who made it.
    made_by: str = ""

    @property
    def until_recovered(self) -> bool:
        return bool(self.incident_ids)

    def covers(self, alert: SlaAlert, raised_in: str) -> bool:
        """:param raised_in: The DAG of the watcher. Naming a monitor exactly holds all of its alerts."""
        names = alert.dag_id, alert.asset, *alert.producers
        return not self.until_recovered and self.is_about(alert.name, names, alert.cause, raised_in)

    def acknowledges(self, message: SlaAlert) -> bool:
        return message.incident_id in self.incident_ids and bool(message.reminder or message.repeat)

    def is_about(self, sla: str, names: Iterable[str | None], cause: Cause | None, raised_in: str) -> bool:
        """:param names: The late DAG, or the late asset with its producers."""
        every = filter(None, (*names, cause.dag_id if cause and self.downstream else None))
        is_named = self.dags == raised_in or any(map(self.matches, every))
        return is_named and (self.sla is None or self.sla.casefold() == sla.casefold())

    def matches(self, name: str) -> bool:
        return name == self.dags or fnmatchcase(name, self.dags)
