"""Keeps secrets out of what is stored."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from sla_triggers.adapters.version import AIRFLOW_3, VERSION


def masker() -> Any:
    if VERSION >= (3, 1):
        return import_module("airflow.sdk._shared.secrets_masker")
    return import_module(
        "airflow.sdk.execution_time.secrets_masker" if AIRFLOW_3 else "airflow.utils.log.secrets_masker"
    )


def redact(text: str) -> str:
    """Hide the secrets that Airflow hides in logs."""
    return str(masker().redact(text))
