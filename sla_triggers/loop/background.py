"""Runs work of several requests beside the looks, so that it can never delay one."""

from __future__ import annotations

from typing import Any

from sla_triggers.loop.requests import Steps, Work


class Background:
    """The steps handle their own errors, which are raised where they yield."""

    def __init__(self) -> None:
        self._steps: Steps[None] | None = None
        self._ready: Work | None = None
        self._under_way: Work | None = None

    @property
    def is_idle(self) -> bool:
        return self._steps is None

    def begin(self, steps: Steps[None]) -> None:
        self._steps = steps
        self._advance(None)

    def next_request(self) -> Work | None:
        request, self._ready = self._ready, None
        self._under_way = request or self._under_way
        return request

    def receive(self, request: Work, result: Any) -> bool:
        """Return whether the request was of these steps."""
        is_own = request is self._under_way
        if is_own:
            self._under_way = None
            self._advance(result)
        return is_own

    def _advance(self, result: Any) -> None:
        assert self._steps is not None
        try:
            self._ready = self._steps.throw(result) if isinstance(result, BaseException) else self._steps.send(result)
        except StopIteration:
            self._steps = None
