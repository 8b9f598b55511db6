"""The measurements that need a running Airflow. Each yields lines, and may keep lags for the chart."""

import json
import math
import re
import statistics
import time

import httpx

from benchmarks.arena import SLOTS
from benchmarks.results import against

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
        "TriggererCallback / async Deadline Alerts, idle", medians["ours_triggerer"] / medians["deadline_async"], 1 / 20
    )
    yield against("Plain callback / sync Deadline Alerts, idle", medians["ours_plain"] / medians["deadline_sync"], 1)


def notify(arena, lags):
    """The lag counts until the webhook has the whole request. Its Connection is in the database."""
    connection = {"connection_id": "bench_webhook", "conn_type": "http", "host": arena.webhook.url}
    assert arena.api("POST", "/connections", connection)
    contenders = ["ours_notify", "deadline_async"]
    arena.race(arena.spaced(contenders, 1, 1), lead=30)  # Warms the imports of Deadline Alerts.
    arena.sweep()
    arena.add_past_runs("ours_notify", 7)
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


def burst(arena, lags):
    for title, suffix, target in (("one DAG", "", 1 / 4), ("200 DAGs", "_{}", 1)):
        p99_lags = lags[f"200 deadlines in a second, {title}, p99"] = {}
        for name in ("ours_triggerer", "deadline_async"):
            values = arena.race([(name + suffix.format(number), number / 200) for number in range(200)], lead=60)[name]
            p99_lags[name] = p99(values)
            yield f"200 deadlines in a second, {title}: {name} p50 {median(values):.3f} s, p99 {p99_lags[name]:.3f} s"
            arena.sweep()
        yield against(
            f"p99 / async Deadline Alerts, {title}", p99_lags["ours_triggerer"] / p99_lags["deadline_async"], target
        )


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


def fresh_triggerer(arena):
    """Restart the triggerer. Return its share of a core, and its memory after and before its first request."""
    arena.restart("triggerer")
    time.sleep(25)
    _, cold_memory = arena.load("triggerer", 1)
    arena.race([("ours_triggerer", 0)], lead=25)  # Airflow builds its in-process API at any trigger's first request.
    arena.sweep()
    return *arena.load("triggerer", 20), cold_memory


def bare(arena, lags):
    idle_cpu, idle_memory, _ = fresh_triggerer(arena)
    for _ in range(1000):
        arena.create("bare", time.time())
    arena.wait_until_armed()
    arena.wait_for("the triggers to start", lambda: len(list(arena.home.glob("logs/dag_id=bare/*/*/*"))) >= 1000)
    arena.set_paused("bare", True)
    cpu, memory = arena.load("triggerer", 20)
    yield f"1,000 bare DateTimeTriggers: {cpu - idle_cpu:.1%} of a core and {memory - idle_memory:.0f} MB above idle"


def fleet(arena, lags):
    idle_cpu, idle_memory, cold_memory = fresh_triggerer(arena)
    yield f"Idle triggerer: {idle_cpu:.1%} of a core, {idle_memory:.0f} MB ({cold_memory:.0f} before any request)"

    costs = {}
    for first, count in ((0, 100), (100, 1000)):
        arena.sql("UPDATE dag SET is_paused = false")
        before, _ = arena.usage("triggerer")
        for number in range(first, count):
            arena.create(f"ours_triggerer_{number % 100}", time.time() + 590)
        arena.wait_until_armed()
        # The DAGs are paused, so that the scheduler's share of two cores does not count against the triggerer.
        arena.sql("UPDATE dag SET is_paused = true WHERE dag_id LIKE 'ours_triggerer_%'")
        time.sleep(count / 20)  # An armed watcher still has to read its DAG's backlog.
        cpu_per_watcher = (arena.usage("triggerer")[0] - before) / (count - first)
        yield f"Taking on {count - first} watchers costs the triggerer {cpu_per_watcher:.2f} s of CPU for each"
        blocked_before = arena.log_of("triggerer").count("thread was blocked")
        cpu, memory = arena.load("triggerer", 40)
        costs[count] = cpu - idle_cpu, memory - idle_memory
        yield f"{count} watchers over 100 DAGs: {costs[count][0]:.1%} of a core and {costs[count][1]:.0f} MB above idle"
    probes = arena.race(arena.spaced(["ours_triggerer"], 10, 2), lead=20)["ours_triggerer"]
    blocked = arena.log_of("triggerer").count("thread was blocked")
    yield against("1,000 watchers, share of a core above idle", costs[1000][0], 0.15)
    yield against("1,000 watchers, MB above idle", costs[1000][1], 50)
    yield against(
        f"1,000 watchers, blocked-loop warnings while waiting ({blocked} with start-up)", blocked - blocked_before, 0
    )
    yield against(f"1,000 watchers, worst lag of 10 (median {median(probes):.3f} s), in s", max(probes), 0.5)
    yield against("1,000 / 100 watchers, CPU", costs[1000][0] / costs[100][0], 10)
    yield against("1,000 / 100 watchers, memory", costs[1000][1] / costs[100][1], 10)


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
        assert text.count("copy") >= (1000 if output in ("table", "html") else 100_000)
        yield against(f"Report of 100,000 records as {output} ({megabytes:.0f} MB), in s", time.monotonic() - began, 4)
