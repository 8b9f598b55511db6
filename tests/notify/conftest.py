import json
import uuid

import pytest

from tests.harness.receiver import Receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")
    with Receiver() as server:
        yield server


@pytest.fixture
def connect(monkeypatch):
    """Adds a Connection and returns its id, which is new, since a process keeps a queue for each id."""

    def add(conn_type=None, uri=None, **fields):
        conn_id = f"conn_{uuid.uuid4().hex[:8]}"
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", uri or json.dumps({"conn_type": conn_type, **fields}))
        return conn_id

    return add
