"""Checks that the links in alerts lead to this Airflow."""

from __future__ import annotations

from collections.abc import Iterator

from sla_triggers.adapters.urls import BASE_URL_SETTING, base_url, is_base_url_set
from sla_triggers.reporting.health import WARN, CheckResult


def unset_base_url() -> Iterator[CheckResult]:
    if not is_base_url_set():
        text = f"`{BASE_URL_SETTING}` gives no address, so the links in alerts go to {base_url()}."
        yield CheckResult(WARN, text, "Set it to the address of Airflow's UI, on the workers and the triggerer too.")
