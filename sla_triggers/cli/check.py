"""``sla-triggers check``: would an alert get out?"""

from __future__ import annotations

import json
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from airflow.jobs.job import Job
from airflow.models.dag import DagModel
from airflow.models.trigger import Trigger
from airflow.utils.session import create_session
from sqlalchemy import func, select

from sla_triggers.adapters import clock, config
from sla_triggers.adapters.dags import declared_sla, is_watcher, old_checker_runs, parsed_dag_bags, ways_to_end_early
from sla_triggers.model.callbacks import TriggererCallback
from sla_triggers.model.choices import Event
from sla_triggers.model.names import some_of
from sla_triggers.model.sla import callbacks_of
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.text import printable

OK, WARN, FAIL = "ok", "warn", "FAIL"
_NEARLY_FULL = 0.9


class CheckResult(NamedTuple):
    level: str
    text: str
    fix: str = ""


def check(out: TextIO) -> int:
    findings = [_triggerer()]
    dags: dict[str, Any] = {}
    for bag in parsed_dag_bags():
        dags |= bag.dags
        for file, error in bag.import_errors.items():
            findings.append(
                CheckResult(WARN, f"{file} does not import, so it was not checked.", error.strip().split("\n")[-1])
            )
    watchers = [task for dag in dags.values() for task in dag.tasks if is_watcher(task) and task.options.enabled]
    with create_session() as session:
        paused = set(session.scalars(select(DagModel.dag_id).where(DagModel.is_paused)))
    for all_clear, found in {
        f"Every sla= in {len(dags)} DAGs is watched.": _unwatched(dags.values(), watchers),
        "The triggerer can import every TriggererCallback.": _unimportable(watchers),
        f"No dagrun_timeout or fail-fast can silence any of {len(watchers)} watchers.": _ended_early(watchers, paused),
        "No companion DAG is paused.": _paused_companions(watchers, paused),
    }.items():
        findings += list(found) or [CheckResult(OK, all_clear)]

    for level, text, fix in findings:
        print(f"{level:4}  {printable(text)}" + (f"\n      Fix: {printable(fix)}" if fix else ""), file=out)
    return int(any(finding.level == FAIL for finding in findings))


def _triggerer() -> CheckResult:
    capacity, oldest_heartbeat = config.triggerer_limits()
    with create_session() as session:
        recent = Job.latest_heartbeat >= clock.now() - oldest_heartbeat
        alive = session.scalar(
            select(func.count()).where(Job.job_type == "TriggererJob", Job.state == "running", recent)
        )
        triggers = session.scalar(select(func.count()).select_from(Trigger)) or 0
    if not alive:
        return CheckResult(
            FAIL, "No triggerer is alive, so alerts are late and some are lost.", "Run `airflow triggerer`."
        )
    room = alive * capacity
    load = f"Triggerers alive: {alive}, with {triggers:,} of {room:,} places taken."
    if triggers < room * _NEARLY_FULL:
        return CheckResult(OK, load)
    fix = "Start another triggerer, or raise the capacity in the [triggerer] settings."
    return CheckResult(FAIL if triggers >= room else WARN, f"{load} A watcher that gets none alerts late.", fix)


def _unwatched(dags: Iterable[Any], watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    watched = {
        ((watcher.watched_dag or watcher.dag).dag_id, task_id)
        for watcher in watchers
        for sla, rule in zip(watcher.slas, watcher.plan.rules, strict=True)
        if sla.watch
        for task_id in rule.tasks
    }
    for dag in dags:
        task_ids = [
            task.task_id
            for task in dag.tasks
            if not is_watcher(task) and declared_sla(task) and (dag.dag_id, task.task_id) not in watched
        ]
        if task_ids:
            old = old_checker_runs(dag)
            who = (
                "only Airflow 2's own checker watches, which misses first and manual runs" if old else "nothing watches"
            )
            text = f"DAG {dag.dag_id} has an sla= that {who}: {some_of(task_ids)}."
            yield CheckResult(WARN if old else FAIL, text, "Call add_sla_watcher(dag) after its last task.")


def _unimportable(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    users = {
        (watcher.dag_id, callback.path): callback
        for watcher in watchers
        for sla in watcher.slas
        for event in Event
        for callback in callbacks_of(sla, event).values()
        if isinstance(callback, TriggererCallback)
    }
    problems = _import_as_the_triggerer({path for _, path in users}) if users else {}
    for (dag_id, path), callback in users.items():
        if path in problems:
            falls_back = not isinstance(callback.target, str) or _resolves(path)
            effect = "so its alerts wait for a worker" if falls_back else "nor can a worker, so its alerts are lost"
            text = f"The triggerer cannot run {path} of DAG {dag_id}, {effect}."
            yield CheckResult(WARN if falls_back else FAIL, text, f"{problems[path][0].upper()}{problems[path][1:]}.")


def _resolves(path: str) -> bool:
    try:
        pkgutil.resolve_name(path)
    except Exception:
        return False
    return True


def _import_as_the_triggerer(paths: set[str]) -> Mapping[str, str]:
    """In a new process, because parsing has put the DAG folders on this one's path, and the triggerer has none."""
    with tempfile.TemporaryDirectory() as empty:
        answer = Path(empty, "problems.json")
        subprocess.run([sys.executable, "-m", "sla_triggers.cli.import_probe", answer, *paths], cwd=empty, check=True)
        return dict(json.loads(answer.read_text()))


def _ended_early(watchers: list[SlaWatchOperator], paused: set[str]) -> Iterator[CheckResult]:
    covered = {
        watcher.companion_of.dag_id for watcher in watchers if watcher.companion_of and watcher.dag_id not in paused
    }
    for watcher in watchers:
        for hazard in ways_to_end_early(watcher.dag, watcher.plan) if watcher.dag_id not in covered else ():
            text = f"Watcher {watcher.task_id} of DAG {watcher.dag_id} can be silenced: {hazard}."
            yield CheckResult(FAIL, text, "Watch it from outside with companion_dag(dag, ...), or drop that setting.")


def _paused_companions(watchers: list[SlaWatchOperator], paused: set[str]) -> Iterator[CheckResult]:
    for watcher in watchers:
        if watcher.companion_of and watcher.dag_id in paused:
            text = f"Companion DAG {watcher.dag_id} is paused, so nothing watches {watcher.companion_of.dag_id}."
            yield CheckResult(FAIL, text, f"Run `airflow dags unpause {watcher.dag_id}`.")
