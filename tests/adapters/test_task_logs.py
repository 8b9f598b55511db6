"""Airflow's own log handler, against a folder and a server that hold huge logs, hang, or are written late."""

import json
import threading
import time
import tracemalloc
import uuid
from concurrent.futures import wait
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import requests
from airflow.utils.log.file_task_handler import FileTaskHandler

from sla_triggers.adapters import clock, task_logs
from sla_triggers.adapters.config import sends_error_text
from sla_triggers.cli.stack import LOOPBACK

TRACEBACK = {"event": "Task failed with exception", "error_detail": [{"exc_type": "OSError", "exc_value": "full"}]}
LAST_LINE = f"\n{json.dumps(TRACEBACK)}\n".encode()
FOUND = ("OSError", "full")
MEGABYTE = (b"x" * 999 + b"\n") * 1000


class LogServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.may_answer.wait()
        self.send_response(200)
        self.send_header("Content-Length", str(self.server.megabytes * len(MEGABYTE) + len(LAST_LINE)))
        self.end_headers()
        try:
            for _ in range(self.server.megabytes):
                self.wfile.write(MEGABYTE)
                self.server.sent += 1
            self.wfile.write(LAST_LINE)
        except OSError:
            pass

    def log_message(self, *_):
        pass


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The server is the worker's log server. With ``is_remote`` it is a store whose client fetches whole logs."""
    server = ThreadingHTTPServer((LOOPBACK, 0), LogServer)
    vars(server).update(requests=[], may_answer=threading.Event(), megabytes=0, sent=0, is_remote=False)
    server.may_answer.set()

    class Handler(FileTaskHandler):
        def _render_filename(self, ti, try_number):
            return f"{ti.task_id}.log"

        def _read_remote_logs(self, ti, try_number, metadata=None):
            if not server.is_remote:
                raise NotImplementedError
            return [], [requests.get(f"http://{LOOPBACK}:{server.server_port}/remote", timeout=60).text]

    monkeypatch.setattr(task_logs.TaskLogReader, "log_handler", Handler(str(tmp_path)))
    monkeypatch.setattr(task_logs, "_SECONDS_PER_CALL", 60)
    monkeypatch.setenv("AIRFLOW__LOGGING__WORKER_LOG_SERVER_PORT", str(server.server_port))
    monkeypatch.setenv("no_proxy", "*")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.may_answer.set()
    wait(list(task_logs._reads.values()))
    server.shutdown()
    server.server_close()


def failed(task_id="work", end_date=None):
    names = {"dag_id": "logged", "run_id": uuid.uuid4().hex, "task_id": task_id, "map_index": -1}
    return SimpleNamespace(**names, try_number=1, end_date=end_date, hostname=LOOPBACK, triggerer_job=None)


def test_only_the_end_of_a_local_log_is_read(store, tmp_path):
    with (tmp_path / "work.log").open("wb") as log:
        log.seek(5_000_000_000)
        log.write(LAST_LINE)
    tracemalloc.start()
    errors = task_logs.errors_of([failed()])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (errors, store.requests) == ([FOUND], [])
    assert peak < 20_000_000


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_log_is_fetched_once_and_a_huge_one_is_given_up(store, is_remote):
    store.is_remote, store.megabytes = is_remote, 2
    ti = failed()
    assert task_logs.errors_of([ti, ti]) + task_logs.errors_of([ti]) == [FOUND] * 3
    assert store.requests == ["/remote" if is_remote else "/log/work.log"]
    store.megabytes = 200
    assert task_logs.errors_of([failed()]) == [None]
    assert store.sent < 100


def test_reads_of_a_store_that_hangs_do_not_pile_up_and_serve_the_next_to_ask(store, monkeypatch):
    store.is_remote = True
    store.may_answer.clear()
    monkeypatch.setattr(task_logs, "_SECONDS_PER_CALL", 0.2)
    instances = [failed() for _ in range(20)]
    for _ in range(3):
        assert task_logs.errors_of(instances) == [None] * 20
    assert sum(thread.name == "sla-triggers-log" for thread in threading.enumerate()) == 4
    store.may_answer.set()
    wait(list(task_logs._reads.values()))
    assert (task_logs.errors_of(instances[:4]), len(store.requests)) == ([FOUND] * 4, 4)


def test_a_traceback_that_is_written_after_the_state_is_waited_for(store, tmp_path, monkeypatch):
    log = tmp_path / "work.log"
    log.write_text("Starting\n")
    assert task_logs.errors_of([failed()]) == [None]
    writing_while_asleep = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: log.write_bytes(LAST_LINE))
    monkeypatch.setattr(task_logs, "time", writing_while_asleep)
    assert task_logs.errors_of([failed(end_date=clock.now())]) == [FOUND]


def test_a_handler_with_its_own_way_to_read_is_asked_for_its_pages(store, tmp_path, monkeypatch):
    class Paged(FileTaskHandler):
        def _read(self, ti, try_number, metadata=None):
            is_last = "offset" in metadata and ti.task_id != "endless"
            return LAST_LINE.decode() if is_last else "Starting", {"end_of_log": is_last, "offset": 1}

    monkeypatch.setattr(task_logs.TaskLogReader, "log_handler", Paged(str(tmp_path)))
    assert task_logs.errors_of([failed(), failed("endless")]) == [FOUND, None]


@pytest.mark.parametrize(("setting", "is_on"), [(" True ", True), ("yes", True), ("false", False), ("maybe", False)])
def test_the_setting_for_error_text(monkeypatch, setting, is_on):
    assert sends_error_text() is False
    monkeypatch.setenv("AIRFLOW__SLA_TRIGGERS__ERROR_TEXT", setting)
    assert sends_error_text() is is_on
