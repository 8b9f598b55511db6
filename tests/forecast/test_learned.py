"""Learned limits, through `simulate`."""

from datetime import date, datetime, timedelta, timezone

import pytest

from sla_triggers import BusinessHours, Learned, Sla
from sla_triggers.testing import simulate
from tests.declare.helpers import START, Step, chain, minutes, new_dag, play, told

MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)
LATE = [("miss", "late"), ("recovery", "late")]


def run_lasting(total):
    return minutes(total / 2, total / 4, total / 4)


def limit_after(totals, sla="auto", **keywords):
    miss = simulate(chain(sla=sla), run_lasting(900), history=list(map(run_lasting, totals)), **keywords)[0]
    return miss.limit / timedelta(minutes=1)


def test_one_outlier_does_not_widen_the_limit():  # elementary 980
    miss, _ = simulate(chain(sla="Auto "), run_lasting(40), history=[run_lasting(10)] * 30 + [run_lasting(300)])
    assert (miss.limit, miss.deadline) == (timedelta(minutes=12.5), MONDAY + timedelta(minutes=12.5))
    assert "Its limit, 12m30s, is percentile 95 of 30 runs, plus 25%." in miss.summary
    assert limit_after([10, 10, 300, 10, 10]) == 12.5


def test_a_lasting_change_is_adopted():
    assert [limit_after([10] * 30 + [20] * count) for count in (1, 2, 3, 15)] == [12.5, 12.5, 25, 25]
    assert limit_after([20] * 30 + [10] * 40) == 12.5


@pytest.mark.parametrize(("day", "alerts"), [(date(2026, 4, 30), []), (date(2026, 4, 28), LATE)])
def test_a_month_end_peak_is_expected_and_an_ordinary_day_that_slow_alerts(day, alerts):  # elementary 2052
    start = datetime(day.year, day.month, day.day, 2, tzinfo=timezone.utc)
    days = [start - timedelta(days=count) for count in range(100, 0, -1)]
    history = [(past_day, run_lasting(30 if (past_day + timedelta(days=1)).day == 1 else 10)) for past_day in days]
    assert told(simulate(chain(sla=Learned()), run_lasting(30), history=history, run_start=start)) == alerts


def test_a_weekly_peak_is_expected_only_on_its_day():
    totals = [40, *[10] * 6] * 4
    assert (limit_after(totals), limit_after([*totals, 40], run_start=MONDAY + timedelta(days=1))) == (50, 12.5)


@pytest.mark.parametrize(
    ("keywords", "limit"),
    [
        ({"margin": "5m"}, 19),
        ({"margin": 0, "percentile": "P50"}, 12),
        ({"at_least": "1h"}, 60),
        ({"at_most": "11m"}, 11),
        ({"runs": 5, "margin": "50 %"}, 21),
    ],
)
def test_each_setting_changes_the_limit(keywords, limit):
    assert limit_after([10, 11, 12, 13, 14], {"within": keywords}) == limit


def test_too_little_history_gives_the_fallback_or_no_alert_and_failed_runs_do_not_count():
    history = [run_lasting(10)] * 4 + [{"extract": (0, 60, "failed")}] * 3
    assert simulate(chain(sla="auto"), run_lasting(900), history=history) == []
    miss = simulate(chain(sla=Learned(fallback="1h")), run_lasting(900), history=history)[0]
    assert (miss.limit, "with 4 of the 5 runs" in miss.basis) == (timedelta(hours=1), True)


FAILS = {"extract": (0, 60), "load": (60, 9000, "failed")}


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"since": "scheduled_start"},
        {"watch": "*", "since": "task_start", "if_failed": "miss"},
        {"if_failed": "wait"},
    ],
    ids=str,
)
def test_a_failure_alerts_while_the_limit_is_being_learned(keywords):
    (miss,) = simulate(chain(sla="auto", **keywords), FAILS, history=[run_lasting(10)] * 2)
    assert (miss.event, miss.reason, miss.noticed_at) == ("miss", "failed", MONDAY + timedelta(seconds=9000))
    for text in (miss.summary, miss.details):
        assert "has no limit yet, but its work did not succeed" in text and "due" not in text and "deadline" not in text


def test_a_failure_that_is_to_be_ignored_is_also_ignored_while_learning():
    assert simulate(chain(sla="auto", if_failed="ignore"), FAILS) == []


def test_the_failure_of_an_old_catch_up_run_is_exempt_while_learning_as_it_is_with_a_limit():
    for sla in ("auto", "1h"):
        watcher = chain(sla=sla, since="scheduled_start")
        assert simulate(watcher, FAILS, scheduled_start=MONDAY - timedelta(days=30), run_start=MONDAY) == []


def test_the_failure_of_a_new_task_alerts_beside_tasks_that_have_their_limits():
    timeline = minutes(5, 5) | {"report": (600, 9000, "failed")}
    sla = chain(sla="auto", watch="*", since="task_start", if_failed="miss")
    (miss,) = simulate(sla, timeline, history=[minutes(5, 5)] * 6)
    assert (miss.reason, miss.limit, [task.task_id for task in miss.tasks]) == ("failed", None, ["report"])


def scheduled_runs(schedule, hours_apart, states):
    """Each run starts on its tick and takes ten minutes, if the monitor starts a minute after ``START``."""
    with new_dag(schedule=schedule) as dag:
        Step(task_id="work")
    starts = (3600 * hours_apart * (number + 1) - 60 for number in range(len(states)))
    runs = zip(starts, states, strict=True)
    return {dag: [{"start": start, "tasks": {"work": (0, 600, state)}} for start, state in runs]}


@pytest.mark.parametrize("since", ["run_start", "scheduled_start"])
@pytest.mark.parametrize(("schedule", "hours_apart"), [("0 * * * *", 1), ("0 0 * * 4", 168)], ids=["hourly", "weekly"])
def test_a_monitor_that_is_learning_tells_of_a_failure_and_of_the_next_success(schedule, hours_apart, since):
    timeline = scheduled_runs(schedule, hours_apart, ["success", "failed", "success"])
    alerts = play(Sla("auto", dag="sales", since=since), timeline, run_start=START + timedelta(minutes=1))
    first = [(alert.event, alert.noticed_at) for alert in alerts if not alert.repeat]
    ends = [START + timedelta(hours=hours_apart * number, seconds=600) for number in (2, 3)]
    assert first == [("miss", ends[0]), ("recovery", ends[1])]


def test_a_success_ends_a_row_of_failures_while_the_limit_is_being_learned():
    timeline = scheduled_runs("0 * * * *", 1, ["failed", "success", "failed", "failed"])
    alerts = play(Sla("auto", dag="sales", alert_after=2), timeline, run_start=START + timedelta(minutes=1))
    assert [(alert.event, alert.noticed_at) for alert in alerts] == [("miss", START + timedelta(hours=4, seconds=600))]


def test_a_monitor_gives_the_sixth_run_its_limit_though_its_tick_was_awaited_before_the_fifth_had_ended():
    timeline = scheduled_runs("0 * * * *", 1, ["success"] * 6)
    next(iter(timeline.values()))[-1]["tasks"] = {"work": (0, 3000)}
    alerts = play(Sla("auto", dag="sales", since="scheduled_start"), timeline, run_start=START + timedelta(minutes=1))
    assert (told(alerts), alerts[0].noticed_at) == (LATE, START + timedelta(hours=6, seconds=750))


def test_a_monitor_notices_that_the_sixth_run_never_comes():
    timeline, start = scheduled_runs("0 0 * * *", 24, ["success"] * 5), START + timedelta(minutes=1)
    miss = play(Sla("auto", dag="sales", since="scheduled_start"), timeline, run_start=start, until="145h")[0]
    assert (miss.reason, miss.noticed_at) == ("no_run", START + timedelta(days=6, seconds=750))


@pytest.mark.parametrize(("due", "start"), [(-660, -660), (3540, 9000)], ids=["under way at first look", "held back"])
def test_a_monitor_that_is_learning_tells_of_the_failure_of_a_run_that_it_sees_late(due, start):
    with new_dag(schedule="0,50 * * * *", start_date=START - timedelta(days=1)) as dag:
        Step(task_id="work")
    timeline = {dag: [{"due": due, "start": start, "tasks": {"work": (0, 1800, "failed")}}]}
    alerts = play(Sla("auto", dag="sales", since="scheduled_start"), timeline, run_start=START + timedelta(minutes=1))
    assert told(alerts) == [("miss", "failed")]


def test_at_most_is_the_limit_while_there_is_too_little_history():
    miss, _ = simulate(chain(sla=Learned(at_most="3h")), run_lasting(900))
    assert (miss.limit, miss.basis) == (timedelta(hours=3), "at_most, with 0 of the 5 runs needed to learn one")


def test_each_task_has_its_own_limit_and_a_new_or_skipped_one_is_still_learning():
    history = [{"extract": [(0, 120), (0, 240)], "load": (240, 3000), "report": (3000, 3000, "skipped")}] * 6
    sla = chain(sla="auto", watch="*", since="task_start", warn_before="10m")
    miss, _ = simulate(
        sla, {"extract": [(0, 200), (0, 1200)], "load": (1200, 3000), "report": (3000, 9000)}, history=history
    )
    assert (miss.limit, [str(task) for task in miss.tasks]) == (timedelta(minutes=5), ["extract[1] (running)"])


def test_a_new_task_is_adopted_after_one_run():
    before = [minutes(5, 5)] * 10
    assert told(simulate(chain(sla="auto"), minutes(5, 5, 30), history=before)) == LATE
    assert simulate(chain(sla="auto"), minutes(5, 5, 30), history=[*before, minutes(5, 5, 30)]) == []


def test_a_limit_is_learned_until_the_start_and_within_business_hours():
    history = [run_lasting(40)] * 5
    must_start = chain(sla="auto", watch="load", until="started", since="scheduled_start")
    assert simulate(must_start, run_lasting(900), history=history)[0].limit == timedelta(minutes=25)
    in_hours = chain(sla="auto", during=BusinessHours("00:30-09:00", days="mon-sun"))
    miss = simulate(in_hours, run_lasting(900), history=history)[0]
    assert (miss.limit, miss.deadline) == (timedelta(minutes=12.5), MONDAY + timedelta(minutes=42.5))


@pytest.mark.parametrize(
    ("keywords", "fix"),
    [
        ({"percentile": 0.95}, "Write it as 95"),
        ({"margin": 25}, 'Write "25%"'),
        ({"runs": 2}, "Give 5 to 200"),
        ({"at_most": "30s"}, "Lower at_least"),
    ],
)
def test_an_ambiguous_setting_is_refused(keywords, fix):
    with pytest.raises(ValueError, match=fix):
        Learned(**keywords)


def test_a_monitor_learns_from_runs_that_came_before_it():
    runs = [(f"-{days}d", f"-{days * 1440 - 10}m") for days in range(8, 0, -1)]
    for sla in (Sla("auto", dag="sales"), Sla("auto", dag="sales", watch="run", since="task_start")):
        miss, _ = play(sla, {"sales": [*runs, ("1h", "70m"), ("2h", "3h")]})
        assert (miss.limit, miss.deadline) == (timedelta(minutes=12.5), MONDAY + timedelta(minutes=132.5))


def test_a_monitor_learns_how_often_an_asset_is_updated():
    hourly = [f"{hours}h" for hours in range(1, 9)]
    miss, _ = play(Sla("auto", watch="asset:orders"), {"asset:orders": [*hourly, "12h"]})
    assert (miss.reason, miss.deadline) == ("stale", MONDAY + timedelta(hours=9.25))
