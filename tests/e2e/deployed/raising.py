"""Airflow DAGs for test_failures_and_pauses.py: a task for each way to fail, and a DAG that pauses itself."""

import builtins
import os
import signal
import sys
import time
from datetime import timedelta

from airflow.exceptions import AirflowException
from probes import PokingWork, Quick, Work, manual, task

DURING = "During handling of the above exception, another exception occurred:"
LOOK_ALIKE = 'Traceback (most recent call last):\n  File "job.py", line 1, in main\nCustomer4711: owes money'


def broken_callback(context):
    raise ConnectionError("the callback's own")


def fail(how):
    class LocalError(Exception):
        pass

    print(f"Task failed with exception\n{LOOK_ALIKE}")
    if how == "own":
        raise AirflowException(f"The job failed:\n\n{DURING}\n\n{LOOK_ALIKE}")
    if how == "chained":
        try:
            {}["missing"]
        except KeyError as error:
            raise LocalError("POST https://hooks.example.com/secret-path failed \0") from error
    if how == "group":
        raise builtins.ExceptionGroup("two", [ValueError("a"), TypeError("b")])
    if how == "exit":
        sys.exit(3)
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "slow":
        time.sleep(600)
    raise {"first": KeyError, "second": IndexError}.get(how, RuntimeError)


with manual("raising"):
    for how in ("own", "chained", "group", "exit", "killed"):
        task(fail, task_id=how, on_failure_callback=broken_callback)(how)
    task(fail, task_id="slow", execution_timeout=timedelta(seconds=2))("slow")
    task(fail, task_id="retrying", retries=2, retry_delay=timedelta(hours=1))("retrying")
    task(fail, task_id="mapped").expand(how=["first", "second"])
    PokingWork(task_id="sensor", timeout=1, poke_interval=1)
    Work(task_id="marked") >> Quick(task_id="never_ran")

with manual("raising_until_paused", max_consecutive_failed_dag_runs=1):
    task(fail)("at once")

with manual("raising_nothing"):
    Quick(task_id="work")
