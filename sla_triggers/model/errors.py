"""Error messages: for input that is refused, and for the record."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Callable, Iterable

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


def refusal(argument: str, value: object, problem: str, fix: str) -> ValueError:
    return ValueError(f"{argument}={_SHORT.repr(value)} {problem}. {fix}.")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=0)
    return folded[matches[0]] if matches else None


def describe_error(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Fit for the record: short, and free of what PostgreSQL's JSON refuses."""
    text = redact(f"{type(error).__name__}: {error}")[:500]
    return text.replace("\0", " ").encode(errors="replace").decode()
