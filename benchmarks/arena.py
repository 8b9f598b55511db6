"""One real Airflow on PostgreSQL, in which the contenders are given deadlines."""

import os
import random
import subprocess
import sys
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import psutil

from tests.harness.deployment import Deployment
from tests.harness.receiver import Receiver

DAGS = Path(__file__).with_name("dags")
SLOTS = 4
LIMIT = timedelta(minutes=10)


class Arena(Deployment):
    def __init__(self):
        # Airflow's own heartbeat settings, and room for a probe beside 1,000 watchers.
        super().__init__({"core.parallelism": SLOTS, "triggerer.capacity": 1100, "triggerer.job_heartbeat_sec": 5})
        assert self.postgres, "The benchmark needs PostgreSQL."
        self.random = random.Random(57)
        self._runs = 0
        self.last_race_at = None
        self.webhook = self._cleanup.enter_context(Receiver())

    def boot(self):
        """Also add the pool `closed`, in which work waits for ever."""
        super().boot()
        self.api("POST", "/pools", {"name": "closed", "slots": 1})
        self.sql("UPDATE slot_pool SET slots = 0 WHERE pool = 'closed'")

    def open(self):
        self.deploy(DAGS / "contenders.py")
        self.deploy(DAGS / "loop_probe.py")
        self.boot()
        self.wait_for_dag("on_time_deadline")
        self.sql("UPDATE dag SET is_paused = false")
        for name in ("ours_triggerer", "ours_plain", "ours_notify", "deadline_async", "deadline_sync", "helper"):
            self.add_past_runs([name])

    def add_group(self, group, count, *names):
        """Deploy a group of `contenders.py` with its past runs, unless it is there. Its DAGs are numbered."""
        if (self.dags / f"{group}.py").exists():
            return
        self.deploy(DAGS / "contenders.py", {'GROUP, COUNT = "single", 1': f"GROUP, COUNT = {group!r}, {count}"}, group)
        for name in names:
            self.wait_for_dag(f"{name}_{count - 1}")
            self.add_past_runs([f"{name}_{number}" for number in range(count)])

    def create(self, dag_id, deadline):
        """Create a run whose deadline is this timestamp."""
        self._runs += 1
        start = (datetime.fromtimestamp(deadline, timezone.utc) - LIMIT).isoformat()
        body = {"dag_run_id": f"run{self._runs}", "logical_date": start, "run_after": start}
        assert self.api("POST", f"/dags/{dag_id}/dagRuns", body)
        return body["dag_run_id"]

    def add_runs(self, dag_ids, count, start, state="queued"):
        """
        Give each of these DAGs, which have the same tasks, some runs. SQL does that far sooner than the REST API.

        :param start: The scheduled start of run number ``n``, in SQL.
        """
        self.set_paused(dag_ids[0], True)
        original = self.create(dag_ids[0], time.time() + 86_400)
        each_copy = (
            "generate_series(:count, 1, -1) n, (SELECT DISTINCT ON (dag_id) dag_id, id FROM dag_version "
            "WHERE dag_id = ANY(:dags) ORDER BY dag_id, version_number DESC) v"
        )
        names = "'dag_id', v.dag_id, 'run_id', t.run_id || '_' || n"
        of_run = f"'logical_date', {start}, 'run_after', {start}, 'state', :state, 'created_dag_version_id', v.id"
        statements = [
            f"INSERT INTO {table} SELECT copy.* FROM {table} t, {each_copy}, "
            f"jsonb_populate_record(t, jsonb_build_object({names}, {changes})) copy WHERE t.run_id = :original"
            for table, changes in (
                ("dag_run", f"'id', nextval('dag_run_id_seq'), {of_run}"),
                ("task_instance", "'id', gen_random_uuid(), 'dag_version_id', v.id"),
            )
        ]
        statements.append("DELETE FROM dag_run WHERE run_id = :original")
        self.sql("; ".join(statements), dags=list(dag_ids), count=count, original=original, state=state)
        self.sql("UPDATE dag SET is_paused = false WHERE dag_id = ANY(:dags)", dags=list(dag_ids))

    def add_past_runs(self, dag_ids):
        """Give each DAG a successful run on each of the last ten days, so that its alerts have an expected finish."""
        self.add_runs(dag_ids, 10, "now() - n * interval '1 day'", state="failed")
        self._end_runs()
        self.sql("ANALYZE dag_run, task_instance")

    def _end_runs(self):
        """Every run that has not succeeded now does, and has taken five minutes."""
        ended = "state = 'success', start_date = r.run_after, end_date = r.run_after + interval '5 minutes'"
        # The runs are locked first, in the order that the scheduler uses.
        self.sql(
            "SELECT 1 FROM dag_run WHERE state <> 'success' FOR NO KEY UPDATE; "
            f"UPDATE task_instance i SET {ended}, duration = 300, try_number = 1 FROM dag_run r "
            "WHERE (i.dag_id, i.run_id) = (r.dag_id, r.run_id) AND r.state <> 'success'; "
            f"UPDATE dag_run r SET {ended} WHERE state <> 'success'"
        )

    def wait_until_armed(self, seconds=600):
        """Wait until every run is running, and every watcher and helper is waiting in the triggerer."""
        unready = """
            SELECT 1 FROM task_instance i JOIN dag_run r USING (dag_id, run_id)
            WHERE r.state = 'queued' OR (r.state = 'running' AND (
                (i.task_id = 'helper' AND i.state IS DISTINCT FROM 'deferred') OR
                (i.task_id = 'sla' AND NOT EXISTS (SELECT 1 FROM xcom x WHERE x.dag_run_id = r.id)))) LIMIT 1"""

        def are_armed():
            time.sleep(1)
            return not self.sql(unready)

        self.wait_for("the runs to be armed", are_armed, seconds)

    def race(self, entries, lead, before=None):
        """Give each (DAG, offset) a deadline that long after ``lead`` seconds from now. Return the lags by DAG."""
        zero = self.last_race_at = time.time() + lead
        deadlines = {self.create(dag_id, zero + offset): (dag_id, zero + offset) for dag_id, offset in entries}
        self.wait_until_armed()
        if before:
            before()
        assert time.time() < zero - 2, f"Arming took longer than the lead of {lead} s."
        time.sleep(max(deadline for _, deadline in deadlines.values()) - time.time())

        def stamps():
            posts = [post.body | {"at": post.at} for post in self.webhook.requests if post.body["event"] == "miss"]
            return [call for call in self.heard() + posts if call.get("run_id") in deadlines]

        self.wait_for("the alerts", lambda: len(stamps()) >= len(deadlines), 300)
        lags = {}
        for call in stamps():
            dag_id, deadline = deadlines[call["run_id"]]
            lags.setdefault(dag_id.rstrip("0123456789").rstrip("_"), []).append(call["at"] - deadline)
        return lags

    def spaced(self, dag_ids, count, gap):
        """Return deadlines that take turns and do not overlap, at random phases of Airflow's one-second loops."""
        return [(dag_id, gap * turn + self.random.random()) for turn, dag_id in enumerate(dag_ids * count)]

    def sweep(self):
        """End every run, so that the next measurement starts from an idle stack."""
        self._end_runs()
        self.sql("UPDATE dag SET is_paused = false")
        self.wait_for("the triggers to go", lambda: not self.sql("SELECT 1 FROM trigger LIMIT 1"))
        time.sleep(3)

    def start_probe(self):
        """Note the pauses of the triggerer's event loop, from now until the next sweep."""
        probes = len(self.heard(probing=True))
        self.trigger("loop_probe")
        self.wait_heard(probes + 1, probing=True)

    def longest_pause(self, since):
        """The probe notes no pause that is shorter than 0.01 s."""
        return max((pause["seconds"] for pause in self.heard(loop="held") if pause["at"] > since), default=0.01)

    def full_collection(self):
        """Make the triggerer collect all of its garbage now. Return what that takes, in words."""
        earlier = len(self.heard(collection="full"))
        self.set_paused("collection_probe", False)
        self.trigger("collection_probe")
        self.wait_heard(earlier + 1, collection="full")
        return "{seconds:.3f} s for {objects:,} objects".format_map(self.heard(collection="full")[-1])

    def usage(self, service):
        """Return a service's CPU seconds so far and its memory in MB, children included."""
        root = psutil.Process(self.processes[service].pid)
        cpu = megabytes = 0
        for process in (root, *root.children(recursive=True)):
            try:
                cpu += sum(process.cpu_times()[:4])
                megabytes += process.memory_full_info().pss / 1e6
            except psutil.Error:  # The process has just exited, and its parent now carries its time.
                continue
        return cpu, megabytes

    def measured_command(self, *arguments):
        """Run `sla-triggers`, and return its output and its peak memory in MB."""
        program = Path(sys.executable).with_name("sla-triggers")
        with subprocess.Popen([program, *arguments], env=self.env, stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
            return output, os.wait4(process.pid, 0)[2].ru_maxrss / 1e3

    def load(self, service, seconds):
        """Return the share of a core that a service takes over some seconds, and its memory."""
        before, _ = self.usage(service)
        time.sleep(seconds)
        after, megabytes = self.usage(service)
        return (after - before) / seconds, megabytes
