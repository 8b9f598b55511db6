"""One DAG run on a real Airflow, as a test sees and steers it."""

import json
import time
from datetime import datetime, timezone
from types import SimpleNamespace
from urllib.parse import quote

from tests.harness.versions import AIRFLOW_3, VERSION


def instant(value):
    """Read a time from a record, from PostgreSQL or from SQLite."""
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    if moment and not moment.tzinfo:
        return moment.replace(tzinfo=timezone.utc)
    return moment


def sleep_until(moment, plus=0):
    time.sleep(max(moment.timestamp() + plus - time.time(), 0))


class RunHandle:
    def __init__(self, airflow, dag_id, run_id):
        self.airflow = airflow
        self.dag_id = dag_id
        self.run_id = run_id
        self._watcher = "sla_monitor" if dag_id.endswith("monitor") else "sla"
        self._path = f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    def _select(self, columns, table, condition="", **parameters):
        statement = f"SELECT {columns} FROM {table} WHERE dag_id = :dag AND run_id = :run {condition}"
        return self.airflow.sql(statement, dag=self.dag_id, run=self.run_id, **parameters)

    def wait(self, what, probe, seconds=240):
        try:
            return self.airflow.wait_for(f"{what} in {self.dag_id}/{self.run_id}", probe, seconds)
        except RuntimeError as error:
            tasks = self._select("task_id, map_index, state, try_number", "task_instance")[:20]
            raise AssertionError(f"{error}\nTasks: {tasks}\nRecord: {self.record()}\n{self.log()[-3000:]}") from None

    @property
    def state(self):
        return self._select("state", "dag_run")[0][0]

    @property
    def started_at(self):
        return instant(self.wait("the start", lambda: self._select("start_date", "dag_run")[0][0]))

    def task(self, task_id, map_index=-1):
        columns = "state, start_date, end_date, try_number, hostname"
        condition = "AND task_id = :task AND map_index = :index"
        rows = self._select(columns, "task_instance", condition, task=task_id, index=map_index)
        state, start, end, tries, host = rows[0] if rows else [None] * 5
        return SimpleNamespace(state=state, start=instant(start), end=instant(end), tries=tries, used_worker=bool(host))

    def wait_task(self, task_id, *states, map_index=-1):
        self.wait(f"{task_id} to be {states}", lambda: self.task(task_id, map_index).state in states)
        return self.task(task_id, map_index)

    def release(self, *task_ids, fail=False):
        """Let gated tasks end. A mapped instance is named like ``work.2``."""
        for task_id in task_ids:
            draft = self.airflow.home / "gates" / f"{self.dag_id}.{self.run_id}.{task_id}.draft"
            draft.write_text("fail" if fail else "")
            draft.rename(draft.with_suffix(""))

    def hold(self, task_id):
        (self.airflow.home / "gates" / f"{self.dag_id}.{self.run_id}.{task_id}").unlink()

    def finish(self, *task_ids):
        """Release these tasks, wait for the run to end, and return its state."""
        self.release(*task_ids)
        self.wait("the end", lambda: self.state in ("success", "failed"))
        return self.state

    def heard(self, **wanted):
        return self.airflow.heard(**wanted, dag_id=self.dag_id, run_id=self.run_id)

    def wait_heard(self, count=1, **wanted):
        self.wait(f"{count} alerts {wanted}", lambda: len(self.heard(**wanted)) >= count)
        return self.heard(**wanted)

    def xcom(self, key, task_id="sla"):
        rows = self._select("value", "xcom", "AND task_id = :task AND xcom.key = :key", task=task_id, key=key)
        value = rows[0][0] if rows else None
        if isinstance(value, (memoryview, bytes)):
            return json.loads(bytes(value))
        return json.loads(value) if isinstance(value, str) and not self.airflow.postgres else value

    def record(self, task_id=None):
        return self.xcom("sla_report", task_id or self._watcher)

    def sla(self, task_id="sla"):
        """Wait for the record, and return its first SLA."""
        return self.wait("the record", lambda: self.record(task_id))["slas"][0]

    def wait_watched(self):
        """Wait until a trigger is watching, and return the first deadline."""
        lines = ("Watching from the triggerer", "The watcher started in the triggerer")
        self.wait("the trigger", lambda: any(line in self.log() for line in lines))
        return instant(self.sla()["deadline"])

    def log(self, task_id=None):
        task_id = task_id or self._watcher
        folder = self.airflow.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}" / f"task_id={task_id}"
        text = "".join(file.read_text() for file in sorted(folder.glob("*.log")))
        return text.replace('\\"', '"')

    def clear(self, task_id=None, *more_task_ids):
        """Clear some tasks, or the whole run."""
        if task_id is None:
            assert self.airflow.api("POST", f"{self._path}/clear", {"dry_run": False})
        elif not AIRFLOW_3 and self.task(task_id).state == "running":  # Airflow 2's REST API would leave a zombie.
            date = self._select("execution_date", "dag_run")[0][0].isoformat()
            where = ["-s", date, "-e", date, "-S", str(self.airflow.dags / "faults.py")]
            self.airflow.run("tasks", "clear", self.dag_id, "--yes", "-t", f"^{task_id}$", *where)
        else:
            body = {
                "dry_run": False,
                "dag_run_id": self.run_id,
                "task_ids": [task_id, *more_task_ids],
                "only_failed": False,
            }
            assert self.airflow.api("POST", f"/dags/{self.dag_id}/clearTaskInstances", body | {"reset_dag_runs": True})
        if VERSION == (3, 0):  # Airflow 3.0 leaves a running task restarting until it is cleared again.
            for (stuck,) in self._select("task_id", "task_instance", "AND state = 'restarting'"):
                time.sleep(20)  # The task's process needs time to learn of the clear, and to end.
                self.clear(stuck)

    def locked(self):
        """Keep Airflow from changing the run's row, on PostgreSQL."""
        statement = "SELECT 1 FROM dag_run WHERE dag_id = :dag AND run_id = :run FOR NO KEY UPDATE"
        return self.airflow.holding(statement, dag=self.dag_id, run=self.run_id)

    def mark(self, state, task_id=None):
        if task_id is None:
            assert self.airflow.api("PATCH", self._path, {"state": state})
        else:
            for_real = {} if AIRFLOW_3 else {"dry_run": False}
            body = {"new_state": state, **for_real}
            assert self.airflow.api("PATCH", f"{self._path}/taskInstances/{task_id}", body) is not None
