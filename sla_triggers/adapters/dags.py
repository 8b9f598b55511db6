"""Reads DAGs: their tasks, edges and settings."""

from __future__ import annotations

import math
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from importlib import import_module
from typing import Any

import jinja2
from airflow.configuration import conf

from sla_triggers.adapters.classes import DAG
from sla_triggers.adapters.timetables import zone_of_dag
from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.facts.graph import Graph, OtherDag
from sla_triggers.spec.labels import owner_of
from sla_triggers.spec.plan import MONITOR_TASK_ID
from sla_triggers.spec.sla import Sla
from sla_triggers.text.durations import is_template
from sla_triggers.text.errors import refusal


def is_watcher(task: object) -> bool:
    """A serialised task has only the name of its class."""
    is_ours = getattr(task, "task_type", None) in ("SlaWatchOperator", "SlaMonitorOperator")
    return is_ours or getattr(task, "is_sla_watcher", False) is True


def require_dag(value: object) -> None:
    if not isinstance(value, DAG):
        raise refusal("dag", value, "is not a DAG", "Pass the DAG; for a @dag function, call it and pass the result")


def refuse_bad_templates(dag: Any, slas: Iterable[Sla]) -> None:
    """Compile the SLAs' templates as the DAG will, with the DAG's own filters and extensions."""
    for sla in slas:
        for argument, value in (("sla", sla.within), ("deadline", sla.deadline)):
            try:
                if is_template(value):
                    dag.get_template_env().compile(value)
            except jinja2.TemplateSyntaxError as error:
                raise refusal(argument, value, f"is not valid Jinja ({error})", "Correct the template") from None


def graph_of(dag: Any, rendered: Callable[[str], Mapping[str, Any]] = lambda _: {}) -> Graph:
    """
    :param dag: The DAG as its file declares it, or a deserialised one.
    :param rendered: Gives a task's template fields, as they were last rendered.
    """
    tasks = dag.task_dict
    groups = dag.task_group.get_task_group_dict()
    return Graph(
        dag_id=dag.dag_id,
        upstream={task_id: task.upstream_task_ids for task_id, task in tasks.items()},
        downstream={task_id: task.downstream_task_ids for task_id, task in tasks.items()},
        groups={group_id: frozenset(_task_ids_in(group)) for group_id, group in groups.items() if group_id},
        watchers=frozenset(task_id for task_id, task in tasks.items() if is_watcher(task)),
        teardowns=frozenset(task_id for task_id, task in tasks.items() if _is_ignored_teardown(task)),
        loop_gates={
            task_id: gate
            for group in groups.values()
            if (gate := getattr(group, "gate_task_id", None))
            for task_id in _task_ids_in(group)
            if task_id != gate
        },
        timezone=zone_of_dag(dag),
        owner=owner_of(task.owner or "" for task in tasks.values() if not is_watcher(task)),
        empty=frozenset(task_id for task_id, task in tasks.items() if task.inherits_from_empty_operator),
        rescheduling=frozenset(rescheduling_tasks(dag)),
        sensors=frozenset(task_id for task_id, task in tasks.items() if _is_sensor(task)),
        fail_fast=is_fail_fast(dag),
        digest=(MONITOR_TASK_ID in tasks and tasks[MONITOR_TASK_ID].doc) or "",
        depends_on_past=frozenset(task_id for task_id, task in tasks.items() if task.depends_on_past),
        other_dags={task_id: link for task_id, task in tasks.items() if (link := _other_dag(task, rendered))},
    )


def _is_ignored_teardown(task: Any) -> bool:
    """True for a teardown task that Airflow leaves out when it decides the state of a run."""
    return bool(task.is_teardown and not task.on_failure_fail_dagrun)


def _is_sensor(task: Any) -> bool:
    """Airflow 3 marks a sensor in its DAG file. On Airflow 2, or once deserialised, only its ``deps`` show it."""
    if getattr(task, "_is_sensor", False):
        return True
    return any(type(rule).__name__ == "ReadyToRescheduleDep" for rule in getattr(task, "deps", ()))


def _arguments_of(task: Any) -> Any:
    """A mapped task keeps its operator's arguments in ``partial_kwargs``."""
    return getattr(task, "partial_kwargs", None) or vars(task)


def _other_dag(task: Any, rendered: Callable[[str], Mapping[str, Any]]) -> OtherDag | None:
    """Return the DAG that a task triggers or waits for. Only template fields show that in a serialised task."""
    fields = _arguments_of(task)
    id_field = "trigger_dag_id" if fields.get("trigger_dag_id") else "external_dag_id"
    if not isinstance(fields.get(id_field), str) or task.inherits_from_empty_operator:
        return None
    if is_template(fields[id_field]):
        fields = {**fields, **rendered(task.task_id)}
    if is_template(fields[id_field]):
        return None
    if id_field == "trigger_dag_id":
        return OtherDag(fields[id_field], awaited=None)
    task_or_group_id = fields.get("external_task_id") or fields.get("external_task_group_id")
    awaited = fields.get("external_task_ids") or [task_or_group_id]
    awaited = awaited if isinstance(awaited, (list, tuple)) else ()
    return OtherDag(fields[id_field], tuple(task_id for task_id in awaited if isinstance(task_id, str)))


def graph_fingerprint(dag: Any) -> Hashable:
    """Return a value that changes with a DAG's tasks, edges and teardowns, and is much quicker than ``graph_of``."""
    tasks = dag.task_dict.items()
    return tuple((task_id, frozenset(task.upstream_task_ids), _is_ignored_teardown(task)) for task_id, task in tasks)


def _task_ids_in(group: Any) -> Iterator[str]:
    return (task.task_id for task in group.iter_tasks())


def rescheduling_tasks(dag: Any) -> set[str]:
    """Return the sensors in reschedule mode. Airflow 3 overwrites the start of such a sensor at each poke."""
    tasks = ((task.task_id, _arguments_of(task)) for task in dag.tasks)
    return {task_id for task_id, fields in tasks if fields.get("mode") == "reschedule" or fields.get("reschedule")}


def single_try_tasks(dag: Any) -> set[str]:
    return {task.task_id for task in dag.tasks if not task.retries} - rescheduling_tasks(dag)


def is_in_cluster_policy() -> bool:
    """Airflow has collected a file's DAGs by the time that it applies its policies to them."""
    return any(
        frame.f_code.co_name in ("bag_dag", "_bag_dag") and frame.f_globals.get("__name__", "").startswith("airflow.")
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def estimate_parallel_tasks(dag: Any) -> float:
    """Estimate how many of a run's tasks can be running together, by the most that have the same depth."""
    tasks = {task_id: task for task_id, task in dag.task_dict.items() if not is_watcher(task)}
    if any(hasattr(task, "partial_kwargs") for task in tasks.values()):  # Mapped, so there can be any number.
        return math.inf
    upstream = {task_id: task.upstream_task_ids for task_id, task in dag.task_dict.items()}
    depth: dict[str, int] = {}
    for task_id in TopologicalSorter(upstream).static_order():
        depth[task_id] = 1 + max((depth[parent] for parent in upstream[task_id]), default=0)
    return max(Counter(depth[task_id] for task_id in tasks).values(), default=0)


def is_asset_triggered(dag: Any) -> bool:
    return type(dag.timetable).__name__ in ("AssetTriggeredTimetable", "DatasetTriggeredTimetable")


def is_fail_fast(dag: Any) -> bool:
    return bool(dag.fail_fast if AIRFLOW_3 else dag.fail_stop)


def lacks_a_param_default(dag: Any) -> bool:
    """3.3's triggerer builds a context for a task that starts there, and exits if a param then has no value."""
    params = (dag.params.get_param(name) for name in dag.params)
    return AIRFLOW_3 and any(not param.has_value and param.value is not None for param in params)


def declared_sla(task: Any) -> object:
    """Return a task's ``sla=``. Airflow 3 accepts the argument and keeps it only among the constructor's."""
    if "sla" in getattr(task, "__dict__", ()):  # On Airflow 3, only if a cluster policy has set it.
        return task.sla
    if hasattr(task, "partial_kwargs"):
        return task.partial_kwargs.get("sla")
    return task._BaseOperator__init_kwargs.get("sla") if AIRFLOW_3 else task.sla


def switch_off_sla_checker(task: Any) -> None:
    if not AIRFLOW_3:
        task.sla = None


def is_sla_checker_on(dag: Any) -> bool:
    return not AIRFLOW_3 and conf.getboolean("core", "check_slas") and dag.timetable.periodic


def parsed_dag_bags() -> Iterator[Any]:
    """Parse the deployment's DAG files, as its DAG processor does."""
    dag_bag = import_module("airflow.dag_processing.dagbag" if VERSION >= (3, 2) else "airflow.models.dagbag").DagBag
    if not AIRFLOW_3:
        yield dag_bag(include_examples=False)
        return
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    keywords = {} if VERSION >= (3, 3) else {"include_examples": False}
    for bundle in DagBundlesManager().get_all_dag_bundles():
        bundle.initialize()
        sys.path.append(str(bundle.path))
        yield dag_bag(bundle.path, bundle_path=bundle.path, **keywords)


def add_failure_callback(dag: Any, callback: Any) -> None:
    """Our callback goes last, so that nothing of ours can keep the DAG's own callbacks from running."""
    given = dag.on_failure_callback or []
    callbacks = given if isinstance(given, list) else [given]
    dag.on_failure_callback = [*(existing for existing in callbacks if existing != callback), callback]
    dag.has_on_failure_callback = True


def assets_in(given: Any) -> dict[str, str]:
    """Return the URIs by name, of the assets among some outlets or in a condition over assets."""
    class_name = type(given).__name__
    is_condition = "Alias" not in class_name and hasattr(given, "objects")
    if is_condition or isinstance(given, (list, tuple)):
        return {name: uri for part in getattr(given, "objects", given) for name, uri in assets_in(part).items()}
    # A reference or an alias has a name or a URI, and not both.
    name, uri = getattr(given, "name", None), getattr(given, "uri", None)
    is_asset = uri or (name and class_name.startswith(("Asset", "Dataset", "_Dataset")))
    return {str(name or uri): uri or ""} if is_asset else {}


def awaited_assets(dag: Any) -> dict[str, str]:
    return assets_in(getattr(dag.timetable, "asset_condition" if AIRFLOW_3 else "dataset_condition", ()))
