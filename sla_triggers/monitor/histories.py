"""The past runs of the DAGs for which a monitor learns a limit or forecasts. They are read in the background."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from sla_triggers.forecast.past_runs import PastRun
from sla_triggers.loop.alert_details import read_recent_history
from sla_triggers.loop.coroutines import Background
from sla_triggers.loop.history_keeper import HistoryKeeper
from sla_triggers.loop.requests import Operation, Start
from sla_triggers.record.journal import Journal


class Histories:
    def __init__(self, journal: Journal, start: Start) -> None:
        self._keeper = HistoryKeeper(journal, start)
        self._known: dict[str, list[PastRun]] = {}
        #: The last few runs of the other DAGs for which an alert has needed usual times.
        self._recent: dict[str, list[PastRun]] = {}
        self._to_read: dict[str, None] = {}
        self.background = Background()
        #: The DAGs whose history has been read for the first time, or has been awaited. Each look empties this set.
        self.newly_read: set[str] = set()
        #: The DAGs with a deadline that waits for their history to grow.
        self.too_short: set[str] = set()

    def of(self, dag_id: str) -> list[PastRun] | None:
        """Return the DAG's past runs. If they have not been read yet, ask for them and return None."""
        if dag_id not in self._known:
            self._to_read[dag_id] = None
        return self._known.get(dag_id)

    async def whole(self, dag_id: str) -> list[PastRun]:
        """Return what ``of`` does, but no runs while they are yet to be read."""
        return self.of(dag_id) or []

    async def recent(self, dag_id: str) -> list[PastRun]:
        """Return enough past runs to tell what is usual. They are read at once unless the whole history is at hand."""
        if dag_id not in self._known and dag_id not in self._recent:
            self._recent[dag_id] = await read_recent_history(dag_id)
        return self._known.get(dag_id) or self._recent.get(dag_id, [])

    @property
    def is_look_waiting(self) -> bool:
        """True if a look has had to do without a history, which has come since or is on its way."""
        return bool(self.newly_read) or any(map(self._is_awaited, self._to_read))

    def _is_awaited(self, dag_id: str) -> bool:
        return dag_id not in self._known or dag_id in self.too_short

    def refresh(self, dag_ids: Iterable[str]) -> None:
        for dag_id in dag_ids:
            self._recent.pop(dag_id, None)
            if dag_id in self._known:
                self._to_read[dag_id] = None

    def next_request(self) -> Operation[Any] | None:
        if self.background.is_idle and self._to_read:
            self.background.begin(self._read(next(iter(self._to_read))))
        return self.background.next_request()

    async def _read(self, dag_id: str) -> None:
        history = await self._keeper.load(dag_id, task_ids=None, has_time=lambda: True, enough=math.inf)
        if self._is_awaited(dag_id):
            self.newly_read.add(dag_id)
        self.too_short.discard(dag_id)
        self._known[dag_id] = history or self._known.get(dag_id, [])
        del self._to_read[dag_id]
