"""Judges all the deadlines of one watcher on one snapshot, and says which tasks that snapshot needs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sla_triggers.facts.graph import reachable
from sla_triggers.facts.snapshot import Run, Snapshot, Times
from sla_triggers.judge.alert import SlaAlert, WorkNames
from sla_triggers.judge.deadline import Deadline, tasks_of_check
from sla_triggers.judge.evidence import Evidence
from sla_triggers.judge.verdict import judge
from sla_triggers.spec.choices import Event
from sla_triggers.spec.limits import MAX_INSTANCES, check_instance_count
from sla_triggers.spec.plan import Plan
from sla_triggers.text.durations import zone_key


class RunVerdict(NamedTuple):
    """The verdicts on all of the deadlines that were open, put together."""

    deadlines: Sequence[Deadline]
    alerts: Sequence[SlaAlert] = ()
    needs_times_of: frozenset[str] = frozenset()
    lacks_times: bool = False


def evidence_of(plan: Plan, run: Run, snapshot: Snapshot, times: Times = Times.NOTHING) -> Evidence:
    companion_of = plan.companion_of
    return Evidence(
        snapshot,
        # A companion's own start says nothing about the run that it watches.
        run_start=min(run.started_at, run.scheduled_start) if companion_of else run.started_at,
        recovery_timeout=plan.options.recovery_timeout,
        upstream=plan.upstream,
        loop_gates=plan.loop_gates,
        from_outside=companion_of is not None,
        fail_fast=companion_of.fail_fast if companion_of else plan.options.fail_fast,
        can_be_cut_short=plan.options.can_be_cut_short,
        times=times,
        poke_interval=plan.options.poke_interval,
        gives_up_at=run.next_start,
        depends_on_past=plan.depends_on_past,
        sensors=plan.sensors,
    )


def about_run(plan: Plan, run: Run, deadline: Deadline) -> WorkNames:
    dag_id = plan.companion_of.dag_id if plan.companion_of else run.dag_id
    zone = plan.timezone if deadline.timezone is None else deadline.timezone
    if deadline.during and deadline.during.timezone:
        zone = zone_key(deadline.during.timezone, run.started_at)
    return WorkNames(dag_id, run.run_id, run.url, zone)


def judge_run(
    plan: Plan, run: Run, deadlines: Iterable[Deadline], snapshot: Snapshot, *, times: Times = Times.NOTHING
) -> RunVerdict:
    evidence = evidence_of(plan, run, snapshot, times)
    to_judge = [(plan.by_name[deadline.sla], deadline) for deadline in deadlines if not deadline.closed]
    # Counting the watched instances takes a pass over each SLA, so that is done only if there can be too many.
    most_instances_per_sla = sum(map(len, snapshot.tasks.values())) + len(plan.upstream)
    if len(to_judge) * most_instances_per_sla > MAX_INSTANCES:
        check_instance_count(sum(len(evidence.instances(task_id)) for rule, _ in to_judge for task_id in rule.tasks))
    verdicts = [judge(rule, deadline, evidence, about_run(plan, run, deadline)) for rule, deadline in to_judge]
    alerts = [alert for verdict in verdicts for alert in verdict.alerts]
    return RunVerdict(
        deadlines=[verdict.deadline for verdict in verdicts],
        alerts=sorted(alerts, key=lambda alert: (alert.event == Event.RECOVERY, alert.deadline)),
        needs_times_of=_with_loop_gates(plan, {task_id for verdict in verdicts for task_id in verdict.needs_times_of}),
        lacks_times=any(verdict.lacks_times for verdict in verdicts),
    )


def tasks_to_read(plan: Plan, deadlines: Iterable[Deadline]) -> frozenset[str]:
    """Return the tasks that a routine look needs."""
    if plan.companion_of and plan.companion_of.fail_fast:  # The failure of any task then fails the run.
        return frozenset(plan.upstream)
    undecided: set[str] = set()
    for deadline in deadlines:
        undecided.update(deadline.unstarted)
        for key, check in deadline.checks.items():
            if not check.closed:
                undecided.update(tasks_of_check(plan.by_name[deadline.sla], key))
    return _with_loop_gates(plan, undecided)


def sla_tasks_and_ancestors(plan: Plan, sla_names: Iterable[str]) -> frozenset[str]:
    """Return the tasks of these SLAs with their ancestors, which an alert needs to name what blocks them."""
    tasks = _with_loop_gates(plan, {task_id for name in sla_names for task_id in plan.by_name[name].tasks})
    return frozenset(reachable(tasks, plan.upstream))


def _with_loop_gates(plan: Plan, task_ids: Collection[str]) -> frozenset[str]:
    """Add the tasks that decide whether the loops of these tasks have another pass."""
    gates = {gate for task_id, gate in plan.loop_gates.items() if task_id in task_ids}
    return frozenset(task_ids) | gates if gates else frozenset(task_ids)
