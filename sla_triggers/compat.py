"""Every import and call that differs between Airflow versions, apart from the state readers."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from importlib import import_module
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import airflow
import pendulum
from airflow.configuration import conf
from airflow.triggers.base import StartTriggerArgs, TaskSkippedEvent, TaskSuccessEvent, TriggerEvent

from sla_triggers.core.durations import utc
from sla_triggers.core.plan import Outside
from sla_triggers.core.snapshot import Run
from sla_triggers.provider import DEFAULT_CALLBACK_TIMEOUT

VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])
AIRFLOW_3 = VERSION >= (3, 0)

#: 3.1 and 3.2 ignore ``start_from_trigger``, and 3.0 tells such a trigger nothing about its run.
CAN_START_IN_TRIGGERER = not AIRFLOW_3 or VERSION >= (3, 3)
#: Ending there sends the DAG processor a callback, which 3.0 takes for a parse that found no DAG. It can then
#: deactivate every DAG of the file.
CAN_END_IN_TRIGGERER = VERSION != (3, 0)
HAS_ASYNC_NOTIFIERS = VERSION >= (3, 1)

if TYPE_CHECKING or AIRFLOW_3:
    from airflow.providers.standard.triggers.temporal import DateTimeTrigger
    from airflow.sdk import DAG, BaseOperator, Variable
    from airflow.sdk.bases.notifier import BaseNotifier
else:
    from airflow.models import DAG, BaseOperator, Variable
    from airflow.notifications.basenotifier import BaseNotifier
    from airflow.triggers.temporal import DateTimeTrigger

if TYPE_CHECKING or VERSION >= (3, 2):
    from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
else:
    from airflow.exceptions import AirflowFailException, AirflowSkipException

__all__ = [
    "DAG",
    "AirflowFailException",
    "AirflowSkipException",
    "BaseNotifier",
    "BaseOperator",
    "DateTimeTrigger",
    "StartTriggerArgs",
    "TaskSkippedEvent",
    "TaskSuccessEvent",
    "TriggerEvent",
    "Variable",
]

#: The ``next_method`` of a task whose trigger failed or timed out.
TRIGGER_FAILED = "__fail__"


def now() -> datetime:
    return utc(pendulum.now("UTC"))


def callback_timeout() -> float:
    return conf.getfloat("sla_triggers", "callback_timeout", fallback=DEFAULT_CALLBACK_TIMEOUT)


def count(metric: str, dag_id: str) -> None:
    _send_metric("incr", metric, dag_id)


def timing(metric: str, dag_id: str, duration: timedelta) -> None:
    _send_metric("timing", metric, dag_id, duration)


def _send_metric(method: str, metric: str, dag_id: str, *value: timedelta) -> None:
    with contextlib.suppress(Exception):  # A broken metrics backend must not cost an alert.
        stats = import_module("airflow.sdk.observability.stats" if VERSION >= (3, 2) else "airflow.stats").Stats
        getattr(stats, method)(f"sla_triggers.{metric}", *value, tags={"dag_id": dag_id})


def redact(text: str) -> str:
    """Hide the secrets that Airflow hides in logs."""
    module = "airflow.sdk.execution_time.secrets_masker" if AIRFLOW_3 else "airflow.utils.log.secrets_masker"
    return str(import_module("airflow.sdk._shared.secrets_masker" if VERSION >= (3, 1) else module).redact(text))


def macros() -> Any:
    return import_module("airflow.sdk.execution_time.macros" if AIRFLOW_3 else "airflow.macros")


def base_url() -> str:
    url = conf.get("api" if AIRFLOW_3 else "webserver", "base_url", fallback=None)
    return (url or "http://localhost:8080").rstrip("/")


def ui_path(dag_id: str, run_id: str, task_id: str | None = None, map_index: int = -1) -> str:
    """Return the path of a run's page, or of a task's log in it."""
    run = quote(run_id, safe="")
    if AIRFLOW_3:
        task = f"/tasks/{task_id}" + (f"/mapped/{map_index}" if map_index >= 0 else "") if task_id else ""
        return f"/dags/{dag_id}/runs/{run}{task}"
    task = f"&task_id={task_id}&tab=logs" + (f"&map_index={map_index}" if map_index >= 0 else "") if task_id else ""
    return f"/dags/{dag_id}/grid?dag_run_id={run}{task}"


def run_facts(dag_run: Any, watcher_id: str, outside: Outside | None) -> Run:
    run_type = str(getattr(dag_run.run_type, "value", dag_run.run_type))
    started_at = utc(dag_run.start_date or now())
    if AIRFLOW_3:
        scheduled_start = dag_run.run_after
    else:
        scheduled_start = dag_run.data_interval_end if run_type == "scheduled" else dag_run.queued_at
    scheduled_start = utc(scheduled_start or started_at)
    return Run(
        dag_id=dag_run.dag_id,
        run_id=dag_run.run_id,
        watcher_id=watcher_id,
        run_type=run_type,
        started_at=started_at,
        scheduled_start=scheduled_start,
        logical_date=dag_run.logical_date and utc(dag_run.logical_date),
        cleared=bool(dag_run.clear_number),
        url=base_url() + ui_path(outside.dag_id if outside else dag_run.dag_id, dag_run.run_id),
        next_start=next_cron_start(outside.crons, outside.timezone, scheduled_start) if outside else None,
    )


def timed_out_at(trigger: Any) -> datetime | None:
    """Return when the scheduler will give up on a running trigger."""
    moment = getattr(trigger, "timeout_after", None) if AIRFLOW_3 else trigger.task_instance.trigger_timeout
    return moment and utc(pendulum.instance(moment))


def is_local_test(context: Any) -> bool:
    """
    Tell ``dag.test()`` and ``airflow dags test`` from a real run.

    They run one task at a time, so a waiting watcher would starve its own work, and only the stack gives them away.
    """
    modules = ("airflow.models.dag", "airflow.sdk.definitions.dag")
    return bool(context.get("test_mode")) or any(
        frame.f_code.co_name in ("test", "_run_task") and frame.f_globals.get("__name__") in modules
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def is_mid_request(frame: FrameType | None) -> bool:
    """Whether a worker awaits its supervisor. Interrupted there, it would hand the reply to the next request."""
    return any(
        outer.f_globals.get("__name__") == "airflow.sdk.execution_time.comms"
        for outer, _ in traceback.walk_stack(frame)
    )


def supervisor_comms() -> Any:
    return import_module("airflow.sdk.execution_time.task_runner").SUPERVISOR_COMMS


async def cancel_safely(task: asyncio.Task[Any]) -> None:
    """Cancel the user's code. On 3.0 and 3.1 that kills the triggerer if the code has a request in flight."""
    async with supervisor_comms()._lock if (3, 0) <= VERSION < (3, 2) else contextlib.nullcontext():
        task.cancel()
        await asyncio.wait([task], timeout=0.1)


async def allow_sync_sdk_calls() -> None:
    """Give the current task what Airflow gives a trigger's own, so that hooks can fetch connections."""
    if greenback := sys.modules.get("greenback"):
        await greenback.ensure_portal()


def is_fail_fast(dag: Any) -> bool:
    return bool(dag.fail_fast if AIRFLOW_3 else dag.fail_stop)


def lacks_a_param_default(dag: Any) -> bool:
    """3.3's triggerer builds a context for a task that starts there, and exits if a param then has no value."""
    params = (dag.params.get_param(name) for name in dag.params)
    return AIRFLOW_3 and any(not param.has_value and param.value is not None for param in params)


def declared_sla(task: Any) -> object:
    """Return a task's ``sla=``. Airflow 3 accepts the argument and keeps it only among the constructor's."""
    if hasattr(task, "partial_kwargs"):
        return task.partial_kwargs.get("sla")
    return task._BaseOperator__init_kwargs.get("sla") if AIRFLOW_3 else task.sla


def switch_off_old_checker(task: Any) -> None:
    if not AIRFLOW_3:
        task.sla = None


def old_checker_runs(dag: Any) -> bool:
    return not AIRFLOW_3 and conf.getboolean("core", "check_slas") and dag.timetable.periodic


def xcom_table() -> tuple[Any, Any, Callable[[Any], Any]]:
    """Return the XCom table, its value column left undecoded so that one bad row stops nothing, and the decoder."""
    from sqlalchemy import Text, cast

    models = import_module("airflow.models.xcom")
    if AIRFLOW_3:
        table = models.XComModel.__table__
        return table, cast(table.c.value, Text), json.loads
    table = models.BaseXCom.__table__
    if conf.getboolean("core", "enable_xcom_pickling"):
        return table, table.c.value, lambda value: models.BaseXCom.deserialize_value(SimpleNamespace(value=value))
    return table, table.c.value, json.loads


def cron_schedule(dag: Any) -> tuple[Sequence[str], str | int] | None:
    """Return the expressions and zone of a plain cron timetable, or None for any other kind."""
    timetable = dag.timetable
    plain = ("CronDataIntervalTimetable", "CronTriggerTimetable", "MultipleCronTriggerTimetable")
    if type(timetable).__name__ not in plain or not type(timetable).__module__.startswith("airflow."):
        return None
    if VERSION >= (3, 2):
        timetable = import_module("airflow.serialization.encoders").coerce_to_core_timetable(timetable)
    stored = timetable.serialize()
    return stored.get("expressions") or [stored["expression"]], stored["timezone"]


def next_cron_start(crons: Sequence[str], zone: str | int, after: datetime) -> datetime:
    """Ask Airflow's own timetable, so that daylight saving is settled as its scheduler settles it."""
    from airflow.timetables.base import DataInterval, TimeRestriction
    from airflow.timetables.trigger import CronTriggerTimetable

    starts = []
    for cron in crons:
        info = CronTriggerTimetable(cron, timezone=pendulum.timezone(zone)).next_dagrun_info(
            last_automated_data_interval=DataInterval.exact(pendulum.instance(after)),
            restriction=TimeRestriction(earliest=None, latest=None, catchup=True),
        )
        assert info is not None
        starts.append(utc(info.run_after))
    return min(starts)


def triggerer_limits() -> tuple[int, timedelta]:
    """Return how many triggers one triggerer takes, and how old its heartbeat may be."""
    capacity = conf.getint("triggerer", "capacity" if AIRFLOW_3 else "default_capacity")
    return capacity, timedelta(seconds=conf.getfloat("triggerer", "triggerer_health_check_threshold"))


def parsed_dag_bags() -> Iterator[Any]:
    """Parse the deployment's DAG files, as its DAG processor does."""
    dag_bag = import_module("airflow.dag_processing.dagbag" if VERSION >= (3, 2) else "airflow.models.dagbag").DagBag
    if not AIRFLOW_3:
        yield dag_bag(include_examples=False)
        return
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    for bundle in DagBundlesManager().get_all_dag_bundles():
        bundle.initialize()
        sys.path.append(str(bundle.path))
        yield dag_bag(
            bundle.path, bundle_path=bundle.path, **({} if VERSION >= (3, 3) else {"include_examples": False})
        )
