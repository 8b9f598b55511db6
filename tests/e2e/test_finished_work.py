"""What counts as done, with the states and times that a real Airflow gives its tasks."""

import time

import pytest

from tests.harness.deployment import DEPLOYED
from tests.harness.run import instant

pytestmark = pytest.mark.concurrent


def test_done_work_counts_in_a_failed_run_and_skipped_work_is_on_the_page(airflow):
    airflow.deploy(DEPLOYED / "finished_work.py")
    done, inside, update = map(airflow.trigger, ("done_then_failed", "skipped_inside", "skipped_update"))
    done.release("optional", fail=True)
    load = done.wait_task("load", "success")
    assert done.task("unneeded").state == "skipped"
    time.sleep(10)  # A skip that is any closer to the run's failure counts as part of that failure.
    done.release("report", fail=True)
    assert [run.finish() for run in (done, inside, update)] == ["failed", "success", "success"]

    airflow.wait_for_dag("skipped_run")
    monitor = airflow.start_monitor("work_monitor")
    try:
        assert airflow.trigger("skipped_run").finish() == "success"
        for dag_id, reason in (("skipped_run", "skipped"), ("skipped_update", "stale")):
            (miss,) = airflow.wait_heard(dag_id=dag_id)
            assert (miss["reason"], miss["cause"]["kind"]) == (reason, "skipped")

        def results():
            by_name = {result["name"]: result for result in monitor.record()["monitor"]["results"]}
            return by_name if len(by_name) == 3 else None

        fresh = monitor.wait("its results", results)["done"]
        assert (fresh["outcome"], instant(fresh["counted_from"])) == ("pending", load.end)

        page = airflow.command("report", "--since", "1h", "--output", "html").stdout
        causes = (
            "skipped_inside skipped task check",
            "skipped_run skipped task check",
            "skipped_update skipped task load",
        )
        assert [cause for cause in causes if cause not in page] == []
    finally:
        airflow.stop_monitor("work_monitor")
