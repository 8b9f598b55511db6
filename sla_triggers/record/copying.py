"""Copies a record, so that another thread can write it out while the loop goes on changing the original."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from sla_triggers.judge.result import Result
from sla_triggers.record.record import Record


def copy_of_record(record: Record) -> Record:
    """Unlike ``copy.deepcopy``, this shares what never changes: the deadlines, the alerts and the results."""
    copy: Record = _copy_dataclass(record)
    return copy


@functools.cache
def _copier_for(kind: type[Any]) -> Callable[[Any], Any] | None:
    """Return None for a type whose values never change."""
    if issubclass(kind, dict):
        return _copy_dict
    if issubclass(kind, list):
        return _copy_list
    if issubclass(kind, set):
        return set
    if issubclass(kind, Struct):
        return None if kind.__struct_config__.frozen or kind is Result else _copy_struct
    if dataclasses.is_dataclass(kind):
        return None if kind.__dataclass_params__.frozen else _copy_dataclass  # type: ignore[attr-defined]
    return None


def _copy_dict(old: dict[Any, Any]) -> dict[Any, Any]:
    new = old.copy()
    for key, value in old.items():
        if copier := _copier_for(type(value)):  # type: ignore[arg-type]
            new[key] = copier(value)
    return new


def _copy_list(old: list[Any]) -> list[Any]:
    return [copier(value) if (copier := _copier_for(type(value))) else value for value in old]  # type: ignore[arg-type]


def _copy_struct(old: Struct) -> Struct:
    return type(old)(**_copy_dict({name: getattr(old, name) for name in old.__struct_fields__}))


def _copy_dataclass(old: Any) -> Any:
    """Only the fields are copied, so the copy has none of the original's cached properties."""
    return type(old)(**_copy_dict({name: getattr(old, name) for name in old.__dataclass_fields__}))
