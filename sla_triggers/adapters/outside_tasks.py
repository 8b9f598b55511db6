"""Connections and Variables in a process that runs no task, such as the CLI."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any


def use_database_for_secrets() -> None:
    """Call this before Airflow is imported, or Airflow 3's hooks will look for a task's supervisor."""
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")


def database_variables() -> Any:
    return import_module("sla_triggers.adapters.variable_access").DatabaseVariables()


def template_accessors() -> dict[str, Any]:
    """Return the ``var`` and ``conn`` of templates."""
    is_airflow_2 = import_module("airflow").__version__.startswith("2.")
    module = import_module("airflow.utils.context" if is_airflow_2 else "airflow.sdk.execution_time.context")
    # Some releases of Airflow 3 have subclasses in `airflow.utils.context` that read the database.
    variable, connection = (
        getattr(import_module("airflow.utils.context"), name, getattr(module, name))
        for name in ("VariableAccessor", "ConnectionAccessor")
    )
    variables = {"json": variable(deserialize_json=True), "value": variable(deserialize_json=False)}
    return {"var": variables, "conn": connection()}
