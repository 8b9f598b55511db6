"""The past runs of the DAGs for which a monitor learns a limit or forecasts. They are read beside the looks."""

from __future__ import annotations

from collections.abc import Iterable

from sla_triggers.model.history import PastRun
from sla_triggers.model.plan import Plan
from sla_triggers.watch.background import Background
from sla_triggers.watch.history import HistoryKeeper
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import Start, Steps, Work


class Histories:
    def __init__(self, plan: Plan, journal: Journal, start: Start) -> None:
        self._keeper, self._journal = HistoryKeeper(plan, journal, start), journal
        self._known: dict[str, list[PastRun]] = {}
        self._to_read: dict[str, None] = {}
        self.background = Background()
        #: The DAGs whose history has come since a look last emptied this.
        self.arrived: set[str] = set()

    def of(self, dag_id: str) -> list[PastRun] | None:
        """Return None while it is on its way."""
        if dag_id not in self._known:
            self._to_read[dag_id] = None
        return self._known.get(dag_id)

    def refresh(self, dag_ids: Iterable[str]) -> None:
        self._to_read |= {dag_id: None for dag_id in dag_ids if dag_id in self._known}

    def next_request(self) -> Work | None:
        if self.background.is_idle and self._to_read:
            self.background.begin(self._read(next(iter(self._to_read))))
        return self.background.next_request()

    def _read(self, dag_id: str) -> Steps[None]:
        history = self._known.get(dag_id) or (yield from self._keeper.update(dag_id)) or []
        try:
            history = yield from self._keeper.look_back(dag_id, history, None, lambda: True)
        except Exception as error:
            self._journal.warn_once("Past runs could not be read, which costs limits and forecasts.", error)
        self.arrived |= {dag_id} - self._known.keys()
        self._known[dag_id] = history
        del self._to_read[dag_id]
