"""The address that a Connection gives, with Airflow's own parser for its URI."""

import json

import pytest

from sla_triggers.adapters.connection import read_connection


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ({"uri": "https://user:secret@airflow.example.com"}, "https://airflow.example.com"),
        ({"uri": "https://user:secret@airflow.example.com:443/team"}, "https://airflow.example.com/team"),
        ({"uri": "https://user:secret@airflow.example.com:8443/a/b/"}, "https://airflow.example.com:8443/a/b"),
        ({"uri": "http://user:secret@airflow.example.com:443"}, "https://airflow.example.com"),
        ({"uri": "http://user:secret@airflow.example.com/https"}, "https://airflow.example.com"),
        ({"uri": "http://user:secret@localhost:8080"}, "http://localhost:8080"),
        ({"conn_type": "http", "host": " HTTPS://example.com/team/api/v2/ "}, "https://example.com/team"),
        ({"conn_type": "http", "host": "example.com:443"}, "https://example.com"),
        ({"conn_type": "http", "host": "example.com", "schema": "HTTPS ", "port": 8443}, "https://example.com:8443"),
        ({"conn_type": "https", "host": "http://example.com"}, "https://example.com"),
    ],
)
def test_any_sign_of_https_gives_https_and_a_path_is_a_prefix(given, address, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_API", given.get("uri") or json.dumps(given))
    assert read_connection("api").url == address
