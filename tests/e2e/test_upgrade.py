"""
An upgrade from each released version to this checkout, while watchers and a monitor are in flight.

The checks use only what users can see: the calls of callbacks, the documented keys of `sla_report`, and the CLI.
Each step waits for the state that it needs, so a slow machine changes no result.
"""

import json
import subprocess
from collections import Counter

import pytest

from tests.harness.deployment import DEPLOYED, ROOT
from tests.harness.run import instant
from tests.harness.versions import AIRFLOW_3

pytestmark = pytest.mark.stress

#: The commit of the release that wrote each stored format.
RELEASES = {1: "8d83e4a", 2: "c8ed8e4", 3: "b72276f"}

#: The calls for one late run, as (event, recipient). A watcher's two misses can come in either order.
WATCHER_CALLS = [("miss", "pager"), ("miss", "team"), ("recovery", "team")]
PAGER_CALLS = [("miss", "pager"), ("recovery", "pager")]
SILENCE_REASON = "Moving racks"


@pytest.mark.parametrize("stored_format", RELEASES, ids=RELEASES.values())
def test_an_upgrade_loses_no_alert_repeats_none_and_keeps_each_incident_id(own_airflow, tmp_path, stored_format):
    extract_release(RELEASES[stored_format], tmp_path)
    airflow = own_airflow({"sla_triggers.retry_for": 0}, dags=["upgrade"], env={"PYTHONPATH": str(tmp_path)})
    if stored_format == 1:  # The first release had no backlog, silences or monitors.
        kinds = [WatchersInFlight, Countdown]
    else:
        kinds = [Backlog, WatchersInFlight, MonitorInFlight, SilencedMisses, Countdown]
    scenarios = [kind(airflow, stored_format) for kind in kinds]
    for scenario in scenarios:
        scenario.before_upgrade()

    for service in airflow.services:
        airflow.kill(service)
    calls_before = airflow.heard()
    for outage in airflow.home.glob("*.down"):
        outage.unlink()
    del airflow.extra_env["PYTHONPATH"]
    start_api_server_first(airflow)

    for scenario in scenarios:
        scenario.after_upgrade()
    # The checks come last, so that a repeat of any message has had the whole test in which to arrive.
    for scenario in scenarios:
        scenario.check()
    assert packages_that_sent(calls_before) == {str(tmp_path)}
    assert packages_that_sent(airflow.heard()[len(calls_before) :]) == {str(ROOT)}
    assert airflow.heard(event="warning") == []
    assert output_of(airflow, "redeliver") == "Nothing is undelivered.\n"
    late_runs = [run for scenario in scenarios for run in scenario.late_runs]
    assert reported_misses(airflow) == Counter(run.run_id for run in late_runs)


class Scenario:
    """
    Some runs that the old release leaves in a certain state, and that the new code must bring to their end.

    A subclass has the steps ``before_upgrade``, ``after_upgrade`` and ``check``, and lists its ``late_runs``.
    """

    def __init__(self, airflow, stored_format):
        self.airflow = airflow
        self.stored_format = stored_format


class WatchersInFlight(Scenario):
    """A watcher at each stage of its life, and a standalone trigger."""

    def before_upgrade(self):
        airflow = self.airflow
        assert airflow.api("POST", "/pools", {"name": "watchers", "slots": 1})
        self.ended = airflow.trigger("watched_late")
        self.alerted = airflow.trigger("watched_late")
        self.needs_worker = airflow.trigger("watched_needs_worker")
        self.not_started = airflow.trigger("watched_not_started")
        self.in_time = airflow.trigger("watched_in_time")
        self.standalone = airflow.trigger("standalone_trigger")
        self.late_runs = [self.ended, self.alerted, self.needs_worker, self.not_started]

        self.needs_worker.wait_watched()
        self._set_worker_slots(0)
        self.needs_worker.release("before")
        self.needs_worker.wait_heard(who="pager")
        self.needs_worker.wait_task("sla", "scheduled")
        self.ended.wait_heard(2)
        assert self.ended.finish("work") == "success"
        wait_for_deliveries(self.alerted, ["delivered", "delivered"])
        self.deadline = self.in_time.wait_watched()
        self.not_started.wait_watched()
        self.not_started.wait_task("before", "deferred")
        for run in (self.alerted, self.in_time, self.standalone):
            run.wait_task("sla", "deferred")
        for run in (self.alerted, self.needs_worker, self.in_time, self.standalone):
            run.wait_task("work", "deferred")
        assert {run.record()["format"] for run in [*self.late_runs, self.in_time]} == {self.stored_format}
        assert (self.not_started.heard(), self.needs_worker.heard(who="team")) == ([], [])

    def after_upgrade(self):
        self._set_worker_slots(1)
        self.not_started.release("before")
        for run in (self.alerted, self.needs_worker, self.not_started):
            run.wait_heard(2)
            run.release("work")
        for run in [self.in_time, self.standalone, *self.late_runs]:
            assert run.finish("work") == "success"

    def check(self):
        for run in self.late_runs:
            assert_one_incident(run, WATCHER_CALLS)
            assert_watcher_ended_well(run, "missed")
        assert_watcher_ended_well(self.in_time, "met")
        assert (instant(self.in_time.sla()["deadline"]), self.in_time.heard()) == (self.deadline, [])
        assert self.standalone.xcom("return_value")["outcome"] == "met"

    def _set_worker_slots(self, slots):
        self.airflow.sql("UPDATE slot_pool SET slots = :slots WHERE pool = 'watchers'", slots=slots)


class Backlog(Scenario):
    """What ended watchers have left: a miss and a recovery that never arrived, and a failed run's open incident."""

    def before_upgrade(self):
        airflow = self.airflow
        (airflow.home / "watched_undelivered.down").touch()
        self.undelivered = airflow.trigger("watched_undelivered")
        self.failed = airflow.trigger("watched_failed")
        self.late_runs = [self.undelivered, self.failed]
        self.failed.release("work", fail=True)
        airflow.wait_heard(refused_run_id=self.undelivered.run_id)
        assert (self.undelivered.finish("work"), self.failed.finish()) == ("success", "failed")
        assert (self.undelivered.heard(), len(self.failed.heard())) == ([], 2)
        assert [alert["event"] for alert in self.undelivered.sla()["alerts"]] == ["miss", "recovery"]

        # A `retry_for` of 0 let that watcher leave, but format 2 would also give up on a monitor's alert.
        airflow.settings["sla_triggers.retry_for"] = "1d"
        airflow.restart("scheduler")
        airflow.restart("triggerer")

    def after_upgrade(self):
        self.failed.release("work")
        self.failed.clear("work")
        self.failed.wait("the repair", lambda: self.failed.state == "success")
        if self.stored_format == 2:
            # That release's backlog held only open incidents. It left undelivered alerts to this command.
            output_of(self.airflow, "redeliver", "--dag-id", "watched_undelivered")
        # Each DAG's first new watcher must send what is left, and its second must send none of that again.
        for _ in range(2):
            later_failed = self.airflow.trigger("watched_failed")
            later_undelivered = self.airflow.trigger("watched_undelivered")
            # This run has a limit of seconds, so it is kept late, or its outcome would depend on speed.
            later_undelivered.wait_heard()
            self.late_runs.append(later_undelivered)
            assert (later_failed.finish("work"), later_undelivered.finish("work")) == ("success", "success")
            assert (len(self.failed.heard()), len(self.undelivered.heard())) == (3, 2)

    def check(self):
        assert_one_incident(self.failed, WATCHER_CALLS)
        assert_one_incident(self.undelivered, PAGER_CALLS)
        assert_refused_miss_arrived(self.undelivered)


class MonitorInFlight(Scenario):
    """A monitor with an open incident, a miss that it is still retrying, and a clock that has yet to start."""

    def before_upgrade(self):
        airflow = self.airflow
        (airflow.home / "monitored_undelivered.down").touch()
        airflow.deploy(DEPLOYED / "upgrade_monitor.py")
        monitor = airflow.start_monitor("upgrade_monitor")
        self.alerted = airflow.trigger("monitored_late")
        self.undelivered = airflow.trigger("monitored_undelivered")
        self.not_started = airflow.trigger("monitored_not_started")
        self.late_runs = [self.alerted, self.undelivered, self.not_started]
        self.alerted.wait_heard()
        # The fourth attempt is on a worker, and a task that is killed there would need a second try.
        airflow.wait_heard(5, refused_run_id=self.undelivered.run_id)
        monitor.wait_task("sla_monitor", "deferred")
        self.not_started.wait_task("before", "deferred")
        for run in (self.alerted, self.undelivered):
            run.wait_task("work", "deferred")
        assert (monitor.record()["format"], self.undelivered.heard()) == (self.stored_format, [])

    def after_upgrade(self):
        self.not_started.release("before")
        for run in self.late_runs:
            run.wait_heard()
            run.release("work")
        for run in self.late_runs:
            assert run.finish() == "success"
            run.wait_heard(event="recovery")

    def check(self):
        # A heartbeat shows that the monitor has had another look since its last recovery.
        heartbeats = len(self.airflow.heard(heartbeat="upgrade_monitor"))
        self.airflow.wait_heard(heartbeats + 1, heartbeat="upgrade_monitor")
        for run in self.late_runs:
            assert_one_incident(run, PAGER_CALLS)
        assert_refused_miss_arrived(self.undelivered)
        # A plan that the new code writes differently counts as an edit, and then a new run takes over.
        for monitor in self.airflow.runs("upgrade_monitor"):
            assert monitor.state != "failed"
            assert monitor.task("sla_monitor").tries <= 1


class SilencedMisses(Scenario):
    """One silence that holds a watcher's miss and a monitor's."""

    def before_upgrade(self):
        airflow = self.airflow
        added = output_of(airflow, "silence", "*_silenced", "--for", "1d", "--reason", SILENCE_REASON)
        self.silence_id = added.split()[1]
        self.watched = airflow.trigger("watched_silenced")
        self.monitored = airflow.trigger("monitored_silenced")
        self.late_runs = [self.watched, self.monitored]
        wait_for_deliveries(self.watched, ["pending", "pending"])
        self.held_miss = self.watched.sla()["alerts"][0]
        airflow.wait_for("the monitor's held miss", lambda: self.monitored.run_id in reported_misses(airflow), 240)
        self.watched.wait_task("sla", "deferred")
        for run in self.late_runs:
            run.wait_task("work", "deferred")

    def after_upgrade(self):
        listed = output_of(self.airflow, "silence", "--list")
        assert self.silence_id in listed
        assert SILENCE_REASON in listed
        assert (self.watched.heard(), self.monitored.heard()) == ([], [])
        output_of(self.airflow, "silence", "--end", self.silence_id)
        self.watched.wait_heard(2)
        self.monitored.wait_heard()
        for run in self.late_runs:
            assert run.finish("work") == "success"
            run.wait_heard(event="recovery")

    def check(self):
        assert_one_incident(self.watched, WATCHER_CALLS)
        assert_one_incident(self.monitored, PAGER_CALLS)
        assert_watcher_ended_well(self.watched, "missed")
        assert ids_of(self.watched.heard()[0]) == ids_of(self.held_miss)
        for miss in self.watched.heard(event="miss") + self.monitored.heard(event="miss"):
            assert f"Held until now by a silence ({SILENCE_REASON})" in miss["summary"]


class Countdown(Scenario):
    """
    Runs that start just before the upgrade, so that a deadline of the old release passes under the new code.

    On a very slow machine the old release sends these misses itself, and the same checks hold.
    """

    def before_upgrade(self):
        self.watched = self.airflow.trigger("watched_counting_down")
        self.monitored = [self.airflow.trigger("monitored_counting_down")] if self.stored_format > 1 else []
        self.late_runs = [self.watched, *self.monitored]
        self.deadline = self.watched.wait_watched()
        for run in self.late_runs:
            run.wait_task("work", "deferred")

    def after_upgrade(self):
        self.watched.wait_heard(2)
        for run in self.late_runs:
            run.wait_heard()
            assert run.finish("work") == "success"
            run.wait_heard(event="recovery")

    def check(self):
        assert_one_incident(self.watched, WATCHER_CALLS)
        assert_watcher_ended_well(self.watched, "missed")
        assert instant(self.watched.heard()[0]["deadline"]) == self.deadline
        for run in self.monitored:
            assert_one_incident(run, PAGER_CALLS)


def extract_release(commit, folder):
    archive = subprocess.check_output(["git", "archive", commit, "sla_triggers"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    # The entry points are those of the installed package, which the old code has elsewhere or not at all.
    (folder / "sla_triggers" / "policy.py").touch()


def start_api_server_first(airflow):
    """This is the documented order. A monitor would rightly warn of an API server that is slow to start."""
    if AIRFLOW_3:
        airflow.start("api-server")
        airflow.wait_for("the API server", airflow.is_answering, 400)
    for service in airflow.services:
        if service not in airflow.processes:
            airflow.start(service)
    airflow.wait_for("Airflow to start", airflow.is_up, 400)


def output_of(airflow, *arguments):
    done = airflow.command(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def reported_misses(airflow):
    """Count the rows of `sla-triggers report` that raised a miss, by run id. One that was repaired in time is met."""
    rows = json.loads(output_of(airflow, "report", "--output", "json"))
    return Counter(row["run_id"] for row in rows if row["outcome"] == "missed" or row.get("repaired"))


def packages_that_sent(calls):
    return {call["package"] for call in calls if "package" in call}


def ids_of(alert):
    return alert["alert_id"], alert["incident_id"]


def wait_for_deliveries(run, expected_statuses):
    def statuses():
        return [delivery["status"] for alert in run.sla()["alerts"] for delivery in alert["deliveries"]]

    run.wait(f"deliveries that are {expected_statuses}", lambda: statuses() == expected_statuses)


def assert_one_incident(run, expected_calls):
    """Each callback was called once, the recovery came last, and all the calls have one incident id."""
    calls = run.heard()
    assert sorted((call["event"], call["who"]) for call in calls) == expected_calls, run.dag_id
    assert calls[-1]["event"] == "recovery", run.dag_id
    assert len({call["incident_id"] for call in calls}) == 1, run.dag_id


def assert_refused_miss_arrived(run):
    first_refusal = run.airflow.heard(refused_run_id=run.run_id)[0]
    assert ids_of(run.heard()[0]) == ids_of(first_refusal), run.dag_id


def assert_watcher_ended_well(run, outcome):
    watcher = run.task("sla")
    assert (watcher.state, watcher.tries) == ("success", 1), run.dag_id
    assert (run.sla()["outcome"], run.record()["errors"]) == (outcome, []), run.dag_id
