"""A monitor for each YAML file."""

from __future__ import annotations

import glob
import inspect
import os
import re
import unicodedata
import warnings
from datetime import date, datetime, time, timezone
from pathlib import Path
from typing import Any

import yaml

from sla_triggers.adapters.classes import DAG
from sla_triggers.declare.monitor import monitor_dag, monitor_with
from sla_triggers.model.choices import Event
from sla_triggers.model.errors import nearest, refusal
from sla_triggers.model.labels import parse_labels
from sla_triggers.model.masking import describe_error
from sla_triggers.model.plan import DEFAULT_CONN_ID, Plan
from sla_triggers.model.sla import Sla

_SUFFIXES = (".yaml", ".yml")
_LARGEST_FILE = 2_000_000


class _Loader(yaml.SafeLoader):
    """YAML's own rules would read 17:30 as a number and Norway's NO as false, and drop a key that comes twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
        seen = set()
        for key in keys:
            if key.value in seen:
                raise ValueError(f"Line {key.start_mark.line + 1} has the key {key.value!r} a second time. Keep one.")
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def number_or_time(self, node: Any) -> Any:
        return node.value if ":" in node.value else self.construct_yaml_int(node)

    def flag_or_country(self, node: Any) -> Any:
        return node.value if node.value == "NO" else self.construct_yaml_bool(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.number_or_time)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.flag_or_country)


def load_monitors(folder_or_glob: str | os.PathLike[str], **defaults: Any) -> dict[str, DAG]:
    """
    Return a monitor for each YAML file, by DAG id. That of ``finance.yaml`` is ``sla_finance``.

    A file holds the keywords of ``monitor_dag``. One that does not load still gives its DAG, which goes on with its
    last good SLAs and warns of that.

    :param folder_or_glob: A folder, for its ``.yaml`` and ``.yml`` files; or a glob; or one file.
    :param defaults: Keywords of ``monitor_dag`` for the files that do not give them. ``labels`` are merged.
    """
    place = Path(folder_or_glob)
    found = (
        place.iterdir()
        if place.is_dir()
        else [place]
        if place.is_file()
        else map(Path, glob.glob(str(place), recursive=True))
    )
    files = sorted(one for one in found if one.suffix.lower() in _SUFFIXES and not one.name.startswith("."))
    if not (files or place.is_dir()):
        fix = "Give the folder of your YAML files, as in Path(__file__).parent / 'slas'"
        raise refusal("folder_or_glob", str(place), "matches no folder and no YAML file", fix)
    by_id: dict[str, list[Path]] = {}
    for file in files:
        by_id.setdefault(dag_id_of(file), []).append(file)
    return {dag_id: _monitor_or_stand_in(dag_id, own, defaults) for dag_id, own in by_id.items()}


def dag_id_of(file: Path) -> str:
    return "sla_" + re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFC", file.stem))


def _monitor_or_stand_in(dag_id: str, files: list[Path], defaults: dict[str, Any]) -> DAG:
    try:
        if len(files) > 1:
            raise ValueError(f"{files[0]} and {files[1]} would both be {dag_id}. Rename one.")
        return monitor_from_file(files[0], **defaults)
    except ValueError as error:
        warnings.warn(f"SLA monitor {dag_id} does not load. {error}", stacklevel=3)
        # Airflow schedules no DAG that is missing, so the monitor would stop, and nobody would be told.
        own = inspect.signature(monitor_dag).parameters
        callbacks = {one.argument: defaults[one.argument] for one in Event if one.argument in defaults}
        settings = Plan((), conn_id=defaults.get("conn_id", DEFAULT_CONN_ID), load_error=str(error))
        dag_keywords = {key: one for key, one in defaults.items() if key not in own}
        sla = Sla("1d", name=files[0].name, labels=defaults.get("labels"))
        return monitor_with(dag_id, settings, (), dag_keywords, sla=sla, **callbacks)


def monitor_from_file(file: Path, **defaults: Any) -> DAG:
    """Raises ``ValueError``, which names the file, the entry and the key."""
    try:
        keywords = _keywords_in(file)
        labels = {
            **parse_labels("labels", defaults.get("labels") or {}),
            **parse_labels("labels", keywords.get("labels") or {}),
        }
        keywords["labels"] = labels
        return monitor_dag(dag_id_of(file), **defaults | keywords)
    except UnicodeDecodeError:
        why = "It is not saved as UTF-8. Save it as that."
    except yaml.MarkedYAMLError as error:
        line = f"Line {error.problem_mark.line + 1}" if error.problem_mark else "It"
        why = f"{line} is not valid YAML: {error.problem}. Indent with spaces, and quote text that has *, ! or :."
    except Exception as error:  # Importing a callback can raise anything.
        why = str(error) if isinstance(error, ValueError) else describe_error(error)
    raise ValueError(f"{file.name}: {why}")


def _keywords_in(file: Path) -> dict[str, Any]:
    if file.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"It is over {_LARGEST_FILE:,} bytes. Use globs and tags, or split it.")
    content = yaml.load(file.read_text("utf-8-sig"), _Loader)
    content = {"sla": content} if isinstance(content, list) else content
    given = (
        {re.sub(r"[\s-]+", "_", str(key).strip().lower()): one for key, one in content.items()}
        if isinstance(content, dict)
        else {}
    )
    known = inspect.signature(monitor_dag).parameters.keys() | inspect.signature(DAG).parameters.keys()
    for key in sorted(given.keys() - (known - {"dag_id", "dag_keywords"})):
        raise ValueError(
            f"It has the key {key!r}, which monitor_dag does not take. The nearest is {nearest(key, known - {key})!r}."
        )
    if not given.get("sla"):
        raise ValueError("It has no SLAs. List them under `sla:`, or delete the file.")
    if isinstance(start := given.get("start_date"), date) and not isinstance(start, datetime):
        given["start_date"] = datetime.combine(start, time(), timezone.utc)
    return given
