"""CeleryExecutor on Redis and PostgreSQL, with two schedulers and two triggerers."""

import shutil

import pytest

from tests.harness.servers import postgres_bin

pytestmark = pytest.mark.skipif(
    not (postgres_bin() and shutil.which("redis-server")), reason="needs PostgreSQL and Redis"
)


@pytest.mark.stress
def test_one_delivery_when_a_scheduler_and_a_triggerer_are_killed_in_mid_run(own_airflow):  # 50481, 64710
    airflow = own_airflow({"core.hostname_callable": "service_name.get"}, dags=["faults"], distributed=True)
    late = [airflow.trigger(dag_id) for dag_id in ("due_after_outage", "deferred_work") * 2]
    in_time = [airflow.trigger("long_sla") for _ in range(2)]
    for run in late + in_time:
        run.wait_watched()
        run.wait_task("work", "running", "deferred")

    # The triggerer that holds a watcher now, so that the other has to take it over.
    query = (
        "SELECT j.hostname FROM task_instance i "
        "JOIN trigger t ON t.id = i.trigger_id JOIN job j ON j.id = t.triggerer_id "
        "WHERE i.run_id = :run AND i.task_id = 'sla'"
    )
    ((holder,),) = airflow.sql(query, run=late[0].run_id)
    airflow.kill(holder)
    airflow.kill("scheduler")
    late[0].wait("the takeover", lambda: airflow.sql(query, run=late[0].run_id) not in ([], [(holder,)]))

    for run in late:
        run.wait_heard(2)
    assert [run.finish("work") for run in late + in_time] == ["success"] * 6
    assert [sorted(call["who"] for call in run.heard()) for run in late] == [["pager", "team"]] * 4
    assert [(run.heard(), run.sla()["outcome"]) for run in in_time] == [([], "met")] * 2
