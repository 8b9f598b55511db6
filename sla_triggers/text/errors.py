"""Error messages: for input that is refused, and for the record."""

from __future__ import annotations

import difflib
import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


def refusal(argument: str, value: object, problem: str, fix: str) -> ValueError:
    return ValueError(f"{argument}={_SHORT.repr(value)} {problem}. {fix}.")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0)
    return folded[matches[0]] if matches else None


def as_keywords(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Spell each key as Python does, so that "Warn before" is ``warn_before``."""
    keywords = {}
    for key, value in mapping.items():
        keyword = re.sub(r"[\s-]+", "_", str(key).strip().lower())
        if keyword in keywords:
            raise ValueError(f"It has the key {keyword!r} twice, in two spellings. Keep one.")
        keywords[keyword] = value
    return keywords


def from_keywords(argument: str, kind: Callable[..., T], keywords: Mapping[Any, Any]) -> T:
    """Build a value from a dict of its keywords, as YAML or JSON gives them."""
    parameters = inspect.signature(kind).parameters
    cleaned = as_keywords(keywords)
    for key in cleaned.keys() - parameters.keys():
        problem = f"holds {key!r}, which is not a keyword of {kind.__name__}"
        raise refusal(argument, keywords, problem, f"The nearest is {nearest(key, parameters)!r}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in cleaned:
            raise refusal(argument, keywords, f"is not a whole {kind.__name__}", f"Add the key {name!r}")
    return kind(**cleaned)
