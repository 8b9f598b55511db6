"""Writers that update the same backlog at once, with their requests in a seeded random order on a fake clock."""

import contextlib
import heapq
import random
from functools import partial

import pytest
from greenlet import getcurrent, greenlet

from sla_triggers.adapters import variable_lock
from sla_triggers.adapters import variables as variables_module
from sla_triggers.adapters.variables import backlog_key, read_backlog, update_backlog
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.loop.requests import UpdateBacklog
from sla_triggers.record.backlog import Backlog, BacklogChange, PastMiss

KEY = backlog_key("sales")


class SharedVariables:
    """Each request takes effect after a delay, during which the other writers go on."""

    def __init__(self, delay):
        self.values, self.now, self.delay = {}, 0.0, delay

    def sleep(self, seconds):
        if getcurrent().parent:
            getcurrent().parent.switch(seconds)

    def get(self, key, default):
        self.sleep(self.delay("get", key))
        return self.values.get(key, default)

    def set(self, key, value, description):
        self.sleep(self.delay("set", key))
        self.values[key] = value

    def delete(self, key):
        self.sleep(self.delay("delete", key))
        self.values.pop(key, None)


def run_writers(monkeypatch, starts, delay):
    """Return the Variables, and the runs whose update returned. A writer whose delay is infinite has died."""
    shared, finished = SharedVariables(delay), set()
    monkeypatch.setattr(variable_lock, "sleep", shared.sleep)

    def write(run_id):
        miss = PastMiss(WatcherKey("sales", run_id, "sla"), "late", None, None)
        update_backlog(shared, UpdateBacklog("sales", BacklogChange(Backlog(misses=(miss,))).apply))
        finished.add(run_id)

    agenda = sorted(
        (start, f"r{number}", greenlet(partial(write, f"r{number}"))) for number, start in enumerate(starts)
    )
    while agenda and agenda[0][0] != float("inf"):
        shared.now, run_id, writer = heapq.heappop(agenda)
        seconds = writer.switch()
        if not writer.dead:
            heapq.heappush(agenda, (shared.now + seconds, run_id, writer))
    return shared, finished


def stored_run_ids(shared):
    return {miss.watcher.run_id for miss in read_backlog(shared, "sales").misses}


def run_random_writers(monkeypatch, seed, *, stalls=0.0, deaths=0.0):
    rng = random.Random(seed)
    monkeypatch.setattr(variable_lock, "random", rng)

    def delay(request, key):
        if rng.random() < deaths:
            return float("inf")
        # The lease has to cover the write itself and the release, and nothing before them.
        may_stall = request == "get" or (request == "set" and key != KEY)
        if may_stall and rng.random() < stalls:
            return rng.uniform(1, 4) * variable_lock.LEASE
        return rng.choice([0.005, 0.02, 0.3]) * rng.random()

    starts = [rng.uniform(0, rng.choice([0.01, 0.3, 2])) for _ in range(rng.randint(2, 6))]
    return len(starts), *run_writers(monkeypatch, starts, delay)


@pytest.mark.parametrize("stalls", [0, 0.02])
def test_every_update_is_kept_whatever_the_order_of_the_requests(monkeypatch, stalls):
    for seed in range(300):
        writers, shared, finished = run_random_writers(monkeypatch, seed, stalls=stalls)
        assert (len(finished), stored_run_ids(shared)) == (writers, finished), seed
        assert stalls or list(shared.values) == [KEY], seed


def test_a_writer_that_dies_at_any_request_neither_blocks_nor_undoes_the_others(monkeypatch):
    died = 0
    for seed in range(300):
        writers, shared, finished = run_random_writers(monkeypatch, seed, deaths=0.02)
        assert stored_run_ids(shared) >= finished, seed
        assert shared.now < 60, seed
        died += writers - len(finished)
    assert died > 100


def test_the_same_orders_lose_updates_without_the_lock(monkeypatch):
    def rewrite_without_lock(variables, key, description, change):
        variables.set(key, change(variables.get(key, None)), description)

    monkeypatch.setattr(variables_module, "rewrite", rewrite_without_lock)
    results = [run_random_writers(monkeypatch, seed) for seed in range(50)]
    assert any(stored_run_ids(shared) != finished for _, shared, finished in results)


def test_a_writer_that_is_alone_never_waits(monkeypatch):
    shared, _ = run_writers(monkeypatch, [0], lambda *_: 0)
    assert (stored_run_ids(shared), shared.now) == ({"r0"}, 0)


def test_writers_that_begin_together_get_their_turns_without_waiting_for_a_lease(monkeypatch):
    for seed in range(100):
        rng = random.Random(seed)
        monkeypatch.setattr(variable_lock, "random", rng)
        shared, finished = run_writers(monkeypatch, [0] * 4, lambda *_, rng=rng: rng.uniform(0.03, 0.05))
        assert len(finished) == 4, seed
        assert shared.now < variable_lock.LEASE, seed


@pytest.mark.parametrize("has_rival", [True, False])
def test_a_refused_claim_of_the_turn_is_an_error_unless_another_writer_has_the_turn(monkeypatch, has_rival):
    shared, refusals = SharedVariables(lambda *_: 0), [ConnectionError()]
    monkeypatch.setattr(variable_lock, "sleep", shared.sleep)

    def refuse_once(key, value, description):
        if refusals:
            shared.values |= {key: "rival"} if has_rival else {}
            raise refusals.pop()
        shared.values[key] = value

    shared.set = refuse_once
    with contextlib.nullcontext() if has_rival else pytest.raises(ConnectionError):
        variable_lock.rewrite(shared, KEY, "", lambda _: "text")
    assert shared.values == ({KEY: "text"} if has_rival else {})
