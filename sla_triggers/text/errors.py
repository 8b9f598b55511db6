"""Reads users' arguments, and words the error for one that is refused: its name, value, problem and fix."""

from __future__ import annotations

import difflib
import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = _SHORT_REPR.maxother = 120


def refusal(argument: str, value: object, problem: str, fix: str) -> ValueError:
    return ValueError(f"{argument}={_SHORT_REPR.repr(value)} {problem}. {fix}.")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0)
    return folded[matches[0]] if matches else None


def as_list(value: object) -> Sequence[Any]:
    """Read an argument that takes one value or a list of them."""
    return value if isinstance(value, (list, tuple)) else [value]


def as_keywords(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Spell each key as Python does, so that "Warn before" is ``warn_before``."""
    keywords = {}
    for key, value in mapping.items():
        keyword = re.sub(r"[\s-]+", "_", str(key).strip().lower())
        if keyword in keywords:
            raise ValueError(f"It has the key {keyword!r} twice, in two spellings. Keep one.")
        keywords[keyword] = value
    return keywords


def from_keywords(argument: str, constructor: Callable[..., T], given: Mapping[Any, Any]) -> T:
    """Build a value from a dict of its keywords, as YAML or JSON gives them."""
    parameters = inspect.signature(constructor).parameters
    keywords = as_keywords(given)
    if unknown := keywords.keys() - parameters.keys():
        problem = f"holds {min(unknown)!r}, which is not a keyword of {constructor.__name__}"
        raise refusal(argument, given, problem, f"The nearest is {nearest(min(unknown), parameters)!r}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in keywords:
            raise refusal(argument, given, f"is not a whole {constructor.__name__}", f"Add the key {name!r}")
    return constructor(**keywords)
