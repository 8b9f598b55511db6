"""Is anything watching? What the database alone shows of that, and each monitor's state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from airflow.jobs.job import Job
from airflow.models.pool import Pool
from airflow.models.taskinstance import TaskInstance
from airflow.models.trigger import Trigger
from airflow.utils.session import create_session
from sqlalchemy import func, select

from sla_triggers.adapters import clock, config
from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.adapters.metadata.scope import rows
from sla_triggers.adapters.monitor_store import key_of
from sla_triggers.adapters.tables import xcom_table, xcoms_with_state
from sla_triggers.adapters.variable_table import variables_with_prefix
from sla_triggers.facts.metadata import DagInfo, GetAsset, IsSchedulerAlive, ListDags
from sla_triggers.record.problems import BROKEN_FILE
from sla_triggers.record.report import REPORT_KEY
from sla_triggers.reporting.present import Present
from sla_triggers.reporting.standing import MONITOR_LAG
from sla_triggers.reporting.visibility import HIDDEN_DAG, Visibility
from sla_triggers.spec.plan import COMPANION_SUFFIX, MONITOR_TAG

OK, WARN, FAIL = "ok", "warn", "FAIL"
_NEARLY_FULL = 0.9
#: A DAG counts as having a watcher if one has written a record this lately. That allows for a monthly DAG.
_WATCHED_WITHIN = timedelta(days=35)


class CheckResult(NamedTuple):
    level: str
    text: str
    fix: str = ""


class MonitorHealth(NamedTuple):
    dag_id: str
    last_look: datetime | None
    is_looking: bool
    warnings: list[str]


def triggerers() -> CheckResult:
    capacity, oldest_heartbeat = config.triggerer_limits()
    with create_session() as session:
        recent = Job.latest_heartbeat >= clock.now() - oldest_heartbeat
        alive = session.scalar(
            select(func.count()).where(Job.job_type == "TriggererJob", Job.state == "running", recent)
        )
        triggers = session.scalar(select(func.count()).select_from(Trigger)) or 0
    if not alive:
        return CheckResult(FAIL, "No triggerer is alive, so alerts are late.", "Run `airflow triggerer`.")
    room = alive * capacity
    load = f"Triggerers alive: {alive}, with {triggers:,} of {room:,} places taken."
    if triggers < room * _NEARLY_FULL:
        return CheckResult(OK, load)
    fix = "Start another triggerer, or raise the capacity in the [triggerer] settings."
    return CheckResult(FAIL if triggers >= room else WARN, f"{load} A watcher that gets none alerts late.", fix)


def monitors_of(present: Present, visibility: Visibility) -> list[MonitorHealth]:
    found = []
    for record, dag, is_running in present.monitors:
        last_look, warnings = record.monitor.read_until, [one.text or key for key, one in record.problems.items()]
        longest = MONITOR_LAG + (
            record.monitor.settings.options.poke_interval if record.monitor.settings else timedelta(0)
        )
        is_looking = is_running and present.now - (last_look or record.run.started_at) < longest
        if visibility.may_read(dag.dag_id):
            found.append(MonitorHealth(dag.dag_id, last_look, is_looking, list(map(visibility.mask, warnings))))
        elif any(visibility.may_read(subject.name) for _, subject in record.monitor.first_seen):
            found.append(MonitorHealth(HIDDEN_DAG, last_look, is_looking, []))
    return found


def what_stops_watching(present: Present, visibility: Visibility) -> list[CheckResult]:
    """These are quick to find, and make "nothing is late" mean nothing."""
    findings = [triggerers()]
    if not DatabaseMetadata().ask(IsSchedulerAlive()):
        findings.append(
            CheckResult(FAIL, "No scheduler is alive, so no run or watcher starts.", "Run `airflow scheduler`.")
        )
    paused = {one.dag.dag_id for one in present.monitors if one.dag.is_paused}
    for dag_id, _, is_looking, _ in monitors_of(present, visibility):
        name = "A monitor" if dag_id == HIDDEN_DAG else f"Monitor {dag_id}"
        if dag_id in paused:
            findings.append(CheckResult(FAIL, f"{name} is paused.", "Unpause it, or delete it if it is not wanted."))
        elif not is_looking:
            findings.append(CheckResult(FAIL, f"{name} is not looking.", "Read its warnings, and its task's log."))
    return findings


def findings_of(present: Present, visibility: Visibility, dags: Sequence[DagInfo]) -> Iterator[CheckResult]:
    yield from what_stops_watching(present, visibility)
    for monitor in (one for one in present.monitors if visibility.may_read(one.dag.dag_id)):
        if warning := monitor.record.problems.get(BROKEN_FILE):
            yield CheckResult(
                FAIL, f"Monitor {monitor.dag.dag_id}: {visibility.mask(warning.text)}", "Correct the file."
            )
    started, watched = {one.dag.dag_id for one in present.monitors}, _with_watchers(present.now)
    for dag in dags:
        if MONITOR_TAG in dag.tags and dag.dag_id not in started and variables_with_prefix(key_of(dag.dag_id)):
            fix = (
                "It starts afresh when it next runs. If this stays, check that it is unpaused, and read its task's log."
            )
            yield CheckResult(FAIL, f"The stored state of monitor {dag.dag_id} cannot be read.", fix)
        elif MONITOR_TAG in dag.tags and dag.dag_id not in started:
            yield CheckResult(FAIL, f"Monitor {dag.dag_id} has never run.", "Unpause it.")
        elif dag.is_paused and dag.dag_id.endswith(COMPANION_SUFFIX):
            yield CheckResult(FAIL, f"Companion DAG {dag.dag_id} is paused, so it watches nothing.", "Unpause it.")
        elif dag.has_import_errors and dag.dag_id in watched:
            yield CheckResult(FAIL, f"The file of {dag.dag_id} does not import.", "See Airflow's import errors.")
    xcoms, xcom, state = xcoms_with_state(REPORT_KEY)
    pool = Pool.__table__.c
    has_no_slots = TaskInstance.__table__.c.pool.not_in(select(pool.pool).where(pool.slots != 0))
    for (dag_id,) in rows(xcoms.with_only_columns(xcom.c.dag_id).where(state == "scheduled", has_no_slots).distinct()):
        if visibility.may_read(dag_id):
            yield CheckResult(FAIL, f"A watcher of {dag_id} is waiting for a pool that has no slots.", "Give it some.")


def readable_dags(visibility: Visibility) -> list[DagInfo]:
    return [
        one for one in DatabaseMetadata().ask_all(ListDags()) if visibility.may_read(one.dag_id) and not one.is_gone
    ]


def uncovered(present: Present, dags: Sequence[DagInfo]) -> list[DagInfo]:
    """Return the unpaused DAGs that no watcher, companion or monitor has an SLA for, nor for an asset of theirs."""
    subjects = {
        one for monitor in present.monitors if monitor.is_running for _, one in monitor.record.monitor.first_seen
    }
    assets = DatabaseMetadata().ask_many([GetAsset(one.name) for one in subjects if one.is_asset])
    covered = {one.name for one in subjects if not one.is_asset}
    covered |= {dag_id for asset in assets if asset for dag_id, _ in asset.producers}
    covered |= {name for one in _with_watchers(present.now) for name in (one, one.removesuffix(COMPANION_SUFFIX))}
    others = (one for one in dags if not (one.is_paused or MONITOR_TAG in one.tags))
    return [one for one in others if one.dag_id not in covered and not one.dag_id.endswith(COMPANION_SUFFIX)]


def _with_watchers(now: datetime) -> set[str]:
    xcom = xcom_table()[0].c
    recent = select(xcom.dag_id).where(xcom.key == REPORT_KEY, xcom.timestamp >= now - _WATCHED_WITHIN)
    return {dag_id for (dag_id,) in rows(recent.distinct())}
