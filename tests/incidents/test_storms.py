"""Many misses in a short time, and incidents whose members come and go."""

from datetime import timedelta
from unittest import mock

import pytest

from sla_triggers import Sla
from sla_triggers.incidents.silence import Silence
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, Step, new_dag, play, steps, watcher
from tests.incidents.test_incidents import scheduled, short
from tests.incidents.test_warnings import left_open


def dags_in(alerts, event):
    return {part.dag_id for alert in alerts if alert.event == event for part in (alert, *alert.related)}


def acknowledged(miss):
    acknowledgement = Silence("1", "*", None, miss.noticed_at + timedelta(days=30), "", False, (miss.incident_id,))
    return mock.patch("sla_triggers.testing.parse_silence", lambda *_: (miss.noticed_at, acknowledgement))


@pytest.mark.parametrize(("seconds_apart", "most"), [(6, 23), (30, 29)])
@pytest.mark.parametrize("ending", ["late", "failed"])
def test_the_cap_holds_while_a_storm_lasts_and_delays_no_miss_by_over_five_minutes(seconds_apart, most, ending):
    starts = {f"d{number}": 60 + seconds_apart * number for number in range(100)}
    runs = {
        name: [(start, None) if ending == "late" else (start, start + 5, "failed")] for name, start in starts.items()
    }
    misses = play(Sla("1h", dag="*"), runs, until="3h")
    assert (dags_in(misses, "miss"), 21 <= len(misses) <= most) == (set(starts), True)
    assert max(miss.noticed_at - part.noticed_at for miss in misses for part in miss.related) <= timedelta(minutes=5)
    assert not any("Delivered" in miss.summary for miss in misses)


def test_a_miss_after_a_storm_has_its_own_message_at_once():
    runs = {f"d{number}": [("1m", None)] for number in range(30)} | {"other": [("30m", None)]}
    *storm, last = play(Sla("1h", dag="*"), runs, until="2h")
    assert (last.dag_id, short([last])) == ("other", [("miss", "01:30")])
    assert last.incident_id not in {miss.incident_id for miss in storm}


@pytest.mark.parametrize(("still_late", "told_at"), [(1, "02:02"), (60, "03:00")])
def test_the_team_learns_what_has_recovered_of_a_storm(still_late, told_at):
    names = [f"d{number:02}" for number in range(100)]
    runs = {name: [("1m", "2h" if at < 100 - still_late else "9h")] for at, name in enumerate(names)}
    alerts = play(Sla("1h", dag="*"), runs)
    *before, rest, recovery, last = alerts
    assert short([rest, recovery, last]) == [("miss", told_at), ("recovery", told_at), ("recovery", "09:00")]
    assert dags_in([*before, recovery], "recovery") == set(names[:-still_late])
    assert dags_in([rest], "miss") == dags_in([last], "recovery") == set(names[-still_late:])
    assert (left_open(alerts), f"{80 - still_late} of 80 misses have recovered" in recovery.summary) == ([], True)


def test_a_storm_counts_the_recoveries_that_it_has_no_room_to_keep(monkeypatch):
    monkeypatch.setattr("sla_triggers.incidents.incident._MOST_RECOVERIES_KEPT", 3)
    runs = {f"d{number:02}": [("1m", "2h" if number < 35 else None)] for number in range(40)}
    *_, recovery = play(Sla("1h", dag="*"), runs, until="2h5m")
    assert (recovery.summary.startswith("15 of 20 misses have recovered"), len(recovery.related)) == (True, 2)


def test_a_watcher_that_ends_tells_what_has_recovered_of_its_storm():
    with new_dag():
        tasks = steps(*(f"t{number:02}" for number in range(30)))
        sla = watcher(sla="10m", watch="*", since="task_start")
    alerts = simulate(sla, dict.fromkeys(tasks, (0, "20m")) | {tasks[-1]: (0, "20m", "failed")})
    (still_open,) = left_open(alerts)
    assert [task.task_id for task in still_open.tasks] == ["t29"]
    assert sum(1 + len(alert.related) for alert in alerts if alert.event == "recovery") == 29


def two_assets():
    """Both wait for `source`. Then `b` also comes from elsewhere, which stops after three days."""
    with new_dag("source") as source:
        Step(task_id="work", outlets=[Asset("a"), Asset("b")])
    updates = [f"{hour}h" for hour in (*range(12, 84, 6), 100, 106)]
    return Sla("10h", watch=["asset:a", "asset:b"]), {source: [], "asset:b": updates}


def test_what_has_recovered_has_left_its_acknowledged_incident():
    sla, timeline = two_assets()
    with acknowledged(play(sla, timeline, until="11h")[0]):
        first, second = play(sla, timeline, silences=[None])
    assert ([part.asset for part in first.related], second.asset, second.repeat) == (["b"], "b", False)
    assert second.noticed_at - first.noticed_at == timedelta(hours=78)


def test_work_that_has_left_an_incident_and_fails_for_its_own_reason_has_its_own_recovery():
    with new_dag("ingest", schedule="0 2 * * *") as ingest:
        Step(task_id="work", outlets=[Asset("raw")])
    timeline = {ingest: [("0m", "10h", "paused"), ("10h", "10h5m"), *((f"{day}d2h", f"{day}d3h") for day in (1, 2, 3))]}
    for name in "ab":
        with new_dag(f"make_{name}", schedule=[Asset("raw")]) as dag:
            Step(task_id="work", outlets=[Asset(name)])
        timeline[dag] = []
    timeline[dag] = [("11h", "12h"), ("1d3h", "1d4h"), ("2d3h", "2d4h"), ("3d3h", "3d4h", "failed"), ("3d11h", "3d12h")]
    slas = [Sla("9h", watch="asset:a"), Sla(deadline="09:00", watch="asset:b")]
    with acknowledged(play(slas, timeline, until="9h30m")[0]):
        first, miss, recovery = play(slas, timeline, silences=[None])
    assert ([part.asset for part in first.related], miss.asset, miss.cause.kind) == (["b"], "b", "failed")
    assert first.incident_id != miss.incident_id == recovery.incident_id


def test_an_acknowledgement_lets_through_work_that_now_fails_in_another_way():
    runs = [("0m", "30h", "paused"), ("50h", "51h", "failed"), ("74h", "75h", "failed")]
    sla, timeline = Sla("3h", dag="sales", since="scheduled_start"), {scheduled("sales", "0 2 * * *"): runs}
    with acknowledged(play(sla, timeline, until="6h")[0]):
        alerts = play(sla, timeline, silences=[None])
    assert [(alert.cause.kind, alert.noticed_at.day) for alert in alerts] == [("paused", 5), ("failed", 7)]


def test_a_run_that_hangs_does_not_hide_a_later_one_that_fails():
    runs = [("1h", None), ("2h", "2h5m"), ("3h", "3h5m", "failed"), ("4h", "4h5m", "failed"), ("5h", "5h5m")]
    alerts = play(Sla("30m", dag="sales", since="scheduled_start"), {scheduled("sales", "@hourly"): runs})
    assert (short(alerts), alerts[1].cause.kind) == ([("miss", "01:30"), ("miss", "03:05")], "failed")
