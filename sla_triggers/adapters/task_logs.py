"""
Reads the errors of failed tries through Airflow's log handler, within limits on time and memory.

The handler's own ``read`` parses a whole log before it returns a line, and on Airflow 2 holds it all in memory. So this
asks the handler's sources one by one: the local file, remote logging, and the worker's log server.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any

from airflow.configuration import conf
from airflow.utils.log.file_task_handler import FileTaskHandler
from airflow.utils.log.log_reader import TaskLogReader

from sla_triggers.adapters import clock
from sla_triggers.adapters.logged_errors import SEARCHED_BYTES, LoggedError, error_in
from sla_triggers.adapters.secrets import redact
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.text.masking import describe_error

#: All the logs of one call together get this long. A read that takes longer goes on, for whoever asks next.
_SECONDS_PER_CALL = 0.6
_LONGEST_DOWNLOAD_SECONDS = 30
_LARGEST_DOWNLOAD_BYTES = 32_000_000
_MOST_PAGES = 50
_MOST_READS_KEPT = 500
#: A task's state can be set just before its log has the traceback, so a log this fresh is read again.
_JUST_ENDED = timedelta(seconds=5)
_SECONDS_BETWEEN_READS = 0.05

#: A log store that hangs can hold this many threads of a process, and no more.
_threads = threading.BoundedSemaphore(4)
#: By try: the reads that are under way, and those that have found an error.
_reads: dict[object, Future[LoggedError | None]] = {}
_reads_lock = threading.Lock()


def errors_of(instances: Sequence[Any]) -> list[LoggedError | None]:
    """Return the error of each task instance's try, or None if its log has none or was not read in time."""
    give_up_at = time.monotonic() + _SECONDS_PER_CALL
    reads = [_start_read(ti, give_up_at) for ti in instances]
    wait(reads, timeout=max(give_up_at - time.monotonic(), 0))
    return [read.result() if read.done() else None for read in reads]


@functools.cache
def connect_to_log_store() -> None:
    """
    Have the client of remote logging made in the background, once in a process.

    Its imports and its Connection take longer than a read may, so the first failure would otherwise have no error.
    """
    if conf.getboolean("logging", "remote_logging"):
        threading.Thread(target=_make_store_client, name="sla-triggers-log", daemon=True).start()


def _make_store_client() -> None:
    """The providers keep their clients in cached properties, which have a few usual names."""
    with contextlib.suppress(Exception):  # The first read reports what is wrong.
        handler = TaskLogReader().log_handler
        store = getattr(handler, "io", handler)
        if AIRFLOW_3:
            config = import_module("airflow.logging_config")
            remote = config.get_remote_task_log() if hasattr(config, "get_remote_task_log") else config.REMOTE_TASK_LOG
            store = remote or store
        hook = getattr(store, "hook", None)
        for owner, name in ((store, "client"), (hook, "conn"), (hook, "resource"), (hook, "blob_service_client")):
            getattr(owner, name, None)


def _start_read(ti: Any, give_up_at: float) -> Future[LoggedError | None]:
    key = ti.dag_id, ti.run_id, ti.task_id, ti.map_index, ti.try_number, ti.end_date
    read: Future[LoggedError | None] = Future()
    with _reads_lock:
        if earlier := _reads.get(key):
            return earlier
        _reads[key] = read
        if len(_reads) > _MOST_READS_KEPT:
            del _reads[next(iter(_reads))]

    def finish(error: LoggedError | None) -> None:
        if error is None:
            with _reads_lock:
                _reads.pop(key, None)
        read.set_result(error)

    def run() -> None:
        error = None
        try:
            error = _read_until_found(ti, give_up_at)
        except (Exception, _DownloadTooLong) as failure:  # A provider's handler can raise anything.
            text = "The log of %s.%s was not read (%s), so its error is not known."
            logging.getLogger(__name__).warning(text, ti.dag_id, ti.task_id, describe_error(failure, redact))
        finally:
            _threads.release()
            finish(error)

    seconds_left = give_up_at - time.monotonic()
    if seconds_left > 0 and _threads.acquire(timeout=seconds_left):
        # A pool's threads would keep the process from ending while a store hangs.
        threading.Thread(target=run, name="sla-triggers-log", daemon=True).start()
    else:
        finish(None)
    return read


def _read_until_found(ti: Any, give_up_at: float) -> LoggedError | None:
    has_just_ended = ti.end_date is not None and clock.now() - ti.end_date < _JUST_ENDED
    while True:
        with _limited_downloads():
            error = next(filter(None, map(error_in, _parts_of_log(ti))), None)
        if error or not has_just_ended or time.monotonic() + _SECONDS_BETWEEN_READS > give_up_at:
            return error
        time.sleep(_SECONDS_BETWEEN_READS)


def _parts_of_log(ti: Any) -> Iterable[str]:
    """Return the log in parts that split no record: single lines of JSON, or whole files."""
    reader = TaskLogReader()
    handler = reader.log_handler
    if getattr(type(handler), "_read", None) is not FileTaskHandler._read:
        return _pages_of_log(reader, ti) if reader.supports_read else ()
    relative_path = handler._render_filename(ti, ti.try_number)
    if local := _end_of_file(Path(handler.local_base), relative_path):
        return [local]
    logs = []
    with contextlib.suppress(NotImplementedError):
        _, logs = handler._read_remote_logs(ti, ti.try_number, {})
    if not logs and ti.hostname:
        _, logs = handler._read_from_logs_server(ti, relative_path)
    return (part for log in logs or () for part in ([log] if isinstance(log, str) else log))


def _pages_of_log(reader: Any, ti: Any) -> Iterator[str]:
    """Read from a handler with its own way, such as Elasticsearch's. Airflow's loop over the pages may never end."""
    position: dict[str, Any] = {}
    for _ in range(_MOST_PAGES):
        page, position = reader.read_log_chunks(ti, ti.try_number, position)
        parts = (line.model_dump_json() for line in page) if AIRFLOW_3 else (f"{text}\n" for _, text in page[0])
        is_empty = True
        for part in parts:
            is_empty = is_empty and not part.strip()
            yield part
        if is_empty or position.get("end_of_log", True):
            return


def _end_of_file(folder: Path, relative_path: str) -> str | None:
    path = (folder / relative_path).resolve()
    if not (path.is_relative_to(folder.resolve()) and path.is_file()):
        return None
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - SEARCHED_BYTES, 0))
        return file.read(SEARCHED_BYTES).decode(errors="replace")


class _DownloadTooLong(BaseException):
    """Not an ``Exception``, because a store's client would catch that and download the log again."""


@contextlib.contextmanager
def _limited_downloads() -> Iterator[None]:
    """
    Stop this thread's downloads once they are too large or too slow.

    Most providers fetch a log with one call that takes no limit. But their HTTP client, urllib3, reads through
    ``SocketIO.readinto``, and is ready for that to raise. A profile function sees those calls, in this thread only.
    """
    stop_at, bytes_left = time.monotonic() + _LONGEST_DOWNLOAD_SECONDS, _LARGEST_DOWNLOAD_BYTES
    socket_read = socket.SocketIO.readinto.__code__

    def count_bytes(frame: FrameType, event: str, returned: Any) -> None:
        nonlocal bytes_left
        if frame.f_code is socket_read and event == "return":
            bytes_left -= returned or 0
            if bytes_left < 0 or time.monotonic() > stop_at:
                raise _DownloadTooLong

    sys.setprofile(count_bytes)
    try:
        yield
    finally:
        sys.setprofile(None)
