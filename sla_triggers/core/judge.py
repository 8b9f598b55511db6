"""
The one function that decides lateness. The trigger, the worker and ``simulate`` all call it.

The rules:

1. A miss needs proof: an exact end after the deadline, a run that started after the deadline, or a read requested
   at or after the deadline that shows outstanding work. An end on the deadline is in time.
2. Work that is first seen done, with no exact time, is met up to ``GRACE`` after the deadline and unknown after that.
   Unknown alerts nobody.
3. A failure is a miss at once, a miss at the deadline, or void, as ``if_failed`` says.
4. A case warns at most once, misses at most once and recovers at most once, in that order.
5. After a miss a case stays open until the work ends, to learn how late it was.
6. Only a pending outcome ever changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sla_triggers.core.alerts import SlaAlert, TaskState, identify, summarise
from sla_triggers.core.evidence import Evidence, Finding, Step
from sla_triggers.core.graph import reachable
from sla_triggers.core.plan import Plan, Rule, check_size
from sla_triggers.core.progress import SHARED, Case, Progress
from sla_triggers.core.schedule import next_look
from sla_triggers.core.shared_deadline import judge_shared_deadline
from sla_triggers.core.snapshot import ENDED, Instance, Run, Snapshot
from sla_triggers.core.task_clock import judge_task_clock
from sla_triggers.core.words import Event


@dataclass(frozen=True)
class Verdict:
    progress: Mapping[str, Progress]
    alerts: Sequence[SlaAlert]
    #: The next moment that must have a look, whatever the polling interval.
    wake_at: datetime | None
    #: Tasks whose exact times would settle an SLA that was left as it was. Only with ``can_ask``.
    doubts: frozenset[str]


def judge(
    plan: Plan, run: Run, progress: Mapping[str, Progress], snapshot: Snapshot, *, can_ask: bool = False
) -> Verdict:
    """
    Judge every open SLA by one snapshot, which carries the time.

    :param can_ask: The caller can get exact times, so leave doubtful SLAs undecided and name their tasks.
    """
    evidence = Evidence(plan, run, snapshot, can_ask)
    open_rules = [rule for rule in plan.rules if not progress[rule.name].closed]
    check_size(sum(len(evidence.instances(task_id)) for rule in open_rules for task_id in rule.tasks))
    blockers = _Blockers(evidence)
    after = dict(progress)
    alerts: list[SlaAlert] = []
    doubts: set[str] = set()
    for rule in open_rules:
        sla = progress[rule.name]
        cases = dict(sla.cases)
        for key, case in sla.cases.items():
            if case.closed:
                continue
            step = _step(rule, key, sla, case, evidence)
            cases[key] = step.case
            alerts += (_alert(rule, key, step.case, finding, evidence, blockers) for finding in step.findings)
            if step.in_doubt:
                doubts.update(rule.tasks if key == SHARED else [key])
        after[rule.name] = replace(sla, cases=cases)
    alerts.sort(key=lambda alert: (alert.event == Event.RECOVERY, alert.deadline))
    return Verdict(after, alerts, next_look(plan, after), frozenset(doubts))


def tasks_to_read(plan: Plan, progress: Mapping[str, Progress]) -> tuple[frozenset[str], frozenset[str]]:
    """Return the tasks that a routine look needs, and those for a look that may have to name what blocks them."""
    if plan.outside and plan.outside.fail_fast:
        return frozenset(plan.upstream), frozenset(plan.upstream)
    undecided = frozenset(
        task_id
        for rule in plan.rules
        for key, case in progress[rule.name].cases.items()
        if not case.closed
        for task_id in (rule.tasks if key == SHARED else [key])
    )
    return undecided, frozenset(reachable(undecided, plan.upstream))


def _step(rule: Rule, key: str, sla: Progress, case: Case, evidence: Evidence) -> Step:
    if sla.limit is None:
        return judge_shared_deadline(rule, sla.warn_before, case, evidence)
    return judge_task_clock(rule, key, sla.limit, sla.warn_before, case, evidence)


def _alert(rule: Rule, key: str, case: Case, finding: Finding, evidence: Evidence, blockers: _Blockers) -> SlaAlert:
    run, outside = evidence.run, evidence.plan.outside
    alert = SlaAlert(
        name=rule.name,
        dag_id=outside.dag_id if outside else run.dag_id,
        run_id=run.run_id,
        event=finding.event,
        reason=finding.reason,
        deadline=finding.deadline,
        noticed_at=evidence.now,
        tasks=_states(finding.instances),
        blocking=_states(blockers.of(finding.instances)),
        alert_id=identify(run, rule.name, key, finding.event),
        incident_id=identify(run, rule.name, key),
        summary="",
        url=run.url,
    )
    return replace(alert, summary=summarise(alert, rule.until, case.finish.at if case.finish else None))


def _states(instances: Iterable[Instance]) -> tuple[TaskState, ...]:
    ordered = sorted(instances, key=lambda instance: (instance.task_id, instance.map_index))
    return tuple(TaskState(one.task_id, one.map_index, one.state, one.start, one.end) for one in ordered)


class _Blockers:
    """Finds what blocks late tasks, walking each edge once however many SLAs are missed in one look."""

    def __init__(self, evidence: Evidence) -> None:
        self._tasks = evidence.snapshot.tasks
        self._upstream = evidence.plan.upstream
        self._found: dict[str, frozenset[str]] = {}

    def of(self, late: Iterable[Instance]) -> list[Instance]:
        outstanding = {instance.task_id for instance in late if instance.state not in ENDED}
        task_ids = frozenset().union(*map(self._search, outstanding))
        return [one for task_id in task_ids for one in self._tasks[task_id] if one.state not in ENDED]

    def _search(self, task_id: str) -> frozenset[str]:
        stack = [task_id]  # Not recursion: a chain can be thousands of tasks long.
        while stack:
            current = stack[-1]
            if current in self._found:
                stack.pop()
                continue
            parents = [parent for parent in self._upstream.get(current, ()) if self._unfinished(parent)]
            if unsearched := [parent for parent in parents if parent not in self._found]:
                stack += unsearched
            else:
                self._found[current] = frozenset().union(*(self._found[parent] or {parent} for parent in parents))
        return self._found[task_id]

    def _unfinished(self, task_id: str) -> bool:
        return any(instance.state not in ENDED for instance in self._tasks.get(task_id, ()))
