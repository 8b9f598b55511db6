"""Plays timelines through the judge, with times as seconds from T0."""

import itertools
import json
from datetime import datetime, timedelta, timezone

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.snapshot import Instance, Run, Snapshot, Times
from sla_triggers.incidents.audiences import Audiences
from sla_triggers.incidents.grouping import Grouping, LookFacts
from sla_triggers.judge.deadline import Deadline
from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.runs import judge_run
from sla_triggers.record.stored_plan import pack_plan, unpack_plan
from sla_triggers.record.stored_record import dump_record, load_record
from sla_triggers.spec.plan import Options
from sla_triggers.spec.planning import build_plan
from sla_triggers.spec.sla import Sla, resolve_slas
from sla_triggers.watcher.start import open_record, resolve_due, slas_to_resolve

T0 = datetime(2026, 1, 5, 2, tzinfo=timezone.utc)


def at(seconds):
    return None if seconds is None else T0 + timedelta(seconds=seconds)


def graph(*chains, **keywords):
    """Each chain is like "a b c", for a >> b >> c."""
    upstream, downstream = {}, {}
    for chain in map(str.split, chains):
        for task_id in chain:
            upstream.setdefault(task_id, set()), downstream.setdefault(task_id, set())
        for parent, child in itertools.pairwise(chain):
            upstream[child].add(parent), downstream[parent].add(child)
    return Graph("sales", upstream, downstream, **keywords)


def a_run(start=0, **facts):
    usual = {"dag_id": "sales", "run_id": "r1", "watcher_id": "sla", "run_type": "scheduled", "scheduled_start": T0}
    return Run(**usual | facts, started_at=at(start))


class Watch:
    def __init__(self, slas, shape=None, run=None, outside=None, stored=None, **options):
        slas = {sla.name: sla for sla in resolve_slas(slas, Sla())}
        self.plan = build_plan(list(slas.values()), shape or graph("a"), Options(**options), outside)
        run = run or a_run()
        resolved = {name: _resolve(slas[name]) for name in slas_to_resolve(self.plan, run, stored)}
        self.record = open_record(self.plan, run, stored, resolved)
        self.alerts = []

    def look(self, seconds, *, takes=0, run_state=None, times=Times.NOTHING, **states):
        """A state is text, (state, start, end) or a dict; a mapped task has a list. Returns the new alerts in short."""
        tasks = {task_id: _instances(task_id, given) for task_id, given in states.items()}
        snapshot = Snapshot(at(seconds), at(seconds + takes), tasks, run_state)
        self.verdict = judge_run(self.plan, self.record.run, self.record.deadlines.values(), snapshot, times=times)
        record = self.record
        record.deadlines |= {deadline.key: deadline for deadline in self.verdict.deadlines}
        look = LookFacts(at(seconds))
        grouping = Grouping(record.incidents, record.storms, Audiences(self.plan), self.plan.by_name, look)
        for message in itertools.chain.from_iterable(grouping.messages_in_turns(self.verdict.alerts)):
            record.outbox.add(*message)
        self.alerts += self.verdict.alerts
        return [(alert.event, alert.reason) for alert in self.verdict.alerts]

    def restart(self):
        """Keep only what a restarted trigger would have."""
        self.plan = unpack_plan(pack_plan(self.plan))
        self.record = open_record(
            self.plan, self.record.run, load_record(json.loads(json.dumps(dump_record(self.record))))
        )

    @property
    def next_look(self):
        """The moment that the loop's next read is asked for."""
        return next_look(self.plan.options.recovery_timeout, self.record.deadlines.values())

    @property
    def sla(self):
        return dump_record(self.record)["slas"][0]

    @property
    def outcome(self):
        return self.sla["outcome"]


def deadline_of(record, sla):
    return record.deadlines[Deadline.of_run(record.run, sla).key]


def _instances(task_id, given):
    if isinstance(given, list):
        return [_instance(task_id, map_index, state) for map_index, state in enumerate(given)]
    return [_instance(task_id, -1, given)]


def _instance(task_id, map_index, given):
    if isinstance(given, dict):
        return Instance(task_id, map_index, **given)
    state, start, end = given if isinstance(given, tuple) else (given, None, None)
    return Instance(task_id, map_index, state, at(start), at(end), start_is_first=start is not None)


def names(tasks):
    return [task.task_id if task.map_index < 0 else f"{task.task_id}[{task.map_index}]" for task in tasks]


def _resolve(sla):
    try:
        return resolve_due(sla, timezone.utc, str, {})
    except ValueError as error:
        return str(error)
