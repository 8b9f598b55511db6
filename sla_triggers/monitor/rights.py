"""
Keeps a monitor from taking what its login may no longer read for what is not there.

The reader leaves out what a login may not read, so a hidden run looks deleted and a hidden asset looks stale. Every
request therefore also asks for a digest of the login's rights. When that changes, the monitor asks whether any DAG or
asset that it watches is hidden. If so, the look fails, and nothing is judged by the answer. What has been deleted is
not hidden, and fails no look.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sla_triggers.facts.metadata import (
    FULL_RIGHTS,
    NAMES_PER_QUERY,
    CannotRead,
    FindHiddenAssets,
    FindHiddenDags,
    GetRights,
)
from sla_triggers.judge.deadline import Subject
from sla_triggers.loop.coroutines import Paused, Steps
from sla_triggers.loop.requests import Ask
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.selection import may_select, subjects_of
from sla_triggers.record.record import Record
from sla_triggers.spec.plan import Plan
from sla_triggers.text.names import short_list

#: This many characters of names fit in one request, even at four bytes for each character.
_CHARACTERS_PER_QUERY = 50_000


class RightsGuard:
    def __init__(self, plan: Plan, record: Record, catalog: Catalog) -> None:
        self._plan, self._record, self._catalog = plan, record, catalog
        #: The last rights under which nothing that the monitor watches was hidden.
        self._sufficient_rights: str | None = None

    async def guard(self, steps: Steps[None]) -> None:
        """Run the steps. Where an answer may have lost something, they get ``CannotRead`` in its place."""
        paused = Paused(steps)
        while request := paused.request:
            try:
                outcome = await (self._ask(request) if isinstance(request, Ask) else request)
            except Exception as error:
                paused.resume(error)
            else:
                paused.resume(outcome)

    async def _ask(self, request: Ask) -> list[Any]:
        answers: list[Any] = await Ask((*request.queries, GetRights()), request.within)
        answers, rights = answers[:-1], answers[-1]
        if rights == self._sufficient_rights:
            return answers
        if rights != FULL_RIGHTS:
            await self._fail_if_hidden(rights)
        if self._sufficient_rights is not None:
            self._catalog.lists_are_outdated = True
        self._sufficient_rights = rights
        return answers

    async def _fail_if_hidden(self, rights: str) -> None:
        login, watched = f"the login of Connection {self._plan.conn_id}", sorted(self._watched())
        dag_ids = [subject.name for subject in watched if not subject.is_asset]
        asset_names = [subject.name for subject in watched if subject.is_asset]
        hidden: list[str] = []
        for query in (*map(FindHiddenDags, _batches(dag_ids)), *map(FindHiddenAssets, _batches(asset_names))):
            names, later_rights = await Ask((query, GetRights()))
            if later_rights != rights:
                raise CannotRead(f"the rights of {login} changed in the middle of a look")
            hidden += [str(Subject(name, isinstance(query, FindHiddenAssets))) for name in names]
        if hidden:
            # This is not ``Misconfigured``, because a new login may well bring the rights back.
            fix = "Let it read them and the DAGs that update those assets, or leave them out of the SLAs"
            raise CannotRead(f"{login} may no longer read {short_list(hidden)}. {fix}")

    def _watched(self) -> set[Subject]:
        """The record knows what was watched before a restart, and the catalog what has come since the last look."""
        rules = self._plan.by_name
        # After damage to its Variable, a monitor remembers only its deadlines.
        remembered = self._record.monitor.first_seen or {key.coverage for key in self._record.deadlines}
        watched = {subject for name, subject in remembered if name in rules and may_select(rules[name], subject)}
        for rule in rules.values():
            if rule.dags or rule.assets:
                subjects, _ = subjects_of(rule, self._catalog, self._record.run.dag_id)
                watched.update(subjects)
        return watched


def _batches(names: Iterable[str]) -> Iterator[tuple[str, ...]]:
    batch: list[str] = []
    characters = 0
    for name in names:
        if len(batch) == NAMES_PER_QUERY or characters + len(name) > _CHARACTERS_PER_QUERY:
            yield tuple(batch)
            batch, characters = [], 0
        batch.append(name)
        characters += len(name)
    if batch:
        yield tuple(batch)
