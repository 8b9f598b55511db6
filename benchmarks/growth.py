"""
How a monitor's cost grows with its work. Each case is played at two sizes, ten times apart, on a simulated clock.

Run as a script, with a throwaway AIRFLOW_HOME.
"""

import argparse
import gc
import uuid
from unittest import mock

from benchmarks.measured import DAY, HOUR, MINUTE, Cost, World, cost_of_monitor, monitor_of
from benchmarks.results import against
from sla_triggers import Sla
from sla_triggers.adapters import clock
from sla_triggers.facts.metadata import FULL_RIGHTS
from sla_triggers.facts.route import encode_answers
from sla_triggers.incidents.silence import Silence
from sla_triggers.simulation.airflow import Stoppage
from sla_triggers.simulation.backtest import Backtest
from sla_triggers.simulation.stored_history import untracked
from sla_triggers.simulation.timeline import Span
from sla_triggers.spec.choices import CauseKind
from tests.judge.helpers import at

MOST_GROWTH, LONGEST_STEP = 12, 0.1
#: By name: a function from a size to a ``Cost``, the smaller size, and what the larger size is, in words.
CASES = {}


def case(smaller_size, title):
    def add(measure):
        CASES[measure.__name__] = measure, smaller_size, title.format(10 * smaller_size)
        return measure

    return add


def misses_in(cost):
    return [alert for message in cost.messages if message.event == "miss" for alert in (message, *message.related)]


def failure_behind_layers(sla, layer_count, producer_count):
    """Each layer's DAGs update one asset, which starts those of the next. The first layer's run fails at 02:10."""
    world = World()
    for layer in range(layer_count):
        for number in range(producer_count):
            schedule = {"after": [f"asset{layer - 1}"]} if layer else {"every": DAY}
            world.add_dag(f"layer{layer}_{number}", makes=[f"asset{layer}"], **schedule)
    world.add_run("layer0_0", 0, 10 * MINUTE, "failed")
    cost = cost_of_monitor(sla, world, until=50 * MINUTE)
    assert {miss.cause.dag_id for miss in misses_in(cost)} == {"layer0_0"}
    return cost


@case(12, "{:,} layers of assets with 3 producers each, and a limit on the last one's age")
def layers(count):
    return failure_behind_layers(Sla("30m", watch=f"asset:asset{count - 1}"), count, 3)


@case(12, "{:,} such layers, and a time of day")
def layers_by_a_time(count):
    return failure_behind_layers(Sla(deadline="02:30", watch=f"asset:asset{count - 1}"), count, 3)


@case(50, "A chain of {:,} assets, and a time of day for the last")
def chain_of_assets(count):
    return failure_behind_layers(Sla(deadline="02:30", watch=f"asset:asset{count - 1}"), count, 1)


@case(50, "A chain of {:,} assets, and a limit on the age of each")
def chain_of_watched_assets(count):
    cost = failure_behind_layers(Sla("30m", watch="asset:*"), count, 1)
    assert len(misses_in(cost)) == count
    return cost


@case(3, "A 5-minute DAG flaps for {:,} hours, while its channel is down")
def flapping(hours):
    world = World()
    world.add_dag("often", every=5 * MINUTE)
    for tick in range(12 * hours + 2):
        start = 5 * MINUTE * tick
        world.add_run("often", start, start + (3 if tick % 2 else 1) * MINUTE)
    back_at = hours * HOUR
    cost = cost_of_monitor(Sla("2m", dag="often"), world, back_at + 5 * MINUTE, channel_is_down_until=back_at)
    assert 0 < len(cost.messages) <= 4, len(cost.messages)
    return cost


@case(30, "A late chain of {:,} tasks, with a limit on each")
def late_tasks(count):
    world, tasks = World(), [f"load_table_{number}" for number in range(count)]
    world.add_dag("long", tasks=tasks)
    spans = [Span(task, -1, at(120 * step + 1), at(120 * step + 120), "success") for step, task in enumerate(tasks)]
    world.add_run("long", 0, 120 * count, spans=spans)
    cost = cost_of_monitor(Sla("90s", dag="long", watch="*", since="task_start"), world, 120 * count + 1)
    assert misses_in(cost)
    return cost


@case(3, "A paused DAG is triggered every 5 minutes for {:,} hours")
def queued_runs(hours):
    world = World()
    world.add_dag("paused")
    world.dags["paused"].stoppages.append(Stoppage(CauseKind.PAUSED, at(0), None))
    for tick in range(12 * hours):
        world.add_queued_run("paused", 5 * MINUTE * tick + 1)
    sla = Sla("2m", dag="paused", since="scheduled_start")
    cost = cost_of_monitor(sla, world, hours * HOUR)
    assert {miss.cause.kind for miss in misses_in(cost)} == {"paused"}
    return cost


def late_dags(count, teams):
    world = World()
    for number in range(count):
        world.add_dag(f"dag_{number}", owner=f"team_{number % teams}")
        world.add_run(f"dag_{number}", 1, None)
    return world


@case(100, "{:,} silences hold twice as many misses")
def silences(count):
    world = late_dags(count, teams=count // 10)
    world.silences = [
        (at(0), Silence(f"id{number}", f"dag_{number}", None, at(HOUR + number), "Maintenance"))
        for number in range(count)
    ]
    cost = cost_of_monitor([Sla("2m", dag="*"), Sla("3m", dag="*")], world, 10 * MINUTE)
    assert not cost.messages
    return cost


@case(100, "Ten minutes of looks ask an auth manager about {:,} DAGs")
def rights(count):
    """The auth manager is a stand-in. Like Keycloak's, it asks about each DAG to make a list of them."""
    from sla_triggers.adapters.rights import metadata_for  # Only Airflow 3 has it.

    dag_ids, cost = {f"dag_{number}" for number in range(count)}, Cost()
    manager = mock.Mock(spec=["is_authorized_asset", "is_authorized_dag", "get_authorized_dag_ids"])
    manager.get_authorized_dag_ids.return_value = dag_ids
    stand_ins = {"get_auth_manager": lambda: manager, "all_dag_ids": dag_ids.copy}
    token = uuid.uuid4().hex
    look = cost.timed(lambda: metadata_for("monitor", token=token), is_step=False)
    with mock.patch.multiple("sla_triggers.adapters.rights", **stand_ins), mock.patch.object(clock, "now") as now:
        for second in range(0, 10 * MINUTE, 10):
            now.return_value = at(second)
            assert look().scope.allows("dag_0")
    assert manager.get_authorized_dag_ids.call_count == 10  # Once a minute, and not at each of the 60 looks.
    return cost


@case(35, "A backtest of {:,} daily runs, beside a 5-minute DAG that it does not name")
def backtest(days):
    world, cost = World(), Cost()
    world.add_dag("daily", every=DAY)
    world.add_dag("often", every=5 * MINUTE)
    for day in range(1, days + 1):
        world.add_run("daily", DAY * day, DAY * day + (HOUR if day % 7 == 0 else MINUTE))
    for start in range(0, DAY * days, 5 * MINUTE):
        world.add_run("often", start, start + MINUTE)
    world.now, reading = at(DAY * days + 2 * HOUR), Cost()

    def read(queries):
        assert all(getattr(query, "dag_id", "daily") == "daily" for query in queries)
        answers = world.answers(queries)
        cost.bytes += len(encode_answers([answers], FULL_RIGHTS))
        return answers

    def play():
        task = monitor_of(Sla("7m", dag="daily", since="scheduled_start"))
        played = Backtest(task, reading.timed(read), at(0), world.now, untracked)
        played.run()
        return [message.alert.noticed_at for message in played.messages]

    sent_at = cost.timed(play, is_step=False)()
    assert sent_at == [at(DAY * day + seconds) for day in range(7, days + 1, 7) for seconds in (7 * MINUTE, HOUR)]
    cost.seconds -= reading.seconds
    return cost


@case(100, "{:,} DAGs of one team miss at once")
def storm(count):
    cost = cost_of_monitor(Sla("2m", dag="*"), late_dags(count, teams=1), 10 * MINUTE)
    assert len(misses_in(cost)) == count
    return cost


@case(100, "{:,} DAGs miss at once, and each has an owner of its own")
def many_teams(count):
    cost = cost_of_monitor(Sla("2m", dag="*"), late_dags(count, teams=count), 10 * MINUTE)
    assert len(cost.messages) == count
    return cost


@case(100, "{:,} DAGs wait for one that has failed")
def one_cause(count):
    world = World()
    world.add_dag("source", every=DAY, makes=["raw"])
    world.add_run("source", 0, MINUTE, "failed")
    for number in range(count):
        world.add_dag(f"dag_{number}", after=["raw"], makes=[f"table_{number}"])
    cost = cost_of_monitor(Sla(deadline="02:05", watch="asset:table_*"), world, 10 * MINUTE)
    assert len(misses_in(cost)) == count
    return cost


def lines_of(name, rounds):
    """The least cost counts, since noise can only add to it. The smaller size is always played three times."""
    measure, size, title = CASES[name]
    gc.collect()
    few = min((measure(size) for _ in range(3)), key=lambda cost: cost.seconds)
    costs = [measure(10 * size) for _ in range(rounds)]
    many = min(costs, key=lambda cost: cost.seconds)
    yield f"{title}, against a tenth of that:"
    yield against(f"CPU ({many.seconds:.2f} s)", many.seconds / few.seconds, MOST_GROWTH)
    if few.bytes:
        yield against(f"Bytes ({many.bytes / 1e6:.2f} MB)", many.bytes / few.bytes, MOST_GROWTH)
    if few.longest_step:
        yield against("The longest step, in s", min(cost.longest_step for cost in costs), LONGEST_STEP)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="how often to play the larger size")
    options = parser.parse_args()
    for name in options.cases or CASES:
        for line in lines_of(name, options.rounds):
            print(line, flush=True)
