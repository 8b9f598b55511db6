"""Loads DAG files with no database. That rules out bundles, which are listed there."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from airflow import settings

from sla_triggers.adapters.version import VERSION


class LoadedDags(NamedTuple):
    dags: dict[str, Any]
    #: By file, the last line of the error that keeps it from being imported.
    errors: dict[str, str]


def dag_folder() -> Path:
    return Path(settings.DAGS_FOLDER)


def allow_imports_from_dag_folder() -> None:
    """Airflow 3 puts the folder on the path only in the processes that have loaded its bundle."""
    if str(dag_folder()) not in sys.path:
        sys.path.append(str(dag_folder()))


def load_dags(file_or_folder: Path) -> LoadedDags:
    dag_bag = import_module("airflow.dag_processing.dagbag" if VERSION >= (3, 2) else "airflow.models.dagbag").DagBag
    keywords = {} if VERSION >= (3, 3) else {"include_examples": False}
    if file_or_folder.is_file():  # Safe mode would pass over a file that lacks the words "airflow" and "dag".
        keywords["safe_mode"] = False
    bag = dag_bag(str(file_or_folder.absolute()), **keywords)
    errors = {file: _last_error_line(traceback) for file, traceback in bag.import_errors.items()}
    return LoadedDags(dict(bag.dags), errors)


def _last_error_line(traceback: str) -> str:
    """SQLAlchemy follows its message with the statement and a link, each in brackets."""
    return traceback.partition("\n[SQL:")[0].partition("\n(Background on")[0].strip().split("\n")[-1]
