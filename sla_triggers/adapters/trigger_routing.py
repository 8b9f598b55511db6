"""Which triggerers may take a trigger: by its queue from Airflow 3.2, and by its team from 3.3."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple

from airflow.configuration import conf
from airflow.models.dag import DagModel
from airflow.models.trigger import Trigger
from sqlalchemy import null, select

from sla_triggers.adapters import clock, config
from sla_triggers.adapters.tables import separate_connection
from sla_triggers.adapters.version import VERSION

#: A triggerer with room takes a trigger well within this time.
_LONG_WAIT = timedelta(seconds=15)


class Routing(NamedTuple):
    queue: str | None
    team: str | None

    def __str__(self) -> str:
        queue = f"of queue {self.queue}" if self.queue else "with no queue"
        return f"{queue}, of team {self.team}" if self.team else queue

    @property
    def flags(self) -> str:
        return (f" --queues {self.queue}" if self.queue else "") + (f" --team-name {self.team}" if self.team else "")


def routings_of(watcher: Any) -> set[Routing]:
    """Return the routings that the watcher's triggers can get, or an empty set if any triggerer will do."""
    has_queues = VERSION >= (3, 2) and conf.getboolean("triggerer", "queues_enabled", fallback=False)
    has_teams = VERSION >= (3, 3) and config.has_teams()
    if not (has_queues or has_teams):
        return set()
    # A deferral from a worker takes the task's queue. A start in the triggerer takes none.
    team = DagModel.get_team_name(watcher.dag_id) if has_teams else None
    from_worker = Routing(watcher.queue if has_queues else None, team)
    return {from_worker, Routing(None, team)} if watcher.start_from_trigger else {from_worker}


def routings_in_use() -> tuple[set[Routing], set[Routing]]:
    """Return the routings of the triggers that a triggerer holds, and of those that have long waited for one."""
    trigger = Trigger.__table__.c
    routings = select(trigger.queue, trigger.team_name if VERSION >= (3, 3) else null()).distinct()
    is_waiting = trigger.triggerer_id.is_(None) & (trigger.created_date < clock.now() - _LONG_WAIT)
    with separate_connection() as connection:
        taken = {Routing(*row) for row in connection.execute(routings.where(trigger.triggerer_id.is_not(None)))}
        waiting = {Routing(*row) for row in connection.execute(routings.where(is_waiting))}
    return taken, waiting
