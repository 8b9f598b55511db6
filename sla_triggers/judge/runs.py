"""Puts all the SLAs of one watcher to the judge, with the evidence of one snapshot."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sla_triggers.facts.graph import reachable
from sla_triggers.facts.snapshot import Run, Snapshot, Times
from sla_triggers.judge.alert import About, SlaAlert, identity_of
from sla_triggers.judge.deadline import SHARED, Progress
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.verdict import judge
from sla_triggers.spec.choices import Event
from sla_triggers.spec.limits import MAX_INSTANCES, check_size
from sla_triggers.spec.plan import Plan, Rule


class RunVerdict(NamedTuple):
    #: By SLA name.
    progress: Mapping[str, Progress]
    alerts: Sequence[SlaAlert] = ()
    #: As in ``Verdict``.
    needs_times_of: frozenset[str] = frozenset()
    lacks_times: bool = False


def evidence_of(plan: Plan, run: Run, snapshot: Snapshot, times: Times = Times.NOTHING) -> Evidence:
    outside = plan.companion_of
    return Evidence(
        snapshot,
        # A companion's own start says nothing about the run that it watches.
        min(run.started_at, run.scheduled_start) if outside else run.started_at,
        plan.options.recovery_timeout,
        plan.upstream,
        plan.loop_gates,
        from_outside=outside is not None,
        fail_fast=outside.fail_fast if outside else plan.options.fail_fast,
        can_be_cut_short=plan.options.can_be_cut_short,
        times=times,
        poke_interval=plan.options.poke_interval,
        gives_up_at=run.next_start,
        depends_on_past=plan.depends_on_past,
    )


def about_run(plan: Plan, run: Run, rule: Rule) -> About:
    dag_id = plan.companion_of.dag_id if plan.companion_of else run.dag_id
    return About((*identity_of(run), rule.name), dag_id, run.run_id, run.url, plan.timezone)


def judge_run(
    plan: Plan, run: Run, progress: Mapping[str, Progress], snapshot: Snapshot, *, times: Times = Times.NOTHING
) -> RunVerdict:
    evidence = evidence_of(plan, run, snapshot, times)
    rules = [one for one in plan.rules if not progress[one.name].closed]
    if len(rules) * (sum(map(len, snapshot.tasks.values())) + len(plan.upstream)) > MAX_INSTANCES:
        check_size(sum(len(evidence.instances(task_id)) for rule in rules for task_id in rule.tasks))
    verdicts = {rule.name: judge(rule, progress[rule.name], evidence, about_run(plan, run, rule)) for rule in rules}
    alerts = (alert for verdict in verdicts.values() for alert in verdict.alerts)
    return RunVerdict(
        {**progress, **{name: verdict.progress for name, verdict in verdicts.items()}},
        sorted(alerts, key=lambda alert: (alert.event == Event.RECOVERY, alert.deadline)),
        _with_gates(plan, {one for verdict in verdicts.values() for one in verdict.needs_times_of}),
        any(verdict.lacks_times for verdict in verdicts.values()),
    )


def tasks_to_read(plan: Plan, progress: Mapping[str, Progress]) -> frozenset[str]:
    """Return the tasks that a routine look needs."""
    if plan.companion_of and plan.companion_of.fail_fast:
        return frozenset(plan.upstream)
    return _with_gates(plan, undecided_tasks(plan, progress))


def with_ancestors(plan: Plan, names: Iterable[str]) -> frozenset[str]:
    """Return the tasks of these SLAs with their ancestors, which an alert needs to name what blocks them."""
    tasks = _with_gates(plan, {task_id for name in names for task_id in plan.by_name[name].tasks})
    return frozenset(reachable(tasks, plan.upstream))


def undecided_tasks(plan: Plan, progress: Mapping[str, Progress]) -> frozenset[str]:
    return frozenset(
        task_id
        for rule in plan.rules
        for key, check in progress[rule.name].checks.items()
        if not check.closed
        for task_id in (rule.tasks if key == SHARED else [key])
    ).union(*(progress[rule.name].unstarted for rule in plan.rules))


def _with_gates(plan: Plan, task_ids: Collection[str]) -> frozenset[str]:
    return frozenset(task_ids) | {gate for task_id, gate in plan.loop_gates.items() if task_id in task_ids}
