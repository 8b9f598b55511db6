"""Tries on one DAG what Airflow does once a DAG file has run, where a failure costs every DAG of that file."""

from __future__ import annotations

import json
from importlib import import_module
from typing import Any

from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.text.errors import refusal
from sla_triggers.text.masking import describe_error


def check_airflow_accepts(dag: Any) -> None:
    """Raises ``ValueError`` unless Airflow can validate the DAG, serialise it, hash it and read it back."""
    serialisers = import_module("airflow.serialization.serialized_objects")
    serialiser = serialisers.DagSerialization if VERSION >= (3, 2) else serialisers.SerializedDAG
    for task in dag.tasks:
        if task.executor:
            _check_executor(task.executor)
    # Airflow has replaced the path of a Markdown file with its text, which nothing has checked yet.
    if "\0" in (dag.doc_md or ""):
        raise refusal("doc_md", dag.doc_md, "has a NUL character", "Save that file as UTF-8")
    try:
        dag.validate()
        dag.get_template_env()
        stored = json.dumps(serialiser.to_dict(dag), allow_nan=False, sort_keys=True)
        if AIRFLOW_3:
            import_module("airflow.models.serialized_dag").SerializedDagModel.hash(json.loads(stored))
        serialiser.from_dict(json.loads(stored))
    except Exception as error:
        raise ValueError(f"Airflow does not accept its DAG. {describe_error(error)}") from None


def _check_executor(name: str) -> None:
    from airflow.exceptions import UnknownExecutorException
    from airflow.executors.executor_loader import ExecutorLoader

    # Validating the teams would read the database, which a DAG file must not do.
    keywords: dict[str, Any] = {"validate_teams": False} if VERSION >= (3, 2) else {}
    try:
        ExecutorLoader.lookup_executor_name_by_str(name, **keywords)
    except UnknownExecutorException:
        fix = "Name one from [core] executor, or give a team's own executor to load_monitors in the DAG file"
        raise refusal("default_args.executor", name, "is not an executor of this Airflow", fix) from None
