"""The measurements that need a running Airflow. Each yields lines, and may keep lags for the chart."""

import json
import math
import re
import statistics
import time

import httpx

from benchmarks.arena import SLOTS
from benchmarks.results import against
from sla_triggers.watcher.run_details import READ_AHEAD

#: In seconds: the time in which a burst's runs must have started, and the goal for the event loop's pauses.
BURST_LEAD = 60
LONGEST_PAUSE = 0.1
median = statistics.median


def p99(values):
    return sorted(values)[math.ceil(len(values) * 0.99) - 1]


def idle(arena, lags):
    contenders = ["ours_triggerer", "deadline_async", "ours_plain", "deadline_sync", "helper"]
    arena.race(arena.spaced(contenders, 1, 1), lead=30)  # Warms every contender's imports.
    arena.sweep()
    medians = lags["Idle, median"] = {
        name: median(values) for name, values in arena.race(arena.spaced(contenders, 12, 3), lead=40).items()
    }
    yield "Median lag, idle: " + ", ".join(f"{name} {lag:.3f} s" for name, lag in medians.items())
    yield against(
        "TriggererCallback / async Deadline Alerts, idle",
        medians["ours_triggerer"] / medians["deadline_async"],
        1 / 100,
    )
    yield against("Plain callback / sync Deadline Alerts, idle", medians["ours_plain"] / medians["deadline_sync"], 1)
    yield f"Airflow's own REST API gives the state of one task in a median of {_rest_api_seconds(arena):.3f} s"


def _rest_api_seconds(arena):
    """An alert has to wait for one read of the states after its deadline, and this shows what Airflow takes for one."""
    run, seconds = arena.runs("ours_triggerer")[-1], []
    url = f"{arena.url}/api/v2/dags/{run.dag_id}/dagRuns/{run.run_id}/taskInstances/work"
    with httpx.Client(headers={"Authorization": f"Bearer {arena.log_in('admin')}"}, trust_env=False) as client:
        for _ in range(12):
            time.sleep(0.5)
            seconds.append(client.get(url).raise_for_status().elapsed.total_seconds())
    return median(seconds)


def notify(arena, lags):
    """The lag counts until the webhook has the whole request. Its Connection is in the database."""
    connection = {"connection_id": "bench_webhook", "conn_type": "http", "host": arena.webhook.url}
    assert arena.api("POST", "/connections", connection)
    contenders = ["ours_notify", "deadline_async"]
    arena.race(arena.spaced(contenders, 1, 1), lead=30)  # Warms the imports of Deadline Alerts.
    arena.sweep()
    arena.webhook.requests.clear()
    raced = arena.race(arena.spaced(contenders, 12, 2), lead=30)
    medians = lags["Idle, with all details, median"] = {name: median(values) for name, values in raced.items()}
    yield "Median lag, idle: " + ", ".join(f"{name} {lag:.3f} s" for name, lag in medians.items())
    yield against(
        "notify webhook / async Deadline Alerts, idle", medians["ours_notify"] / medians["deadline_async"], 1 / 10
    )
    misses = [body for body in arena.webhook.accepted("/") if body["event"] == "miss"]
    incomplete = sum(not (miss["cause"] and miss["expected_at"]) for miss in misses)
    yield against(f"Of its {len(misses)} messages, those with no cause or no expected finish", incomplete, 0)


def full(arena, lags):
    hogs = []

    def take_every_slot():
        hogs.extend(arena.trigger("slot_hog") for _ in range(SLOTS))
        for hog in hogs:
            hog.wait_task("work", "running")

    raced = arena.race(arena.spaced(["ours_triggerer", "deadline_async"], 12, 2), lead=30, before=take_every_slot)
    for hog in hogs:
        hog.finish("work")
    medians = lags["Every worker slot taken, median"] = {name: median(values) for name, values in raced.items()}
    yield "Median lag, every slot taken: " + ", ".join(f"{name} {lag:.3f} s" for name, lag in medians.items())
    yield against(
        "TriggererCallback / async Deadline Alerts, slots taken",
        medians["ours_triggerer"] / medians["deadline_async"],
        1 / 20,
    )


def _burst_of(arena, name, suffix):
    """Return the lags of 200 deadlines in a second, and the longest pause of the event loop around them."""
    arena.add_group("many", 200, "ours_triggerer", "deadline_async")
    arena.start_probe()
    lags = arena.race([(name + suffix.format(number), number / 200) for number in range(200)], lead=BURST_LEAD)[name]
    time.sleep(5)  # The watchers save their records after they have alerted.
    pause = arena.longest_pause(since=arena.last_race_at - READ_AHEAD.total_seconds())
    arena.sweep()
    return lags, pause


def _compare_bursts(arena, lags, title, suffix, target):
    p99_lags, pauses = lags.setdefault(f"200 deadlines in a second, {title}, p99", {}), {}
    for name in ("ours_triggerer", "deadline_async"):
        values, pauses[name] = _burst_of(arena, name, suffix)
        p99_lags[name] = p99(values)
        yield f"200 deadlines in a second, {title}: {name} p50 {median(values):.3f} s, p99 {p99_lags[name]:.3f} s"
    ratio = p99_lags["ours_triggerer"] / p99_lags["deadline_async"]
    yield against(f"p99 / async Deadline Alerts, {title}", ratio, target)
    theirs = f"{pauses['deadline_async']:.3f} with Deadline Alerts"
    yield against(f"The event loop's longest pause, {title} ({theirs}), in s", pauses["ours_triggerer"], LONGEST_PAUSE)


def burst_one_dag(arena, lags):
    yield from _compare_bursts(arena, lags, "one DAG", "", 1 / 4)


def burst(arena, lags):
    yield from _compare_bursts(arena, lags, "200 DAGs", "_{}", 1 / 25)


def no_connection(arena, lags):
    """An empty variable hides the Connection from the triggerer, whose watchers then read one DAG at a time."""
    arena.restart("triggerer", {"AIRFLOW_CONN_AIRFLOW_API": ""})
    arena.start_probe()
    idle_lags = arena.race(arena.spaced(["ours_triggerer"], 12, 2), lead=20)["ours_triggerer"]
    yield f"With no Connection, median lag, idle: {median(idle_lags):.3f} s"
    arena.sweep()
    values, _ = _burst_of(arena, "ours_triggerer", "_{}")
    yield f"With no Connection, 200 deadlines over 200 DAGs: p50 {median(values):.3f} s, p99 {p99(values):.3f} s"
    arena.restart("triggerer")


def on_time(arena, lags):
    count = 10
    held = []
    idle_share, _ = arena.load("dag-processor", 15)
    began = time.monotonic()
    cpu_before, _ = arena.usage("dag-processor")
    for _ in range(count):
        run = arena.trigger("on_time")
        run.wait_watched()
        run.wait_task("work", "running")
        time.sleep(arena.random.uniform(0, 5))
        run.finish("work")
        assert not run.task("sla").used_worker
        ((ended,),) = arena.sql("SELECT end_date FROM dag_run WHERE run_id = :run", run=run.run_id)
        held.append((ended - run.task("work").end).total_seconds())
    time.sleep(5)
    cpu = arena.usage("dag-processor")[0] - cpu_before - idle_share * (time.monotonic() - began)
    yield against(f"On-time run stays open, worst of {count} (median {median(held):.1f} s), in s", max(held), 5 + 3)
    yield f"DAG processor CPU per watcher that ends in the triggerer: {cpu / count:.2f} s"


def report(arena, lags):
    """Copies one real record to 100 runs of each of 1,000 DAGs. The last run of each is still being watched."""
    run = arena.trigger("on_time")
    run.wait_watched()
    waiting = json.dumps(run.record())
    run.finish("work")
    for service in ("scheduler", "triggerer", "dag-processor"):
        arena.kill(service)
    dag_id = "'copy' || n % 1000"
    is_last = "n > 99000"
    record = f"CASE WHEN {is_last} THEN CAST(:waiting AS jsonb) ELSE t.value END"
    value = f"jsonb_set({record}, '{{dag_id}}', to_jsonb({dag_id}))"
    of_run = "t.run_id = :run AND t.dag_id = 'on_time'"
    for table, count, only, changes in (
        ("dag", 1000, "t.dag_id = 'on_time'", "'is_paused', true"),
        ("dag_run", 100_000, of_run, "'id', 1000000 + n, 'logical_date', NULL"),
        (
            "task_instance",
            100_000,
            f"{of_run} AND t.task_id = 'sla'",
            f"'id', gen_random_uuid(), 'state', CASE WHEN {is_last} THEN 'deferred' ELSE 'success' END",
        ),
        ("xcom", 100_000, f"{of_run} AND t.key = 'sla_report'", f"'dag_run_id', 1000000 + n, 'value', {value}"),
    ):
        arena.sql(
            f"INSERT INTO {table} SELECT copy.* FROM {table} t, generate_series(1, {count}) n, "
            f"jsonb_populate_record(t, jsonb_build_object('dag_id', {dag_id}, 'run_id', 'run' || n, {changes})) copy "
            f"WHERE {only}",
            run=run.run_id,
            waiting=waiting,
        )
    arena.sql("ANALYZE")

    cookie = {"Cookie": f"_token={arena.log_in('admin')}"}
    for title, query, dags, most in (
        ("opens", "", 10, 1),
        ("shows one SLA", "?view=sla&dag=copy7&name=run+within+1h", 1, 1),
        # By default the SLAs that earlier parts have missed come first, and they fill the page.
        ("lists all SLAs", "?view=slas&sort=-runs", 10, 4),
    ):
        replies = [
            httpx.get(f"{arena.url}/sla-triggers/{query}", headers=cookie, trust_env=False, timeout=120)
            for _ in range(4)
        ]
        for reply in replies:
            dags_shown = set(re.findall(r">\s*(copy\d+)", reply.text))
            assert len(dags_shown) >= dags, reply.text[-2000:]
        first, *later = (reply.elapsed.total_seconds() for reply in replies)
        yield against(f"The page {title} (first time {first:.2f}), median in s", median(later), most)
    began = time.monotonic()
    _, megabytes = arena.measured_command("report", "--dag-id", "bare")
    yield f"Report of no records: {time.monotonic() - began:.2f} s, {megabytes:.0f} MB"
    for output in ("table", "json", "csv", "html"):
        began = time.monotonic()
        text, megabytes = arena.measured_command("report", "--output", output)
        assert text.count("copy") >= {"table": 1000, "html": 500}.get(output, 100_000)  # The HTML lists 500 SLAs.
        yield against(f"Report of 100,000 records as {output} ({megabytes:.0f} MB), in s", time.monotonic() - began, 4)
