"""Watches a DAG from a second DAG, which keeps running when the first is paused, held back or cut short."""

from __future__ import annotations

from typing import Any

from sla_triggers.adapters.classes import DAG
from sla_triggers.adapters.dags import is_fail_fast, is_in_cluster_policy, require_dag
from sla_triggers.adapters.default_args import INHERITED_DEFAULT_ARGS
from sla_triggers.adapters.timetables import cron_schedule
from sla_triggers.operators import SlaWatchOperator, slas_from
from sla_triggers.spec.choices import Since
from sla_triggers.spec.plan import COMPANION_SUFFIX, WatchedDag
from sla_triggers.text.errors import refusal

_SHARED_DEFAULT_ARGS = INHERITED_DEFAULT_ARGS - {"start_date", "end_date"}
# A run that waits for a recovery must never hold back the next one.
_NO_LIMIT = 10_000


def companion_dag(dag: DAG, **watcher_keywords: Any) -> DAG:
    """
    Return the DAG ``<dag_id>__sla``, which watches each scheduled run of ``dag`` from its scheduled start.

    It also sees runs that never begin, and runs that a timeout, fail-fast or a person ends early.

    :param dag: A DAG on a cron schedule.
    :param watcher_keywords: Passed to ``SlaWatchOperator``.
    """
    require_dag(dag)
    if is_in_cluster_policy():
        problem = "is given to companion_dag in a cluster policy, where Airflow never collects a new DAG"
        fix = 'Call it in the DAG file, or watch many DAGs at once with monitor_dag and Sla(dag="*")'
        raise refusal("dag", dag.dag_id, problem, fix)
    schedule = cron_schedule(dag)
    if schedule is None:
        problem = f"of DAG {dag.dag_id!r} is not a cron timetable, so a companion's runs would not match its runs"
        fix = "Watch it with monitor_dag, or put a SlaWatchOperator inside it"
        raise refusal("schedule", type(dag.timetable).__name__, problem, fix)
    keywords = {"task_id": "sla", **watcher_keywords}
    if keywords.get("deadline") is None:
        keywords["since"] = keywords.get("since") or Since.SCHEDULED_START
    if any(sla.since == Since.RUN_START for sla in slas_from(keywords)):
        fix = 'Use since="scheduled_start", or put a SlaWatchOperator inside the DAG'
        raise refusal("since", Since.RUN_START, "cannot be seen from a companion DAG", fix)

    companion = DAG(
        dag.dag_id + COMPANION_SUFFIX,
        description=f"Watches the SLAs of {dag.dag_id}.",
        schedule=dag.timetable,
        start_date=dag.start_date,
        end_date=dag.end_date,
        catchup=False,
        is_paused_upon_creation=False,
        max_active_runs=_NO_LIMIT,
        max_active_tasks=_NO_LIMIT,
        max_consecutive_failed_dag_runs=0,
        default_args={name: value for name, value in dag.default_args.items() if name in _SHARED_DEFAULT_ARGS},
        params=dag.params,
        user_defined_macros=dag.user_defined_macros,
        user_defined_filters=dag.user_defined_filters,
        access_control=dag.access_control,
        tags=sorted(dag.tags or ()),
    )
    companion.fileloc = dag.fileloc
    companion.timezone = dag.timezone
    # The block registers the DAG with Airflow, even if the caller drops the result.
    with companion:
        watcher = SlaWatchOperator(dag=companion, task_group=companion.task_group, **keywords)
    watcher.watched_dag = dag
    watcher.companion_of = WatchedDag(dag.dag_id, *schedule, fail_fast=is_fail_fast(dag))
    return companion
