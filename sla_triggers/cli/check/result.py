"""One line of the check's output."""

from __future__ import annotations

from typing import NamedTuple

OK, WARN, FAIL = "ok", "warn", "FAIL"


class CheckResult(NamedTuple):
    level: str
    text: str
    fix: str = ""
