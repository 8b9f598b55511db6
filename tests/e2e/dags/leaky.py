"""An Airflow DAG for test_secrets.py, whose callbacks hold secrets and fail."""

import os

import httpx
import requests
from airflow.hooks.base import BaseHook
from leaking import post, resolve
from probes import Work, manual

from sla_triggers import SlaWatchOperator, TriggererCallback


def from_connection(context):
    connection = BaseHook.get_connection("leaky")
    raise PermissionError(f"{connection.login} cannot log in with {connection.password}")


def with_requests(context):
    requests.post(os.environ["WEBHOOK_URL"] + "/refused/planted-in-url", json={}, timeout=5).raise_for_status()


def with_httpx(context):
    httpx.post(os.environ["WEBHOOK_URL"] + "/refused?token=planted-in-query", json={}).raise_for_status()


with manual("leaky"):
    Work(task_id="work")
    SlaWatchOperator(
        task_id="sla",
        sla="1h",
        poke_interval=1,
        on_sla_miss_callback=[
            from_connection,
            with_requests,
            with_httpx,
            TriggererCallback(post, token="planted-in-miss"),
        ],
    )
    SlaWatchOperator(
        task_id="closer",
        sla="1h",
        poke_interval=1,
        # With a plain callback too, the recovery is left to the next watcher and no monitor takes it.
        on_sla_recovery_callback=[TriggererCallback(resolve, token="planted-in-recovery"), lambda context: None],
    )
