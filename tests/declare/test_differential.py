"""
A watcher and a monitor conclude the same of a drawn DAG, schedule, timeline and SLA.

The differences that are meant are in the table of docs/monitor.md. Each is named here where it is left out.
"""

import itertools
import math
import os
import random
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pendulum
import pytest
from airflow.timetables.trigger import CronTriggerTimetable

from sla_triggers import BusinessHours, Learned, Sla, TimeOfDay, monitor_dag
from sla_triggers.adapters.timetables import next_cron_start
from sla_triggers.formats.record import dump_record
from sla_triggers.judge import runs as watchers_side
from sla_triggers.monitor import look, runs
from sla_triggers.simulation.play import Player
from sla_triggers.testing import simulate
from sla_triggers.watcher import opening
from tests.declare.helpers import Step, TaskGroup, new_dag, watcher
from tests.judge.helpers import names

SEEDS = range(int(os.environ.get("SLA_TEST_SEEDS", 200)))
ZONES = ["UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata"]
CRONS = ["0 2 * * *", "30 2 * * *", "0 18 * * *", "15 6 * * 1-5", "0 22 * * 5", "0 0 1 * *", "0 */4 * * *"]


class Draw:
    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        self.zone, self.cron = dice.choice(ZONES), dice.choice(CRONS)
        self.ids = [f"t{number}" for number in range(dice.randint(1, 4))]
        self.edges = [pair for pair in itertools.combinations(self.ids, 2) if dice.random() < 0.5]
        self.grouped = self.ids[-2:]
        # The clocks change in these weeks, in Berlin and in New York.
        day = datetime(2026, *dice.choice([(1, 5), (3, 5), (3, 26), (10, 22), (10, 29)]), tzinfo=timezone.utc)
        self.tick = next_cron_start([self.cron], self.zone, day + timedelta(hours=dice.randrange(120)))
        self.start = self.tick + timedelta(seconds=dice.choice([0, 5, 300]))
        self.sla, self.timeline = self._sla(), self._timeline()

    def dag(self):
        schedule = CronTriggerTimetable(self.cron, timezone=pendulum.timezone(self.zone))
        with new_dag(schedule=schedule, start_date=pendulum.datetime(2025, 1, 1, tz=self.zone)) as dag:
            tasks = {one: Step(task_id=one) for one in self.ids if one not in self.grouped}
            with TaskGroup("group", prefix_group_id=False):
                tasks |= {one: Step(task_id=one) for one in self.grouped}
        for parent, child in self.edges:
            tasks[parent] >> tasks[child]
        return dag

    def _sla(self):
        dice = self.dice
        keywords = {
            "watch": dice.choice([None, None, "group", "t*", dice.choice(self.ids), self.ids[:2]]),
            "until": dice.choice(["finished", "finished", "started"]),
            "if_failed": dice.choice(["miss", "wait", "ignore"]),
            "if_skipped": dice.choice(["met", "miss", "ignore"]),
            "warn_before": dice.choice([None, "10m"]),
            "remind_every": dice.choice([None, None, "3h"]),
            "labels": dice.choice([None, {"team": "finance"}]),
            "target": dice.choice([None, "99%"]),
        }
        keywords |= {} if keywords["watch"] else {"until": "finished"}
        if dice.random() < 0.4:
            local = pendulum.instance(self.tick).in_tz(self.zone).add(minutes=dice.choice([45, 120, 300, 780]))
            days = dice.choice([{}, {"business_days": "mon-fri"}, {"holidays": [local.to_date_string()]}])
            zone, later = dice.choice([None, None, dice.choice(ZONES)]), dice.choice([0, 0, 1])
            return keywords | {"deadline": TimeOfDay(f"{local:%H:%M}", timezone=zone, days_later=later, **days)}
        since, limit = dice.choice(["run_start", "scheduled_start", "task_start"]), f"{dice.randint(20, 200)}m"
        if since == "task_start":
            keywords |= {"until": "finished", "watch": keywords["watch"] or "*"}
        return keywords | {
            "within": dice.choice([limit, limit, Learned(fallback=limit)]),
            "since": since,
            "during": dice.choice([None, None, None, BusinessHours("06:00-20:00")]),
        }

    def _timeline(self):
        """Tasks run in order of their edges, and end as Airflow would end them."""
        dice, timeline = self.dice, {}
        for task_id in self.ids:
            parents = [timeline[parent] for parent, child in self.edges if child == task_id]
            states, ends = {one[2] for one in parents}, [one[1] for one in parents]
            if failed := [one[1] for one in parents if one[1] and "failed" in one[2]]:
                timeline[task_id] = None, min(failed), "upstream_failed"
            elif None in ends:
                timeline[task_id] = None, None, "success"
            elif "skipped" in states:
                timeline[task_id] = None, max(ends), "skipped"
            else:
                start = max(ends, default=0) + dice.choice([7, 7, 2407])
                end = dice.choice([*[start + 60 * dice.randint(1, 150) + 11] * 6, start + 50_000, None])
                timeline[task_id] = (
                    start,
                    end,
                    dice.choice(["success"] * 5 + ["failed", "skipped"]) if end else "success",
                )
        return timeline


@pytest.fixture
def reports(monkeypatch):
    """The report as it stood at the end of each simulated loop."""
    saved, drive = [], Player._drive

    def drive_and_note(self, *arguments):
        result = drive(self, *arguments)
        saved.append(dump_record(self._record))
        return result

    monkeypatch.setattr(Player, "_drive", drive_and_note)
    monkeypatch.setattr(look, "LONGEST", timedelta(days=2))  # It stops waiting for late work when the watcher does.
    return saved


def as_watcher(draw, tick, start, timeline):
    with draw.dag():
        task = watcher(sla=Sla(**draw.sla), recovery_timeout="2d")
    return simulate(task, timeline, run_start=start, scheduled_start=tick)


def told(alerts):
    """Warnings and misses. A monitor's reminders and recoveries are for whole incidents."""
    every = (one for alert in alerts for one in (alert, *alert.related))
    return {
        # A skip is believed up to ten seconds later from outside.
        (one.event, one.reason, one.deadline, one.reason == "skipped" or one.noticed_at, *names(one.tasks))
        for one in every
        if one.event != "recovery" and not one.reminder and one.run_id
    }


def concluded(result):
    is_judged = result["outcome"] in ("met", "missed")
    return [result.get(key) for key in ("outcome", "reason", *("deadline", "labels", "target") * is_judged)]


def compare(seed, reports):
    """Return what the watcher concluded and what the monitor did, or None where they are meant to differ."""
    draw = Draw(seed)
    alerts = as_watcher(draw, draw.tick, draw.start, draw.timeline)
    result = reports[-1]["slas"][0]
    watched = concluded(result), told(alerts)
    deadline = datetime.fromisoformat(result["deadline"] or draw.start.isoformat())
    if "deadline" in draw.sla:
        following = next_cron_start([draw.cron], draw.zone, draw.tick)
        as_watcher(draw, following, following, {})
        if reports[-1]["slas"][0]["deadline"] == result["deadline"]:
            return None  # Several ticks lead to one deadline.
    if deadline - timedelta(minutes=10) <= draw.start and result["deadline"]:
        return None  # No run yet.
    ends = {
        state: max(end or math.inf for _, end, own in draw.timeline.values() if own == state)
        for *_, state in draw.timeline.values()
    }
    if "failed" in ends and ends.get("skipped", 0) > max(ends.values()) - 10:
        return None  # A skip just as the run fails.
    reports.clear()
    # It has to be watching before the tick.
    timeline = {draw.dag(): [{"start": draw.start, "due": draw.tick, "tasks": draw.timeline}]}
    monitor = monitor_dag("monitor", sla=Sla(**draw.sla, dag="sales"), repeat_after=None)
    until = max(deadline, draw.start + timedelta(days=3)) + timedelta(days=1)
    alerts = simulate(monitor, timeline, run_start=draw.tick - timedelta(seconds=1), until=until)
    results = [one for report in reports for one in report["monitor"]["results"] if one.get("run_id")]
    # A monitor lists nothing for a task that has yet to start.
    return watched, (concluded(results[-1] if results else {"outcome": "pending"}), told(alerts))


def test_a_watcher_and_a_monitor_agree(reports):
    seen = Counter()
    for seed in SEEDS:
        watched, monitored = compare(seed, reports) or (None, None)
        assert watched == monitored, f"Seed {seed}: {vars(Draw(seed))}"
        seen[watched and (watched[0][0], watched[0][1] if watched[0][0] == "missed" else None)] += 1
    reasons = [("missed", reason) for reason in ("late", "failed", "not_started", "skipped")]
    assert all(seen[one] for one in [("met", None), ("void", None), *reasons])
    assert seen[None] < len(SEEDS) / 4


def monitor_uses_utc(monkeypatch):
    due_of = look.due_of
    monkeypatch.setattr(runs, "due_of", lambda rule, _: due_of(rule, "UTC"))


def monitor_overlooks_if_failed(monkeypatch):
    judge = look.judge
    monkeypatch.setattr(look, "judge", lambda rule, *rest: judge(replace(rule, if_failed="miss"), *rest))


def watcher_counts_from_its_own_start(monkeypatch):
    monkeypatch.setattr(opening, "timing_of", lambda _, run: (replace(run, scheduled_start=run.started_at), None))


def watcher_overlooks_if_skipped(monkeypatch):
    judge = watchers_side.judge
    monkeypatch.setattr(watchers_side, "judge", lambda rule, *rest: judge(replace(rule, if_skipped="met"), *rest))


@pytest.mark.parametrize(
    "sabotage",
    [monitor_uses_utc, monitor_overlooks_if_failed, watcher_counts_from_its_own_start, watcher_overlooks_if_skipped],
)
def test_the_comparison_notices_when_either_side_is_broken(monkeypatch, reports, sabotage):
    sabotage(monkeypatch)
    assert any(pair and pair[0] != pair[1] for pair in (compare(seed, reports) for seed in SEEDS))
