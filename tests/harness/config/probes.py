"""Work that a test ends when it likes, and callbacks that write down what they hear. Importable by every service."""

import asyncio
import functools
import json
import os
import time
from dataclasses import asdict
from datetime import datetime, timezone
from importlib import import_module
from pathlib import Path

from airflow import __version__
from airflow.triggers.base import BaseTrigger, TaskSuccessEvent

from sla_triggers import TriggererCallback

if __version__.startswith("2."):
    from airflow.datasets import Dataset as Asset
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.decorators import dag, task
    from airflow.models import DAG, BaseOperator, Variable
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.base import BaseSensorOperator
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.utils.task_group import TaskGroup

    FAIL_FAST = {"fail_stop": True}
else:
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG, Asset, AssetAlias, BaseOperator, BaseSensorOperator, TaskGroup, Variable, dag, task

    FAIL_FAST = {"fail_fast": True}

__all__ = [
    "DAG",
    "Asset",
    "AssetAlias",
    "ExternalTaskSensor",
    "TaskGroup",
    "TriggerDagRunOperator",
    "Variable",
    "dag",
    "task",
]

HOME = Path(os.environ["AIRFLOW_HOME"])
LONG_AGO = datetime(2024, 1, 1, tzinfo=timezone.utc)


def manual(dag_id, **arguments):
    return DAG(dag_id, **{"schedule": None, "start_date": LONG_AGO, "catchup": False, **arguments})


def timetable(name, *arguments, **keywords):
    module = "airflow.sdk"
    if __version__.startswith(("2.", "3.0.", "3.1.")):
        module = "airflow.timetables." + ("trigger" if "Trigger" in name else "interval")
    return getattr(import_module(module), name)(*arguments, **keywords)


def gate_of(ti):
    index = f".{ti.map_index}" if ti.map_index is not None and ti.map_index >= 0 else ""
    return HOME / "gates" / f"{ti.dag_id}.{ti.run_id}.{ti.task_id}{index}"


def wait_at_gate(ti):
    while not gate_of(ti).exists():
        time.sleep(0.2)
    if gate_of(ti).read_text() == "fail":
        raise RuntimeError("told to fail")


def monitor(dag_id, sla, **arguments):
    """Return a monitor that stays paused until a test starts it."""
    pager = TriggererCallback(hear_async)
    callbacks = {f"on_sla_{event}_callback": pager for event in ("warning", "miss", "recovery")}
    defaults = {
        "on_heartbeat_callback": TriggererCallback(heartbeat),
        "is_paused_upon_creation": True,
        "poke_interval": 3,
    }
    return import_module("sla_triggers").monitor_dag(dag_id, sla=sla, **callbacks | defaults | arguments)


def set_by_the_test(name, default):
    """A worker parses the DAG file again, so a test can settle a value just before the task starts."""
    return (HOME / name).read_text() if (HOME / name).exists() else default


class Quick(BaseOperator):
    def execute(self, context):
        pass


class Skipping(BaseOperator):
    def execute(self, context):
        raise import_module("sla_triggers.adapters.classes").AirflowSkipException


class Work(BaseOperator):
    """Holds a worker until released."""

    def __init__(self, *, item=None, **kwargs):
        super().__init__(**kwargs)
        self.item = item

    def execute(self, context):
        wait_at_gate(context["ti"])


class DeferredWork(BaseOperator):
    """Waits in the triggerer until released, and ends there."""

    def execute(self, context):
        self.defer(trigger=GateTrigger(str(gate_of(context["ti"]))), method_name="execute")


class GateTrigger(BaseTrigger):
    def __init__(self, gate):
        super().__init__()
        self.gate = gate

    def serialize(self):
        return "probes.GateTrigger", {"gate": self.gate}

    async def run(self):
        while not os.access(self.gate, os.F_OK):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        yield TaskSuccessEvent()


class PokingWork(BaseSensorOperator):
    def poke(self, context):
        return gate_of(context["ti"]).exists()


def write_down(**facts):
    with (HOME / "heard.jsonl").open("a") as file:
        file.write(json.dumps({"at": time.time(), **facts}, default=str) + "\n")


def hear(context, who="team", **extra):
    alert = context["sla"]
    lists = {
        name: [[instance.task_id, instance.map_index, instance.state] for instance in getattr(alert, name)]
        for name in ("tasks", "blocking")
    }
    if hasattr(alert, "cause"):
        lists |= {"cause": alert.cause and asdict(alert.cause), "related": [related.asset for related in alert.related]}
        lists["chain"] = [step.dag_id for step in getattr(alert, "chain", ())]
        lists["related_runs"] = [related.run_id for related in alert.related]
    extra["package"] = str(Path(import_module("sla_triggers").__file__).parents[1])
    write_down(**(vars(alert) | lists), who=who, on_worker="ti" in context, context=sorted(context), **extra)


def recipient(who):
    return functools.partial(hear, who=who)


async def hear_async(context, who="pager", **extra):
    hear(context, who, **extra)


async def heartbeat(context):
    write_down(heartbeat=context["dag_id"])


async def freeze(context):
    """Blocks the event loop, until the test lets go."""
    write_down(frozen=True)
    while not os.access(HOME / "gates" / "thaw", os.F_OK):
        time.sleep(0.2)  # noqa: ASYNC251


async def hang_async(context):
    hear(context, "hanger")
    await asyncio.sleep(3600)


async def exit_async(context):
    hear(context, "exiter")
    raise SystemExit(3)


async def flaky_async(context):
    marker = HOME / f"{context['sla'].alert_id}.tried"
    if not marker.exists():
        marker.touch()
        raise ConnectionError("first try")
    hear(context, "flaky")


async def chatter_async(context):
    """Always has a request in flight when its time runs out."""
    from asgiref.sync import sync_to_async

    if "ti" in context:
        hear(context, "chatterer")
        return
    while True:
        await sync_to_async(Variable.get)("chatter", None)


def hear_once_fixed(context):
    if not (HOME / f"{context['sla'].dag_id}.fixed").exists():
        raise KeyError("taem")
    hear(context)


async def hear_unless_down(context):
    """Fails while the test keeps the file ``<dag_id>.down``, and writes down which alert it refused."""
    alert = context["sla"]
    if os.access(HOME / f"{alert.dag_id}.down", os.F_OK):
        write_down(refused_run_id=alert.run_id, alert_id=alert.alert_id, incident_id=alert.incident_id)
        raise ConnectionError("the channel is down")
    hear(context, "pager")
