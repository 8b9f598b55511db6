"""Finds the monitor's deadlines that are downstream of a cause, and have not yet passed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from typing import TypeAlias

from sla_triggers.facts.graph import reachable
from sla_triggers.facts.metadata import ListOutputs, Sensor
from sla_triggers.facts.snapshot import NEVER
from sla_triggers.judge.alert import AtRisk
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.deadline import Deadline, Subject
from sla_triggers.monitor.look import Look
from sla_triggers.spec.labels import named_owner

#: The tasks of a DAG that are held up.
_HeldUp: TypeAlias = frozenset[str]
#: Stands for all of a DAG's tasks, so that its graph need not be read. No task has this id.
_ALL_TASKS: _HeldUp = frozenset("*")


class AtRiskSearch:
    """Serves all the alerts of one look, once that look has judged its deadlines."""

    def __init__(self, look: Look) -> None:
        self._look, self._catalog = look, look.catalog

    @cached_property
    def _pending(self) -> Mapping[Subject, list[Deadline]]:
        """The deadlines that are yet to come. An SLA that is past a deadline already is not merely at risk."""
        deadlines, now = self._look.deadlines.values(), self._look.now
        overdue = (deadline for deadline in deadlines if deadline.open_misses and _due_at(deadline) <= now)
        late = {(deadline.sla, deadline.key.subject) for deadline in overdue}
        pending = defaultdict(list)
        for deadline in deadlines:
            is_ahead = (deadline.is_pending or deadline.open_misses) and (deadline.worst.due_at or now) > now
            if is_ahead and (deadline.sla, deadline.key.subject) not in late:
                pending[deadline.key.subject].append(deadline)
        return pending

    async def downstream_of(self, cause: Cause, own: Deadline) -> list[AtRisk]:
        """Return the next deadline of each SLA and subject, the nearest first. ``own`` is the alert's, and left out."""
        topics = {(deadline.sla, subject) for subject, deadlines in self._pending.items() for deadline in deadlines}
        if cause.dag_id is None or topics <= {(own.sla, own.key.subject)}:
            return []
        nearest: dict[tuple[str, Subject], Deadline] = {}
        for subject, tasks in (await self._held_up_by(cause.dag_id, cause.task_id)).items():
            for deadline in sorted(self._pending.get(subject, ()), key=_due_at):
                if _could_be_held_up_by(deadline, cause, self._look) and await self._watches_any(deadline, tasks):
                    nearest.setdefault((deadline.sla, subject), deadline)
        nearest.pop((own.sla, own.key.subject), None)
        return list(map(_at_risk, sorted(nearest.values(), key=lambda deadline: (_due_at(deadline), deadline.key))))

    async def _held_up_by(self, dag_id: str, task_id: str | None) -> dict[Subject, _HeldUp]:
        """Go downstream one layer of DAGs at a time, so that each layer costs one request."""
        held_up: dict[Subject, _HeldUp] = defaultdict(frozenset)
        layer = {dag_id: await self._from_task_on(dag_id, task_id)}
        while layer:
            await self._catalog.ask_together([ListOutputs(name) for name in layer])
            following: dict[str, _HeldUp] = defaultdict(frozenset)
            for name, tasks in layer.items():
                held_up[Subject(name)] |= tasks
                for output in await self._catalog.ask_all(ListOutputs(name)):
                    if _includes(tasks, [output.task_id]):
                        held_up[Subject(output.asset, is_asset=True)] = _ALL_TASKS
                        following |= dict.fromkeys(output.consumers, _ALL_TASKS)
                for linked, linked_tasks in await self._linked_dags(name, tasks):
                    following[linked] |= linked_tasks
            layer = {name: tasks for name, tasks in following.items() if not tasks <= held_up[Subject(name)]}
        return held_up

    async def _linked_dags(self, dag_id: str, tasks: _HeldUp) -> list[tuple[str, _HeldUp]]:
        """Return the DAGs that these tasks trigger, and those whose sensors wait for them."""
        linked = []
        for link in await self._catalog.links_from(dag_id):
            if not isinstance(link, Sensor):
                if _includes(tasks, [link.task_id]):
                    linked.append((link.triggered, _ALL_TASKS))
            elif await self._is_sensor_held_up(link, tasks):
                linked.append((link.dag_id, await self._from_task_on(link.dag_id, link.task_id)))
        return linked

    async def _is_sensor_held_up(self, sensor: Sensor, tasks: _HeldUp) -> bool:
        graph = await self._catalog.graph(sensor.dag_id)
        link = graph.other_dags.get(sensor.task_id) if graph else None
        return await self._includes_any_of(sensor.awaited_dag_id, (link and link.awaited) or (), tasks)

    async def _watches_any(self, deadline: Deadline, tasks: _HeldUp) -> bool:
        return await self._includes_any_of(deadline.key.subject.name, self._look.rules[deadline.sla].watch, tasks)

    async def _includes_any_of(self, dag_id: str, watch: tuple[str, ...], tasks: _HeldUp) -> bool:
        graph = await self._catalog.graph(dag_id) if watch and not tasks >= _ALL_TASKS else None
        return graph is None or _includes(tasks, graph.select_existing(watch).tasks)

    async def _from_task_on(self, dag_id: str, task_id: str | None) -> _HeldUp:
        graph = await self._catalog.graph(dag_id) if task_id else None
        return frozenset(reachable([task_id], graph.downstream)) if graph and task_id else _ALL_TASKS


def _includes(held_up: _HeldUp, task_ids: Collection[str]) -> bool:
    return held_up >= _ALL_TASKS or not held_up.isdisjoint(task_ids)


def _could_be_held_up_by(deadline: Deadline, cause: Cause, look: Look) -> bool:
    """Trouble in one run holds up neither the DAG's other runs, nor a deadline whose data is all yet to come."""
    if cause.run_id is None:
        return True
    if deadline.needs and deadline.needs.earliest_update > look.now:
        return False
    is_of_same_dag = deadline.key.subject == Subject(str(cause.dag_id))
    return not is_of_same_dag or deadline.is_update or deadline.run_id == cause.run_id


def _due_at(deadline: Deadline) -> datetime:
    return deadline.worst.due_at or NEVER


def _at_risk(deadline: Deadline) -> AtRisk:
    subject = deadline.key.subject
    dag_id, asset = (None, subject.name) if subject.is_asset else (subject.name, None)
    return AtRisk(deadline.sla, _due_at(deadline), dag_id, asset, named_owner(deadline.labels))
