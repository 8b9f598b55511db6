"""What a monitor costs, and how soon it alerts, on a large Airflow with a long history."""

import re
import threading
import time
from statistics import median

import httpx

from benchmarks.estate import Estate
from benchmarks.live import LONGEST_PAUSE
from benchmarks.results import against
from sla_triggers.facts.route import READER_PATH
from tests.harness.run import instant

_QUIET_SECONDS = 50
_SERVICES = ("triggerer", "api-server")


def measure():
    with Estate() as estate:
        estate.open()
        estate.trigger("loop_probe")
        estate.add_dags(0, 1000)
        estate.add_history(range(1000), range(30), range(50))
        estate.wait_heard(probing=True)
        idle = _loads(estate, 10)
        estate.start_runs(range(10), "late", "now() - interval '2 hours'")
        estate.start_runs(range(10, 100), "active", "now()")
        began = time.time()
        stop = threading.Event()
        estate.start_monitor("estate_monitor")
        busy = estate.keep_busy(stop)
        yield from _lags(estate)
        tenth, _ = _routine_look(estate)
        pauses = _loop_pauses(estate, began)

        estate.add_history(range(1000), range(30, 300), range(50, 500))
        time.sleep(12)
        began = time.time()
        whole, scheduler = _routine_look(estate)
        yield against(
            f"A routine look, in ms of database time (the scheduler takes {scheduler:.0f} as it waits)", whole, 50
        )
        yield against(f"The same against a tenth of the history ({tenth:.1f} ms)", whole / tenth, 2)
        yield from _burst(estate)
        yield _longest_pause(pauses + _loop_pauses(estate, began))
        stop.set()
        busy.join()
        yield from _commands(estate)
        yield from _at_the_limits(estate, idle)


def _loads(estate, seconds):
    """Return each service's share of a core, and its memory."""
    before = {service: estate.usage(service)[0] for service in _SERVICES}
    time.sleep(seconds)
    loads = {}
    for service in _SERVICES:
        cpu, memory = estate.usage(service)
        loads[service] = (cpu - before[service]) / seconds, memory
    return loads


def _loop_pauses(estate, since):
    return [pause for pause in estate.heard(loop="held") if pause["at"] > since]


def _longest_pause(pauses):
    whole = max((pause["seconds"] for pause in pauses), default=0.01)
    without_collection = max((pause["without_collection"] for pause in pauses), default=0.01)
    title = f"The event loop's longest pause ({without_collection:.2f} without Python's garbage collection), in s"
    return against(title, whole, LONGEST_PAUSE)


def _page(estate):
    headers = {"Cookie": f"_token={estate.log_in('admin')}"}
    replies = [httpx.get(f"{estate.url}/sla-triggers/", headers=headers, trust_env=False, timeout=60) for _ in range(6)]
    assert all(re.search(r'id="count-late".*>1,0\d\d<', reply.text) for reply in replies)
    first, *later = (reply.elapsed.total_seconds() for reply in replies)
    return against(f'"Now" with 1,000 late (first time {first:.2f}), median in s', median(later), 1)


def _routine_look(estate):
    """Return the database's milliseconds for one look, and for the scheduler in the same 10 s."""
    before = estate.database_time()
    logged = estate.log_of("api-server").count(READER_PATH)
    time.sleep(_QUIET_SECONDS)
    after = estate.database_time()
    looks = _QUIET_SECONDS / 10
    assert estate.log_of("api-server").count(READER_PATH) - logged >= looks - 1, "the monitor is not looking"
    return ((after[service] - before[service]) / looks for service in ("api-server", "scheduler"))


def _due_in(seconds):
    return f"now() - interval '1 hour' + ({seconds}) * interval '1 second'"


def _lags(estate):
    estate.start_runs(range(900, 912), "probe", _due_in("25 + 2.3 * (d - 900)"))
    misses = estate.wait_heard(12, event="miss", run_id="probe")
    lags = [call["at"] - instant(call["deadline"]).timestamp() for call in misses]
    yield against(f"The median lag of a miss (worst {max(lags):.2f}), in s", median(lags), 1)
    estate.end_runs("probe")


def _burst(estate):
    def messages():
        misses = estate.heard(event="miss", run_id="burst")
        return sum(1 + len(miss["related"]) for miss in misses) >= 1000 and misses

    estate.start_runs(range(1000), "burst", _due_in(45))
    misses = estate.wait_for("1,000 misses", messages, 180)
    lags = [call["at"] - instant(call["deadline"]).timestamp() for call in misses]
    yield against(f"1,000 DAGs miss at once: the first of {len(misses)} messages, in s", min(lags), 5)
    yield against("The last, in s", max(lags), 30)
    estate.sql("UPDATE dag SET is_paused = true WHERE dag_id LIKE 'estate%' AND dag_id <> 'estate_monitor'")
    time.sleep(5)  # The DAGs are paused, so that the scheduler leaves the two cores to the page.
    yield _page(estate)
    estate.sql("UPDATE dag SET is_paused = false")
    estate.end_runs("burst")
    estate.wait_heard(len(misses), event="recovery", run_id="burst")


def _commands(estate):
    output, seconds, megabytes = estate.timed_command("suggest", "--since", "3d", "--output", "json")
    assert output.count('"estate_') >= 1000
    yield f"suggest over 1,000 DAGs and 3 days: {seconds:.0f} s, {megabytes:.0f} MB"


def _at_the_limits(estate, idle):
    """Start a new run of the monitor, so that its first look is measured too."""
    estate.stop_monitor("estate_monitor")
    estate.add_dags(1000, 9995)  # With those in files, that is just under the limit.
    estate.add_history(range(1000, 9995), range(1), range(1))
    began = time.time()
    beats = len(estate.heard(heartbeat="estate_monitor"))
    estate.trigger("estate_monitor")
    estate.wait_heard(beats + 1, heartbeat="estate_monitor")
    yield f"10,000 DAGs and 20,000 assets: the first look is {time.time() - began:.0f} s after the monitor's start"
    estate.start_runs(range(5000, 5001), "early", _due_in(20))
    (miss,) = estate.wait_heard(event="miss", run_id="early")
    yield f"A miss while it reads their schedules is {miss['at'] - instant(miss['deadline']).timestamp():.1f} s late"
    estate.wait_for("the schedules", lambda: _loads(estate, 10)["api-server"][0] < 0.2, 900)
    yield f"It has read them all after {time.time() - began:.0f} s"
    for service, (cpu, memory) in _loads(estate, 60).items():
        yield against(f"The {service}: share of a core above idle", cpu - idle[service][0], 0.1)
        yield against(f"The {service}: MB above idle", memory - idle[service][1], 200)
    yield _longest_pause(_loop_pauses(estate, began))


if __name__ == "__main__":
    for line in measure():
        print(line, flush=True)
