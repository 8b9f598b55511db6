"""The judge against the truth of random timelines, with random looks, slow replies and restarts."""

from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from sla_triggers import Sla
from tests.judge.helpers import Watch, a_run, at, graph

seconds = st.integers(0, 60)


class Life(NamedTuple):
    start: int
    end: int
    final: str
    #: When it waits for a retry, after which Airflow overwrites its start.
    pause: tuple[int, int] | None

    def seen(self, now, exact):
        state, start, end = None, None, None
        if now >= self.start:
            state = "up_for_retry" if self.pause and self.pause[0] <= now < self.pause[1] else "running"
            start = self.pause[1] if self.pause and now >= self.pause[1] else self.start
        if now >= self.end:
            state, end = self.final, self.end
        return (state, start, end) if exact else state


@st.composite
def lives(draw, run_start):
    start = run_start + draw(seconds)
    end = start + 1 + draw(seconds)
    pause = draw(st.none() | st.tuples(st.integers(start, end), st.integers(start, end)).map(sorted))
    return Life(start, end, draw(st.sampled_from(["success", "success", "success", "failed"])), pause)


@st.composite
def stories(draw):
    run_start = draw(st.integers(0, 20))
    tasks = {
        name: draw(st.lists(lives(run_start), min_size=1, max_size=3)) for name in "abc"[: draw(st.integers(1, 3))]
    }
    # Per look: the gap before it, how long the reply takes, how far into that the states are read, and a restart.
    look = st.tuples(st.integers(0, 30), st.integers(0, 3), st.sampled_from([0, 1]), st.booleans())
    return run_start, tasks, draw(st.lists(look, max_size=14))


@settings(max_examples=600, derandomize=True, database=None, deadline=None)
@given(
    story=stories(),
    limit=st.integers(2, 90),
    since=st.sampled_from(["run_start", "scheduled_start", "task_start"]),
    if_failed=st.sampled_from(["miss", "wait", "ignore"]),
    exact=st.booleans(),
)
def test_the_promises_hold(story, limit, since, if_failed, exact):
    run_start, tasks, looks = story
    sla = Sla(f"{limit}s", watch=list(tasks), since=since, if_failed=if_failed, warn_before="1s")
    watch = Watch(sla, graph(*tasks), a_run(run_start))
    per_task = since == "task_start"

    def true_deadline(life):
        return {"run_start": run_start, "scheduled_start": 0, "task_start": life.start}[since] + limit

    seen_late, first_seen, now = set(), {}, run_start
    for gap, takes, read_at_reply, restart in [*looks, (500, 0, 0, True), (500, 0, 0, False)]:
        now += gap
        read_at = now + takes * read_at_reply
        watch.look(now, takes=takes, **{name: [life.seen(read_at, exact) for life in tasks[name]] for name in tasks})
        for name, instances in tasks.items():
            for index, life in enumerate(instances):
                if life.start <= read_at < life.end:
                    first_seen.setdefault((name, index), now + takes)
                known_deadline = first_seen.get((name, index), 9999) + limit if per_task else true_deadline(life)
                if known_deadline <= now and read_at < life.end:
                    seen_late.add(name)
        now += takes
        if restart:
            watch.restart()

    misses = [alert for alert in watch.alerts if alert.event == "miss"]
    everyone = [life for instances in tasks.values() for life in instances]
    nothing_failed = all(life.final == "success" for life in everyone)

    # Never twice.
    assert len({alert.alert_id for alert in watch.alerts}) == len(watch.alerts)
    assert len(misses) <= (len(tasks) if per_task else 1)
    for alert in misses:
        blamed = [tasks[task.task_id][task.map_index] for task in alert.tasks]
        # Never for work that succeeded in time.
        assert blamed
        assert all(life.final == "failed" or life.end > true_deadline(life) for life in blamed)
        # Never early.
        if not (alert.reason == "failed" and (if_failed == "miss" or per_task)):
            assert alert.noticed_at >= alert.deadline >= at(min(map(true_deadline, blamed)))
    # Always for work seen late, unless a failure had made the SLA void.
    if per_task:
        assert seen_late <= {alert.tasks[0].task_id for alert in misses}
    elif seen_late and (nothing_failed or if_failed != "ignore"):
        assert misses
    # With exact times, a shared deadline is decided rightly whenever it is looked at.
    if exact and nothing_failed and not per_task:
        assert watch.outcome == ("missed" if any(life.end > true_deadline(life) for life in everyone) else "met")
    # It always ends, and a recovery follows its miss.
    assert watch.record.closed
    for position, alert in enumerate(watch.alerts):
        if alert.event == "recovery":
            opener = "warning" if alert.reason == "unverified" else "miss"
            assert (opener, alert.incident_id) in [
                (earlier.event, earlier.incident_id) for earlier in watch.alerts[:position]
            ]
