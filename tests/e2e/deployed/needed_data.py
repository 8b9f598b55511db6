"""Airflow DAGs for test_needed_data.py. Today's tick of each daily DAG was two hours before the test began."""

from datetime import datetime, timedelta
from importlib import import_module

from airflow import __version__
from probes import HOME, Asset, Quick, manual, timetable

TICK = datetime.fromisoformat("2026-01-05T01:00:00+00:00")


class FailsWhenScheduled(Quick):
    def execute(self, context):
        if context["run_id"].startswith("scheduled"):
            raise RuntimeError("told to fail")


class FailsOnWednesday(Quick):
    def execute(self, context):
        partition = datetime.fromisoformat(context["dag_run"].partition_key)
        if partition.date() == WEDNESDAY.date() and not (HOME / "wednesday_is_fixed").exists():
            raise RuntimeError("told to fail")


daily = timetable("CronDataIntervalTimetable", f"{TICK.minute} {TICK.hour} * * *", "UTC")
for dag_id, operator in (
    ("redone", FailsWhenScheduled),
    ("caught_up", Quick),
    ("old_input", FailsWhenScheduled),
    ("new_input", Quick),
):
    with manual(dag_id, schedule=daily):
        operator(task_id="work", outlets=[Asset(f"{dag_id}_table")])

with manual("joining", schedule=Asset("old_input_table") & Asset("new_input_table"), is_paused_upon_creation=False):
    Quick(task_id="work", outlets=[Asset("joining_table")])

with manual("paused_mart", schedule=[Asset("vendor_file")]):
    Quick(task_id="work")

with manual("vendor"):
    Quick(task_id="work", outlets=[Asset("vendor_file")])

# The last week whose Sunday has begun.
MONDAY = (TICK - timedelta(days=TICK.isoweekday() % 7 + 6)).replace(hour=0, minute=0)
WEDNESDAY = MONDAY + timedelta(days=2)
if tuple(map(int, __version__.split(".")[:2])) >= (3, 3):
    sdk = import_module("airflow.sdk")
    each_day = sdk.CronPartitionTimetable(f"{TICK.minute} {TICK.hour} * * *", timezone="UTC", key_format="%Y-%m-%d")
    with manual("days", schedule=each_day, start_date=MONDAY, catchup=True, max_active_runs=2):
        FailsOnWednesday(task_id="work", outlets=[Asset("days_table")])

    mapper = sdk.RollupMapper(upstream_mapper=sdk.StartOfWeekMapper(input_format="%Y-%m-%d"), window=sdk.WeekWindow())
    each_week = sdk.PartitionedAssetTimetable(assets=Asset("days_table"), default_partition_mapper=mapper)
    with manual("weeks", schedule=each_week, is_paused_upon_creation=False):
        Quick(task_id="work", outlets=[Asset("weeks_table")])
