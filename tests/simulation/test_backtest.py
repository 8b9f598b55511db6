"""A backtest of a history gives the messages that the monitor sent while it was being made, at the same times."""

import os
import random
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from sla_triggers import BusinessHours, Learned, Sla, monitor_dag
from sla_triggers.facts import metadata
from sla_triggers.facts.snapshot import NEVER
from sla_triggers.monitor.monitor import Monitor
from sla_triggers.simulation import backtest
from sla_triggers.simulation.monitor_timeline import parse_monitor_timeline
from sla_triggers.simulation.stored_history import untracked
from sla_triggers.testing import simulate
from tests.declare.helpers import START, Asset, Step, new_dag
from tests.reporting.helpers import outcomes_by_sla

HOURS = 12
END = START + timedelta(hours=HOURS)
LONG_BEFORE = START - timedelta(days=400)
SLAS = {
    "scheduled start": Sla("30m", dag="hourly", since="scheduled_start"),
    "with a warning": Sla("30m", dag="hourly", warn_before="13m"),
    "in a row": Sla("20m", dag="hourly", since="scheduled_start", alert_after=2),
    "task": Sla("12m", dag="hourly", watch="load", since="task_start"),
    "started by an asset": Sla("10m", dag="mart", since="scheduled_start"),
    "age": Sla("90m", watch="asset:orders", remind_every="1h"),
    "time of day": Sla(deadline=[f"{hour}:30" for hour in range(0, 24, 4)], watch="asset:totals", every_run=True),
    "time of day of a DAG": Sla(deadline=[f"{hour}:25" for hour in range(0, 24, 4)], dag="hourly"),
    "learned": Sla(Learned(), dag="hourly"),
    "forecast": Sla("30m", dag="hourly", predict=True),
}


def monitor_of(sla):
    callbacks = dict.fromkeys(("on_sla_warning_callback", "on_sla_miss_callback", "on_sla_recovery_callback"), print)
    return monitor_dag("monitor", sla=sla, **callbacks)


def drawn_timeline(seed):
    """Most hours go well. In the others the run is slow, fails or never comes."""
    dice = random.Random(seed)
    with new_dag("hourly", schedule="0 * * * *", start_date=LONG_BEFORE) as hourly:
        Step(task_id="extract") >> Step(task_id="load", outlets=[Asset("orders")]) >> Step(task_id="tidy")
    with new_dag("mart", schedule=[Asset("orders")]) as mart:
        Step(task_id="add_up", outlets=[Asset("totals")])
    timeline = {hourly: [], mart: []}
    for hour in range(-8, HOURS):
        is_bad = hour > 0 and dice.random() < 0.15
        fault = dice.choice(["slow", "slow", "failed", "absent"]) if is_bad else None
        fault = {1: "slow", 2: "failed", 3: "absent", 4: "failed"}.get(hour, fault)
        start, loaded = 3600 * hour + dice.uniform(1, 9), dice.uniform(*(2000, 3400) if fault == "slow" else (500, 600))
        tasks = {"extract": (0, 60), "load": (60, loaded, "failed" if fault == "failed" else "success")}
        if fault != "absent":
            tidy = {} if fault == "failed" else {"tidy": (loaded, loaded + 30)}
            timeline[hourly].append({"start": start, "tasks": tasks | tidy})
        if fault in (None, "slow"):
            due = start + loaded
            timeline[mart].append({"due": due, "start": due + 2, "end": due + (900 if hour % 11 == 7 else 100)})
    return timeline


def backtest_of(sla, timeline, since=START, until=END, queries=None):
    stored = parse_monitor_timeline(timeline, (), START)
    stored.now = until

    def read(asked):
        if queries is not None:
            queries.extend(asked)
        return stored.answers(asked)

    played = backtest.Backtest(monitor_of(sla).get_task("sla_monitor"), read, since, until, untracked)
    played.results = played.run()
    played.outcomes = outcomes_by_sla(played.results)
    return played


def described(message):
    return message.event, message.reason, message.deadline, message.cause and message.cause.task_id, message.flapping


@pytest.mark.parametrize("sla", SLAS.values(), ids=SLAS)
def test_a_backtest_sends_what_the_live_monitor_sent(sla):
    timeline = drawn_timeline(0)
    live = simulate(monitor_of(sla), timeline, run_start=START, until=END)
    played = [message.alert for message in backtest_of(sla, timeline).messages]
    assert list(map(described, played)) == list(map(described, live)) != []
    # A forecast is made at an interval, which counts from the look before.
    tolerance = timedelta(seconds=20 if sla.predict else 0)
    for ours, theirs in zip(played, live, strict=True):
        assert abs(ours.noticed_at - theirs.noticed_at) <= tolerance, ours.summary


def comparable_messages(played):
    """The ids of a run that an asset starts depend on whether a look came before that run, as in a live monitor."""

    def comparable(alert):
        if alert.name == "started by an asset":
            alert = replace(alert, alert_id="", incident_id="")
        return replace(alert, related=tuple(map(comparable, alert.related)))

    return [(comparable(alert), callback) for alert, callback in played.messages]


def comparable_tallies(played):
    """A tally rounds its sums as it goes, so they depend a little on the order of its results."""
    return {
        (str(sla), day): pytest.approx(msgspec.structs.astuple(tally), abs=0.9)
        for sla, days in played.results.tallies()
        for day, tally in days.items()
    }


def look_at_every_step(played, latest):
    """Look at every change in the history, and every half hour besides."""
    now = played._past.now
    if now >= played._until:
        return NEVER
    return min([latest, played._until, now + timedelta(minutes=30), *(at for at in played.changes if at > now)])


def assert_same_as_playing_every_step(slas, timeline, until, monkeypatch):
    """Return the quick backtest."""
    quick = backtest_of(slas, timeline, until=until)
    monkeypatch.setattr(backtest.Shortcut, "take", lambda *_: None)
    monkeypatch.setattr(backtest.Backtest, "changes", parse_monitor_timeline(timeline, (), START).changes(), False)
    monkeypatch.setattr(backtest.Backtest, "_next_look", look_at_every_step)
    thorough = backtest_of(slas, timeline, until=until)
    assert comparable_messages(quick) == comparable_messages(thorough)
    assert quick.outcomes == thorough.outcomes
    assert comparable_tallies(quick) == {key: tally.expected for key, tally in comparable_tallies(thorough).items()}
    return quick


SEEDS = range(int(os.environ.get("BACKTEST_SEEDS", 3)))


@pytest.mark.parametrize("seed", SEEDS)
def test_looking_seldom_gives_the_messages_and_results_of_looking_at_every_step(seed, monkeypatch):
    names = random.Random(seed).sample([name for name in SLAS if name != "forecast"], 2)
    slas = [replace(SLAS[name], name=name) for name in names]
    assert assert_same_as_playing_every_step(slas, drawn_timeline(seed), END, monkeypatch).messages


CALM_HOURS = 40
EVERY_OTHER_HOUR = [f"{hour}:25" for hour in range(0, 24, 2)]
COUNTED_SLAS = {
    "scheduled start": Sla("30m", dag="hourly", since="scheduled_start"),
    "with a warning": Sla("30m", dag="*", warn_before="13m"),
    "in a row": Sla("20m", dag="hourly", since="scheduled_start", alert_after=2),
    "longer than its period": Sla("90m", dag="hourly", if_failed="wait"),
    "business hours": Sla("20m", dag="hourly", during=BusinessHours("03:00-21:00", days="mon-sun")),
    "days off": Sla("20m", dag="hourly", since="scheduled_start", days_off=(START + timedelta(days=1)).date()),
    "task": Sla("12m", dag="hourly", watch=["extract", "load"], since="task_start"),
    "task in the run": Sla("15m", dag="hourly", watch="load", since="scheduled_start", warn_before="2m"),
    "task started": Sla("5m", dag="hourly", watch="load", until="started"),
    "time of day": Sla(deadline=EVERY_OTHER_HOUR, dag="hourly"),
    "time of day of a task": Sla(deadline=EVERY_OTHER_HOUR, dag="hourly", watch="load", warn_before="5m"),
    "age": Sla("90m", watch="asset:orders", remind_every="1h"),
    "age downstream": Sla("100m", watch="asset:totals", warn_before="20m"),
    "age of a DAG": Sla("90m", dag="*", since="last_update"),
}
PLAYED_SLAS = {name: SLAS[name] for name in ("started by an asset", "learned")} | {
    "ready by": Sla(deadline=EVERY_OTHER_HOUR, watch="asset:totals")
}
FAULTS = ["slow", "very slow", "failed", "absent", "late start", "skipped", "manual", "backfill", "rerun"]


def calm_timeline(seed):
    """Faults are rare here, so that there is much to count between them. Some come in a row, or flap."""
    dice = random.Random(seed)
    with new_dag("hourly", schedule="0 * * * *", start_date=LONG_BEFORE, max_active_runs=1) as hourly:
        Step(task_id="extract") >> Step(task_id="load", outlets=[Asset("orders")]) >> Step(task_id="tidy", owner="ann")
    with new_dag("mart", schedule=[Asset("orders")]) as mart:
        Step(task_id="add_up", outlets=[Asset("totals")])
    timeline = {hourly: [], mart: []}

    def add_run(start, loaded, state="success", **details):
        tasks = {"extract": (0, dice.uniform(30, 60)), "load": (60, loaded, state)}
        tidy = {} if state == "failed" else {"tidy": (loaded, loaded + 30)}
        timeline[hourly].append({"start": start, "tasks": tasks | tidy, **details})
        if state == "success":
            timeline[mart].append({"due": start + loaded, "start": start + loaded + 2, "end": start + loaded + 100})

    faults = {}
    for first in (dice.randrange(-2, 12), dice.randrange(24, CALM_HOURS)):
        faults |= {first + gap: dice.choice(FAULTS) for gap in dice.choice([[0], [0], [0, 1], [0, 2, 4]])}
    for hour in range(-8, CALM_HOURS + 1):
        fault, start = faults.get(hour), 3600 * hour + dice.uniform(1, 9)
        loaded = {"slow": dice.uniform(700, 3400), "very slow": dice.uniform(3700, 9000)}.get(fault)
        if fault in ("manual", "backfill", "rerun"):
            kind = {"due": 3600 * (hour - 3)} if fault == "rerun" else {"type": fault, "due": start + 800}
            add_run(start + 900, dice.uniform(500, 600), **kind)
        if fault not in ("absent", "backfill", "rerun"):
            state = fault if fault in ("failed", "skipped") else "success"
            add_run(start + 1500 * (fault == "late start"), loaded or dice.uniform(500, 600), state)
    return timeline


def counting_case(seed):
    """The seeds go through the SLAs that can be counted, four at a time. Every other seed adds one that cannot."""
    names = [list(COUNTED_SLAS)[(4 * seed + step) % len(COUNTED_SLAS)] for step in range(4)]
    slas = [replace(COUNTED_SLAS[name], name=name) for name in names]
    name = random.Random(seed).choice(list(PLAYED_SLAS))
    return names, slas + [replace(PLAYED_SLAS[name], name=name)] * (seed % 2)


@pytest.mark.parametrize("seed", range(max(len(SEEDS), 4)))
def test_counting_gives_the_messages_and_results_of_playing_every_step(seed, monkeypatch):
    names, slas = counting_case(seed)
    quick = assert_same_as_playing_every_step(
        slas, calm_timeline(seed), START + timedelta(hours=CALM_HOURS), monkeypatch
    )
    counted = {name for (name, _), stretches in quick._counted.stretches.items() if stretches}
    assert counted >= set(names) - {"days off"} and counted.isdisjoint(PLAYED_SLAS)


@pytest.mark.parametrize("seed", range(len(SEEDS) // 3))
def test_a_forecast_learns_from_the_runs_upstream_that_are_only_counted(seed, monkeypatch):
    """A forecast is made at an interval that counts from the look before, so its time can differ by that interval."""
    forecast = Sla(deadline=[f"{hour}:25" for hour in range(24)], watch="asset:totals", predict=True, name="forecast")
    slas, timeline = [forecast, Sla("30m", dag="hourly", name="runs")], calm_timeline(seed)
    until = START + timedelta(hours=CALM_HOURS)
    quick = [sent.alert for sent in backtest_of(slas, timeline, until=until).messages]
    monkeypatch.setattr(backtest.Shortcut, "take", lambda *_: None)
    thorough = [sent.alert for sent in backtest_of(slas, timeline, until=until).messages]
    assert list(map(described, quick)) == list(map(described, thorough))
    assert any(alert.reason == "predicted" for alert in quick)
    for ours, theirs in zip(quick, thorough, strict=True):
        assert abs(ours.noticed_at - theirs.noticed_at) <= timedelta(seconds=36), ours.summary


@pytest.mark.parametrize(
    ("slas", "minutes_by_hour", "events"),
    [
        ([Sla("30m", dag="hourly", warn_before="13m")], {6: 20}, ["warning", "recovery"]),
        ([Sla(deadline=EVERY_OTHER_HOUR, dag="hourly")], {11: None, 12: None}, ["miss", "recovery"]),
        (
            [Sla("80m", watch="asset:orders"), Sla("2h", dag="hourly")],
            {2: 50, 16: 55} | dict.fromkeys(range(3, 16), 15),
            ["miss", "recovery"] * 2,
        ),
    ],
    ids=["in time after a warning", "a run with no deadline ends a miss", "the usual time changes between misses"],
)
def test_a_run_that_met_its_deadlines_still_has_its_part_in_the_messages(slas, minutes_by_hour, events, monkeypatch):
    """A run takes nine minutes, unless the case says otherwise. None is a run that never came."""
    with new_dag("hourly", schedule="0 * * * *", start_date=LONG_BEFORE) as dag:
        Step(task_id="load", outlets=[Asset("orders")])
    minutes = dict.fromkeys(range(-8, 20), 9) | minutes_by_hour
    runs = [(3600 * hour + 1, 3600 * hour + 60 * taken) for hour, taken in minutes.items() if taken]
    played = assert_same_as_playing_every_step(slas, {dag: runs}, START + timedelta(hours=19), monkeypatch)
    assert [sent.alert.event for sent in played.messages] == events


def test_the_result_of_a_cleared_run_does_not_depend_on_how_much_was_counted_before_it(monkeypatch):
    timeline = {"load": [(3600 * hour, 3600 * hour + 300) for hour in range(-1, HOURS)]}
    parse = parse_monitor_timeline

    def with_a_cleared_run(*arguments):
        stored = parse(*arguments)
        runs = stored.dags["load"].runs
        info = runs[6].info
        runs[6] = runs[6]._replace(info=info._replace(is_cleared=True, run_after=info.start - timedelta(minutes=50)))
        return stored

    monkeypatch.setitem(globals(), "parse_monitor_timeline", with_a_cleared_run)
    assert_same_as_playing_every_step(Sla("10m", dag="load"), timeline, END, monkeypatch)


def five_minute_runs(hours):
    with new_dag("frequent", schedule="*/5 * * * *", start_date=LONG_BEFORE) as dag:
        Step(task_id="load", outlets=[Asset("clicks")])
    return {dag: [{"start": 300 * tick + 1, "end": 300 * tick + 60} for tick in range(-12, 12 * hours)]}


def test_healthy_runs_take_no_looks(monkeypatch):
    looks, look = [], Monitor._look
    monkeypatch.setattr(Monitor, "_look", lambda *arguments: looks.append(1) or look(*arguments))
    sla = Sla("2m", dag="frequent", since="scheduled_start", name="runs")
    played = backtest_of(sla, five_minute_runs(10), until=START + timedelta(hours=10))
    assert (played.messages, played.outcomes["runs"]) == ([], {"met": 120})
    assert len(looks) < 5


def test_a_dag_that_the_file_does_not_need_is_not_read():
    queries = []
    played = backtest_of(SLAS["age"], drawn_timeline(0) | five_minute_runs(2), queries=queries)
    assert played.messages
    assert {getattr(query, "dag_id", "hourly") for query in queries} == {"hourly"}
    assert len({query.asset_id for query in queries if isinstance(query, metadata.ListEvents)}) == 1


@pytest.mark.parametrize("months", [[-3, -2, -1, 0], [0]], ids=["four past runs", "new"])
@pytest.mark.parametrize(
    "sla",
    [
        Sla("1h", dag="monthly"),
        Sla("1h", dag="monthly", since="scheduled_start"),
        Sla("32d", dag="monthly", since="last_update"),
        Sla(deadline="09:00", dag="monthly"),
    ],
)
def test_a_healthy_monthly_dag_sends_nothing(sla, months):
    with new_dag("monthly", schedule="0 0 1 * *", start_date=LONG_BEFORE) as dag:
        Step(task_id="load")
    ticks = [START.replace(year=START.year - bool(month), month=month % 12 + 1) for month in months]
    runs = [(tick + timedelta(seconds=1), tick + timedelta(minutes=9)) for tick in ticks]
    played = backtest_of(sla, {dag: runs}, since=START - timedelta(days=44), until=START + timedelta(days=1))
    assert played.messages == []
    (outcomes,) = played.outcomes.values()
    assert outcomes == {"met": min(len(months), 2)}


def test_an_age_counts_from_an_update_long_before_the_period():
    timeline = {"asset:prices": ["-20d", "12d"]}
    played = backtest_of(Sla("30d", watch="asset:prices"), timeline, until=START + timedelta(days=13))
    times = [(message.alert.event, message.alert.noticed_at - START) for message in played.messages]
    assert times == [("miss", timedelta(days=10)), ("recovery", timedelta(days=12))]


def test_a_look_that_finds_nothing_does_not_make_one_failed_run_of_a_flapping_sla_an_outage(monkeypatch):
    """A live monitor has such a look every ten seconds."""
    runs = [("0m", "15m"), ("30m", "45m"), ("60m", "61m", "failed")]
    until = START + timedelta(hours=6)
    played = assert_same_as_playing_every_step(Sla("10m", dag="load"), {"load": runs}, until, monkeypatch)
    (outage,) = (sent.alert for sent in played.messages if "without a break" in sent.alert.summary)
    assert outage.noticed_at == START + timedelta(hours=5, minutes=1)
