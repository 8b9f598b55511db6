"""Ids that stay the same through retries and restarts."""

from __future__ import annotations

import hashlib
import json


def stable_id(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
