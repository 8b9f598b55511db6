"""Names and lists of names, as people type them and read them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

#: This prefix leaves out the id, glob or tag that follows it.
EXCLUDE_PREFIX = "!"


def composed(text: str) -> str:
    """Write each accented letter as one character. Text that is copied on macOS can have the accent apart."""
    return unicodedata.normalize("NFC", text)


def single_spaced(text: str) -> str:
    """Collapse runs of spaces, on which a pattern that allows spaces around a separator takes quadratic time."""
    return " ".join(text.split())


def short_list(names: Sequence[str], most: int = 5) -> str:
    """List a few names, so that a line stays readable with thousands of them."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def without_number(name: str) -> str:
    """Remove the number that ``numbered`` gives to a repeated name."""
    return re.sub(r" \(\d+\)$", "", name)


def is_glob(pattern: str) -> bool:
    """True if the pattern has a wildcard. No Airflow id holds one of these characters."""
    return any(character in pattern for character in "*?[")


def split_selectors(selectors: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the selectors that include, and those that exclude, without their prefix."""
    selectors = list(selectors)
    included = [selector for selector in selectors if not selector.startswith(EXCLUDE_PREFIX)]
    excluded = [selector.removeprefix(EXCLUDE_PREFIX) for selector in selectors if selector.startswith(EXCLUDE_PREFIX)]
    return included, excluded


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
