"""One contract for every major's state reader, on a worker and in the triggerer."""

import pytest

from tests.harness.run import instant
from tests.harness.versions import VERSION

pytestmark = [pytest.mark.concurrent, pytest.mark.smoke]


def test_the_reader_gives_the_same_answers_everywhere(airflow):
    run = airflow.trigger("contract")
    run.release("a_1", fail=True)
    run.finish("a.0", "a.1")
    expected = {
        "runs": [run.run_id],
        "tasks": [
            ["a", 0, "success"],
            ["a", 1, "success"],
            ["a_1", -1, "failed"],
            ["empty", -1, "skipped"],
            ["later", -1, None],
        ],
        "nothing_asked": [{}, {}],
        "run_state": "running",
        "xcoms": [{"list": [1, None], "text": "é"}, None, None],
    }
    assert run.xcom("worker") == expected
    assert run.xcom("return_value") == expected
    truth = run.task("a_1")
    times = [None, None] if VERSION in ((3, 0), (3, 1)) else [truth.start, truth.end]
    assert list(map(instant, run.xcom("times"))) == times
