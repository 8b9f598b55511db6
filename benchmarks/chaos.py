"""`make chaos`: a seeded soak under random kills, checked against the true times in Airflow's database."""

import argparse
import contextlib
import hashlib
import itertools
import json
import random
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import psutil

from sla_triggers.record.stored_variables import dump_backlog, load_backlog
from tests.harness.deployment import Deployment
from tests.harness.run import instant

LIMIT = timedelta(seconds=30)
CALLBACKS = ("pager", "team")
AIMS = ("triggerer", "watcher", "scheduler")
#: More than two cores can keep up with would make every run late, and leave the triggerers no time to start.
MOST_ACTIVE = 10
DAGS = ("plain",) * 5 + ("timeout", "fail_fast", "outage")
#: The outage lasts many times this, so its alerts have to go from watcher to watcher.
RETRY_FOR = 20


def kill_a_watchers_process(airflow):
    """Catch a watcher on a worker, if one gets there within 15 s."""
    aim = airflow.home / "aim"
    caught = airflow.home / "caught"
    aim.touch()
    for _ in range(300):
        if caught.exists():
            pid = int(caught.read_text())
            caught.unlink()
            with contextlib.suppress(psutil.Error):
                for process in psutil.Process(airflow.processes["worker"].pid).children(recursive=True):
                    if process.pid == pid:
                        process.kill()
                        return True
        time.sleep(0.05)
    aim.unlink(missing_ok=True)
    return False


def triggerers_with_watchers(airflow):
    """In this stack a job's host name is the name of its service."""
    query = """
        SELECT DISTINCT j.hostname FROM job j JOIN trigger t ON t.triggerer_id = j.id
        JOIN task_instance i ON i.trigger_id = t.id
        WHERE i.task_id = 'sla' AND j.latest_heartbeat > now() - interval '5 s'"""
    return sorted(name for (name,) in airflow.sql(query))


def has_started(airflow, victim, since):
    """A triggerer's first request takes long, so it counts as started only some time after its first heartbeat."""
    query = """
        SELECT 1 FROM job
        WHERE hostname = :name AND start_date BETWEEN to_timestamp(:since) AND now() - interval '15 s'"""
    return airflow.sql(query, name=victim, since=since)


def keep_killing(airflow, randomness, done, kills):
    """Take the aims in turn. A kill counts only if it hits."""
    restarted = {}
    for aim in itertools.cycle(AIMS):
        while aim == "triggerer" and not all(has_started(airflow, name, since) for name, since in restarted.items()):
            done.wait(1)
        if done.wait(randomness.uniform(3, 9)):
            return
        if aim == "watcher":
            if kill_a_watchers_process(airflow):
                kills.append((time.time(), aim))
            continue
        if aim == "triggerer":
            victims = triggerers_with_watchers(airflow)
        else:
            victims = [randomness.choice(["scheduler", "scheduler-2"])]
        if victims and randomness.random() < 0.7:
            victims = [randomness.choice(victims)]
        for victim in victims:
            airflow.kill(victim)
            kills.append((time.time(), aim))
        time.sleep(randomness.uniform(0, 4))
        for victim in victims:
            if aim == "triggerer":
                restarted[victim] = time.time()
            airflow.start(victim)


def backdate_backlog(airflow, hours):
    """Make what the channel has not taken this much older, in place of waiting that long."""
    key = "sla_triggers.open_incidents." + hashlib.sha256(b"outage").hexdigest()[:24]
    backlog = load_backlog(airflow.api("GET", f"/variables/{key}")["value"])
    older = [
        undelivered._replace(
            alert=replace(undelivered.alert, noticed_at=undelivered.alert.noticed_at - timedelta(hours=hours))
        )
        for undelivered in backlog.undelivered
    ]
    assert airflow.api(
        "PATCH", f"/variables/{key}", {"key": key, "value": dump_backlog(replace(backlog, undelivered=tuple(older)))}
    )


def misses_about(run):
    messages = run.airflow.heard(dag_id=run.dag_id, event="miss")
    return [call for call in messages if run.run_id in (call["run_id"], *call["related_runs"])]


def timeline_of(run, kills):
    """Return the run's messages and the kills near them, with times that can be looked up in Airflow's logs."""
    events = [(call["at"], f"{call['who']} heard: {call['summary']}") for call in misses_about(run)]
    events += [
        (moment, f"killed a {aim}") for moment, aim in kills if any(abs(moment - heard) < 30 for heard, _ in events)
    ]
    return [f"{datetime.fromtimestamp(moment, timezone.utc):%H:%M:%S.%f} {what}" for moment, what in sorted(events)]


def compare(run, kills, *, has_exact_times):
    """Yield the counts that one run adds to."""
    work = run.task("work")
    late = work.state != "success" or work.end > run.started_at + LIMIT
    messages = misses_about(run)
    calls = [[call for call in messages if call["who"] == who] for who in CALLBACKS]
    yield "late" if late else "on time"
    if late and run.state == "failed":
        yield f"of those, ended by {run.dag_id}"
    elif late and run.dag_id == "outage":
        yield "of those, during the outage"
        if any(call["at"] - instant(call["noticed_at"]).timestamp() > 3600 for call in messages):
            yield "of those, delivered hours late"
    if run.heard(reason="unverified"):
        yield "unverified" if has_exact_times else "unverified, with no exact times"
    # Work that ended unseen cannot be judged without its times, and every callback must then be told so.
    were_told = [heard or run.heard(who=who, reason="unverified") for who, heard in zip(CALLBACKS, calls, strict=True)]
    if late and not all(calls if has_exact_times else were_told):
        yield "lost"
    # A watcher that has to leave an alert to the next one ends as skipped.
    has_handed_on = late and (run.dag_id == "outage" or '"interruptions": 3' in json.dumps(run.record()))
    if run.state == "success" and run.task("sla").state != "success" and not has_handed_on:
        yield "watcher not ended as success"
    if not late and any(calls):
        yield "false"
    if len({call["alert_id"] for call in messages if not call["related_runs"]}) > 1:
        yield "duplicate with another id"
    for heard in calls:
        for first, second in itertools.pairwise(heard):
            # Both times are taken a moment after the fact.
            has_kill_between = any(first["at"] - 1 <= moment <= second["at"] for moment, _ in kills)
            yield "duplicate" if has_kill_between else "duplicate with no kill"


def fewest_hits(kills):
    return min(sum(victim == aim for _, victim in kills) for aim in AIMS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument(
        "--outage", type=float, default=0, help="hours to keep one channel down, in place of backdating"
    )
    parser.add_argument("--hits", type=int, default=10, help="how often each kind of process must be killed")
    parser.add_argument("--no-connection", action="store_true", help="give watchers no Connection to the API server")
    parser.add_argument("--seed", type=int, default=57)
    options = parser.parse_args()
    randomness = random.Random(options.seed)
    done = threading.Event()
    kills = []
    runs, undated = [], set()
    settings = {
        "core.parallelism": 64,
        "core.hostname_callable": "service_name.get",
        "sla_triggers.retry_for": RETRY_FOR,
    }
    with Deployment(settings, distributed=True) as airflow:
        (airflow.home / "outage").touch()
        began = time.time()
        airflow.services["worker"][-1] = "24"
        airflow.deploy(Path(__file__).with_name("dags") / "soak.py")
        airflow.boot(connection_user=None if options.no_connection else "admin")
        killer = threading.Thread(target=keep_killing, args=(airflow, random.Random(options.seed + 1), done, kills))
        killer.start()
        unfinished = "SELECT 1 FROM dag_run WHERE state IN ('queued', 'running')"
        try:
            while len(runs) < options.runs or (fewest_hits(kills) < options.hits and len(runs) < 2 * options.runs):
                airflow.wait_for("room for a run", lambda: len(airflow.sql(unfinished)) < MOST_ACTIVE, 900)
                seconds = randomness.uniform(32, 60) if randomness.random() < 0.5 else randomness.uniform(1, 15)
                # Half have no logical date, and so their exact times come only through the Connection.
                conf = {"seconds": seconds, "fails": randomness.random() < 0.5}
                dag_id, dated = randomness.choice(DAGS), randomness.random() < 0.5
                runs.append(airflow.trigger(dag_id, conf=conf, dated=dated))
                if not dated:
                    undated.add(runs[-1])
                time.sleep(2.5)
            time.sleep(45)
        finally:
            done.set()
            killer.join()
        airflow.wait_for("the runs to end", lambda: not airflow.sql(unfinished), 900)

        time.sleep(max(began + 3600 * options.outage - time.time(), 30))  # The last failure callbacks need 30 s.
        if not options.outage:
            backdate_backlog(airflow, 3)
        (airflow.home / "outage").unlink()
        print(f"One channel was down for {(time.time() - began) / 60:.0f} minutes.")
        for dag_id in set(DAGS):  # The watchers of these runs send what is left.
            airflow.trigger(dag_id, conf={"seconds": 5, "fails": False})
        airflow.wait_for("the last runs to end", lambda: not airflow.sql(unfinished), 900)
        without_times = undated if options.no_connection else set()
        counts_by_run = {run: list(compare(run, kills, has_exact_times=run not in without_times)) for run in runs}
        counts = Counter(kind for kinds in counts_by_run.values() for kind in kinds)
        broken = [
            "lost",
            "unverified",
            "false",
            "duplicate with no kill",
            "duplicate with another id",
            "watcher not ended as success",
        ]
        print(f"{len(runs)} runs, seed {options.seed}; kills: {dict(Counter(victim for _, victim in kills))}")
        kinds = [
            f"of those, {ending}"
            for ending in ("ended by timeout", "ended by fail_fast", "during the outage", "delivered hours late")
        ]
        for kind in ["on time", "late", *kinds, *broken, "unverified, with no exact times", "duplicate"]:
            print(f"{counts[kind]:5}  {kind}")
        for run in runs:
            if wrong := set(counts_by_run[run]) & set(broken):
                print(f"{run.dag_id} {run.run_id}: {', '.join(wrong)}", *timeline_of(run, kills), sep="\n  ")
        if any(counts[kind] for kind in broken):
            sys.exit("A promise was broken.")
        has_shared = any("watchers share their reads" in airflow.log_of(name) for name in ("triggerer", "triggerer-2"))
        if has_shared == options.no_connection:
            sys.exit("The watchers did not read in the way that was to be tested.")
        if not all(counts[kind] for kind in kinds):
            sys.exit("Some kind of late run did not occur.")
        if fewest_hits(kills) < options.hits:
            sys.exit(f"Fewer than {options.hits} kills hit one of {AIMS}.")


if __name__ == "__main__":
    main()
