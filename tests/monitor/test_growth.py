"""What keeps a monitor's cost in step with its work. `benchmarks/growth.py` measures that cost."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks import growth
from benchmarks.measured import HOUR, MINUTE, World, cost_of_monitor
from sla_triggers import Learned, Sla
from sla_triggers.facts.metadata import AssetEvent
from sla_triggers.incidents.silence import Silence
from sla_triggers.incidents.silence_index import SilenceIndex
from sla_triggers.judge.cause import Cause
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import AwaitLook, SleepUntil
from sla_triggers.monitor import monitor
from sla_triggers.monitor.causes import CauseSearch
from sla_triggers.monitor.look import Look
from sla_triggers.record.daily_results import with_repairs
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.simulation.airflow import Stoppage
from tests.declare.helpers import play
from tests.judge.helpers import at


def test_a_channel_that_comes_back_gets_only_the_latest_repeat():
    world = World()
    world.add_dag("stopped", every=HOUR)
    cost = cost_of_monitor(
        Sla("1m", dag="stopped", since="scheduled_start"), world, 14 * HOUR + 600, channel_is_down_until=14 * HOUR
    )
    assert sorted((message.noticed_at, message.repeat) for message in cost.messages) == [
        (at(HOUR + MINUTE), False),
        (at(13 * HOUR + MINUTE), True),
    ]


def test_of_a_paused_dags_queued_runs_few_are_followed_and_each_result_has_its_finish(monkeypatch):
    looks, conclude = [], Look.conclude
    monkeypatch.setattr(Look, "conclude", lambda look: looks.append(look) or conclude(look))
    world = World()
    world.add_dag("busy")
    world.dags["busy"].stoppages.append(Stoppage("paused", at(0), at(1990)))
    for number in range(24):
        world.add_queued_run("busy", 60 * number + 1, start=2000 + 10 * number, end=2005 + 10 * number)
    world.add_run("busy", 2380, 2381)
    cost = cost_of_monitor(Sla("30s", dag="busy", since="scheduled_start"), world, 2400)
    assert max(sum(bool(deadline.open_misses) for deadline in look.deadlines.values()) for look in looks) == 5
    assert max(len(look.decided) for look in looks if look.now < at(1990)) <= 4
    assert not looks[-1].queue_given_up_until
    assert [(message.event, message.noticed_at) for message in cost.messages] == [
        ("miss", at(31)),
        ("recovery", at(2235)),
    ]
    repairs = {repair.key: repair.finished_at for look in looks for repair in look.results.repairs}
    results = [with_repairs(result, repairs) for look in looks for result in look.results.for_reports()]
    assert sorted((result.deadline, result.outcome, result.finished_at) for result in results) == [
        *((at(60 * number + 31), "missed", at(2005 + 10 * number)) for number in range(24)),
        (at(2410), "met", at(2381)),
    ]


def test_one_failure_behind_many_assets_is_one_message():
    assert len(growth.one_cause(120).messages) == 1


@pytest.mark.parametrize("turns_per_step", [1, 7])
def test_nothing_is_saved_or_sent_between_the_steps_of_a_commit(monkeypatch, turns_per_step):
    whole = growth.many_teams(12).messages
    monkeypatch.setattr(monitor, "_TURNS_PER_STEP", turns_per_step)
    next_request, during_commit = WatchLoop.next_request, Counter()

    def ask_twice(loop, now):
        """A triggerer asks for more while a request is under way, which the simulation otherwise does not."""
        request = next_request(loop, now)
        if isinstance(request, AwaitLook) and loop._source._is_committing:
            during_commit[next_request(loop, now)] += 1
        return request

    monkeypatch.setattr(WatchLoop, "next_request", ask_twice)
    assert growth.many_teams(12).messages == whole
    assert list(during_commit) == [SleepUntil(None)]


def test_what_a_save_carries_stays_the_same_while_the_monitor_goes_on(monkeypatch):
    saves, of = [], StoredRecord.of

    def keep_unread(record):
        at_once = of(record)
        saves.append((of(record), at_once.report, at_once.whole))
        return at_once

    monkeypatch.setattr(StoredRecord, "of", keep_unread)
    growth.flapping(1)
    growth.silences(10)
    assert len(saves) > 100
    assert all((unread.report, unread.whole) == (report, whole) for unread, report, whole in saves)


def test_the_searches_of_one_look_explain_each_dag_about_once(monkeypatch):
    explained, explain = Counter(), CauseSearch._explain_work
    monkeypatch.setattr(
        CauseSearch, "_explain_work", lambda search, work: explained.update([work.dag_id]) or explain(search, work)
    )
    growth.chain_of_watched_assets(60)
    assert max(explained.values()) <= 3


def test_a_failure_from_before_one_assets_last_update_is_the_cause_only_for_the_other():
    world = World()
    world.add_dag("vendor", makes=["raw"])
    world.add_dag("maker", after=["raw"], makes=["updated_before", "updated_after"])
    world.add_run("maker", -50 * MINUTE, -40 * MINUTE, "failed", run_type="manual")
    world.events += [AssetEvent(2, at(-HOUR)), AssetEvent(3, at(-30 * MINUTE))]
    slas = [Sla("70m", watch="asset:updated_before"), Sla("40m", watch="asset:updated_after")]
    for in_order in itertools.permutations(slas):
        world.now = at(0)
        misses = growth.misses_in(cost_of_monitor(list(in_order), world, 11 * MINUTE))
        causes = {miss.asset: (miss.cause.kind, miss.cause.dag_id) for miss in misses}
        assert causes == {"updated_before": ("failed", "maker"), "updated_after": ("no_run", "vendor")}


def test_the_index_finds_the_silence_that_a_search_of_all_would():
    dice = random.Random(31)
    (miss,) = play(Sla("1m", dag="a"), {"a": [(0, None)]}, until="2m")

    def word(*pieces):
        return "".join(dice.choices(["a", "b", "_", *pieces], k=dice.randint(1, 3)))

    found = Counter()
    for _ in range(2_000):
        globs = [word("*", "?", "[ab]", "[!a]", "[", "]") for _ in range(3)]
        silences = [
            Silence("id", glob, dice.choice([None, None, "other"]), at(dice.randrange(9)), "", dice.random() < 0.3)
            for glob in globs
        ]
        chain = (Cause("failed", word(), late_assets=(word("["),)), Cause("no_run", word(), asset=word()))
        alert, monitor = replace(miss, dag_id=word("]"), producers=(word(),), cause=chain[0], chain=chain), word()
        covering = [silence for silence in silences if silence.covers(alert, monitor)]
        longest = max(covering, key=lambda silence: silence.until, default=None)
        assert SilenceIndex(silences, monitor).longest_covering(alert) == longest
        found[longest is not None] += 1
    assert min(found[True], found[False]) > 400


@pytest.mark.parametrize("limit", ["30s", Learned(fallback="30s", at_least="1s")], ids=["fixed", "learned"])
def test_a_queued_run_that_is_no_longer_followed_has_one_result_though_the_monitor_starts_new_runs(monkeypatch, limit):
    looks, conclude = [], Look.conclude
    monkeypatch.setattr(Look, "conclude", lambda look: looks.append(look) or conclude(look))
    world, unpaused_at = World(), 3 * HOUR
    world.add_dag("busy")
    world.dags["busy"].stoppages.append(Stoppage("paused", at(0), at(unpaused_at)))
    ends = [unpaused_at + 600 * number + 500 for number in range(12)]
    for number, end in enumerate(ends):
        world.add_queued_run("busy", 600 * number + 1, start=end - 490, end=end)
    cost_of_monitor(Sla(limit, dag="busy", since="scheduled_start"), world, 6 * HOUR)
    repairs = {repair.key: repair.finished_at for look in looks for repair in look.results.repairs}
    results = [with_repairs(result, repairs) for look in looks for result in look.results.for_reports()]
    assert sorted((result.finished_at, result.outcome) for result in results) == [(at(end), "missed") for end in ends]
