"""Which exception a log names. tests/e2e/test_failures_and_pauses.py does the same with the logs of a real Airflow."""

import json

import pytest

from sla_triggers.adapters.logged_errors import error_in

HEADING = "[2026-01-05T04:14:00.000+0000] {taskinstance.py:3337} ERROR - Task failed with exception\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"


def traceback(last_line, file="/lib/airflow/models/taskinstance.py", function="_execute_task"):
    return f'Traceback (most recent call last):\n  File "{file}", line 7, in {function}\n    work()\n{last_line}\n'


def event(name, *types, **fields):
    detail = {"error_detail": [{"exc_type": kind, "exc_value": "why\nmore"} for kind in types]} if types else {}
    return json.dumps({"event": name, **detail, **fields}) + "\n"


QUOTED = traceback("Customer4711: owes money", "job.py", "main")


@pytest.mark.parametrize(
    ("log", "error"),
    [
        (HEADING + traceback("psycopg2.errors.UniqueViolation: key 1.5\nDETAIL: x"), ("UniqueViolation", "key 1.5")),
        (HEADING + traceback("unusual_prefix_my-dag.work.<locals>.Oops"), ("Oops", "")),
        (HEADING + traceback("KeyError: 1", "dag.py", "work") + DURING + traceback("OSError: 2"), ("OSError", "2")),
        (HEADING + traceback(f"RuntimeError: remote\n{DURING}{QUOTED}"), ("RuntimeError", "remote")),
        (HEADING + traceback("OSError") + traceback("KeyError", function="_run_finished_callback"), ("OSError", "")),
        (HEADING + QUOTED, None),
        (traceback("OSError: only a warning's"), None),
        (HEADING + traceback("Some words of data: 1"), None),
        ("[2026-01-05] ERROR - Task failed due to SystemExit(3)\n", ("SystemExit", "3")),
        (event("Task failed with exception", "OSError", "KeyError"), ("OSError", "why")),
        (event("Retrying", "KeyError") + event("Top level error", "OSError"), ("OSError", "why")),
        (event("Task exited", exit_code=3), ("SystemExit", "3")),
        (event("Failed to run task callback", "KeyError", note="Task failed with exception"), None),
        (event(event("Task failed with exception", "Customer4711")), None),
        (event(HEADING + traceback("Customer4711: 1")), None),
        (event("Task failed with exception", "ann@example.com"), None),
        (event("Task failed with exception", "E" * 101), None),
        (event("Task failed with exception", error_detail="text"), None),
        (event("Task failed with exception", "OSError")[20:], None),
        ("", None),
    ],
)
def test_the_error_of_a_log(log, error):
    assert error_in(log) == error
