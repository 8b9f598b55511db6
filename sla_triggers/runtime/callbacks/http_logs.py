"""Masks the paths of URLs, which can hold a token, in what httpx and urllib3 log. Airflow 2 puts that in task logs."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from sla_triggers.text.masking import mask_url_paths

_in_callback = ContextVar("in_sla_callback", default=False)


@contextlib.contextmanager
def masked_http_logs() -> Iterator[None]:
    """Other code in the same process goes on logging as it did."""
    for name in ("httpx", "urllib3.connectionpool"):
        logging.getLogger(name).addFilter(_mask)
    token = _in_callback.set(True)
    try:
        yield
    finally:
        _in_callback.reset(token)


def _mask(record: logging.LogRecord) -> bool:
    if _in_callback.get() and isinstance(record.args, tuple):
        record.args = tuple("/***" if str(argument).startswith("/") else argument for argument in record.args)
        record.msg, record.args = mask_url_paths(record.getMessage()), ()
    return True
