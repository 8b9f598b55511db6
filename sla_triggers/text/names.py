"""Lists of names, for people to read."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

#: Before an id, a glob or a tag, it leaves that out.
NOT = "!"


def composed(text: str) -> str:
    """Write each accented letter as one character. Text that is copied on macOS can have the accent apart."""
    return unicodedata.normalize("NFC", text)


def single_spaced(text: str) -> str:
    """A pattern that looks for spaces around a separator takes quadratic time on a long run of them."""
    return " ".join(text.split())


def some_of(names: Sequence[str], most: int = 5) -> str:
    """List a few names, so that a line stays readable with thousands of them."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def without_number(name: str) -> str:
    """Undo ``numbered``."""
    return re.sub(r" \(\d+\)$", "", name)


def is_glob(pattern: str) -> bool:
    """No Airflow id holds one of these characters."""
    return any(character in pattern for character in "*?[")


def split_selectors(selectors: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return what is wanted, and what is left out."""
    given = list(selectors)
    return [one for one in given if not one.startswith(NOT)], [one[1:] for one in given if one.startswith(NOT)]


def numbered(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Make names unique by numbering the repeats."""
    used = set(taken)
    counts: dict[str, int] = {}
    unique = []
    for name in names:
        candidate = name
        while candidate in used:
            counts[name] = counts.get(name, 1) + 1
            candidate = f"{name} ({counts[name]})"
        used.add(candidate)
        unique.append(candidate)
    return unique
