"""A monitor's SLAs, played through `simulate`. Day 0 is Monday 2026-01-05."""

from collections import Counter
from datetime import datetime, timezone
from zoneinfo import ZoneInfo

import pytest

from sla_triggers import BusinessHours, Sla, TimeOfDay, TriggererCallback, monitor_dag
from sla_triggers.facts.metadata import ListAssets, ListEvents
from sla_triggers.loop.requests import Ask
from sla_triggers.simulation.airflow import SimulatedAirflow
from sla_triggers.simulation.play import Player
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, Step, chain_of_dags, new_dag, play, serialised, steps, watcher

MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)
READY = Sla(deadline="09:00", watch=Asset("board_pack"))


def short(alerts):
    return [(alert.event, alert.reason, f"{alert.noticed_at:%a %H:%M}") for alert in alerts]


def healthy(day=0):
    return {
        name: [(f"{24 * day + hour}h", f"{24 * day + hour + 1}h")]
        for hour, name in enumerate(("ingest", "model", "publish"), 2)
    }


def test_a_healthy_chain_is_quiet():
    days = [healthy(day) for day in range(3)]
    timeline = {name: [run for day in days for run in day[name]] for name in days[0]}
    assert play(READY, timeline, dags=chain_of_dags(), until="3d") == []


@pytest.mark.parametrize(
    ("ingest", "kind", "text"),
    [
        ([("2h", "10h")], "running", "ingest is still running at task work"),
        ([("2h", "3h", "failed"), ("9h30m", "10h")], "failed", "ingest failed at task work"),
        ([("1h", "9h30m", "paused"), ("9h30m", "10h")], "paused", "ingest is paused"),
        ([("1h", "9h30m", "Import Error"), ("9h30m", "10h")], "import_error", "ingest has an import error"),
        ([("9h30m", "10h")], "no_run", "ingest has not started a run"),
    ],
)
def test_a_chain_names_its_first_dag_and_recovers_when_the_data_arrives(ingest, kind, text):
    timeline = {"ingest": ingest, "model": [("10h", "11h")], "publish": [("11h", "12h")]}
    miss, recovery = alerts = play(READY, timeline, dags=chain_of_dags())
    reason, missed_at = ("failed", "Mon 03:00") if kind == "failed" else ("late", "Mon 09:00")
    assert short(alerts) == [("miss", reason, missed_at), ("recovery", reason, "Mon 12:00")]
    assert (miss.cause.kind, miss.cause.dag_id, miss.asset, miss.run_id) == (kind, "ingest", "board_pack", None)
    assert miss.summary.startswith(f"{text}, so asset board_pack is not ready.")
    assert (recovery.incident_id, recovery.cause) == (miss.incident_id, None)


def test_the_cause_is_as_far_up_as_the_data_has_come():
    (miss,) = play(READY, {"ingest": [("2h", "3h")], "model": [("3h", None)]}, dags=chain_of_dags(), until="10h")
    assert (miss.cause.kind, miss.cause.dag_id) == ("running", "model")


@pytest.mark.parametrize(
    ("stoppage", "cause"), [("import_error", ("import_error", "ingest")), ("paused", ("no_producer", None))]
)
def test_a_dag_whose_outlets_airflow_has_forgotten_is_found_by_its_last_update(monkeypatch, stoppage, cause):
    answer = SimulatedAirflow.answer

    def without_ingest(self, query):
        self.assets = [asset._replace(producers=()) if asset.name == "raw" else asset for asset in self.assets]
        return answer(self, query)

    monkeypatch.setattr(SimulatedAirflow, "answer", without_ingest)
    timeline = healthy()
    timeline["ingest"].append(("20h", None, stoppage))
    (miss,) = play(READY, timeline, dags=chain_of_dags(), until="34h")
    assert (miss.cause.kind, miss.cause.dag_id) == cause


def test_an_asset_that_nothing_declares_is_warned_of_and_still_owed():
    warning, miss = play(READY, {}, until="10h")
    assert (warning.reason, miss.cause.kind) == ("unverified", "no_producer")


@pytest.mark.parametrize(("holidays", "when"), [([], "Mon 10:05"), (["2026-01-12"], "Tue 10:05")])
def test_business_hours_stop_the_clock_over_a_weekend_and_a_holiday(holidays, when):
    sla = Sla("4h", watch="asset:orders", during=BusinessHours("08:00-18:00", holidays=holidays))
    alerts = play(sla, {"asset:orders": ["0m"]}, run_start=MONDAY.replace(day=9, hour=16, minute=5), until="5d")
    assert short(alerts) == [("miss", "stale", when)]


def test_business_hours_work_on_an_operator_too():
    with new_dag():
        steps("a")
        sla = watcher(sla="4h", during={"hours": "9am to 5pm", "timezone": "America/New_York"})
    assert short(simulate(sla, {}, run_start=MONDAY.replace(day=9, hour=21))) == [("miss", "not_started", "Mon 17:00")]


@pytest.mark.parametrize(
    ("update", "events"),
    [
        ("90m", [("warning", "Mon 01:00"), ("recovery", "Mon 01:30")]),
        ("150m", [("warning", "Mon 01:00"), ("miss", "Mon 02:00"), ("recovery", "Mon 02:30")]),
    ],
)
def test_a_warning_at_one_hour_stale_and_a_miss_at_two(update, events):
    alerts = play(Sla("2h", watch=Asset("orders"), warn_before="1h"), {"asset:orders": ["0m", update]})
    assert [(event, when) for event, _, when in short(alerts)] == events
    assert len({alert.incident_id for alert in alerts}) == 1


def test_an_update_on_the_deadline_is_in_time_and_a_second_later_is_not():
    sla = Sla("2h", watch=Asset("orders"))
    assert [len(play(sla, {"asset:orders": [0, at]})) for at in (7199, 7200, 7201)] == [0, 0, 2]


def test_what_was_never_updated_counts_from_the_first_sight():
    assert short(play(Sla("2h", dag="ledger", since="last_update"), {"ledger": []}, until="1d")) == [
        ("miss", "stale", "Mon 02:00")
    ]


@pytest.mark.parametrize("old", [{"due": "-22h"}, {"type": "backfill", "due": "-22h"}])
def test_a_rerun_or_a_backfill_of_yesterday_does_not_count_for_today(old):
    timeline = {"publish": [{"start": "8h", "end": "8h10m", **old}]}
    assert short(play(READY, timeline, dags=chain_of_dags(), until="10h")) == [("miss", "late", "Mon 09:00")]


def test_a_late_update_recovers_its_own_deadline_and_does_not_meet_the_next():
    alerts = play(READY, {"asset:board_pack": ["10h"]}, until="34h")
    assert [(event, when) for event, _, when in short(alerts)] == [
        ("miss", "Mon 09:00"),
        ("recovery", "Mon 10:00"),
        ("miss", "Tue 09:00"),
    ]


def test_nothing_is_owed_from_before_the_first_sight_or_on_a_day_off():
    sla = Sla(deadline=TimeOfDay("09:00", business_days="mon-fri"), watch=Asset("x"))
    alerts = play(sla, {"asset:x": []}, run_start=MONDAY.replace(day=9, hour=10), until="3d")
    assert short(alerts) == [("miss", "late", "Mon 09:00")]


@pytest.mark.parametrize("saturday", [MONDAY.replace(month=3, day=28), MONDAY.replace(month=10, day=24)])
def test_one_deadline_on_each_night_that_the_clocks_change(saturday):
    sla = Sla(deadline=TimeOfDay("02:30", timezone="Europe/Berlin"), watch=Asset("x"))
    alerts = play(sla, {"asset:x": []}, run_start=saturday, until="2d12h")
    assert [f"{alert.deadline.astimezone(ZoneInfo('Europe/Berlin')):%a}" for alert in alerts] == ["Sat", "Sun", "Mon"]


@pytest.mark.parametrize("manual", [[], [{"start": "2h1m", "end": "2h5m", "type": "manual"}]])
def test_one_tick_gets_no_run_and_a_manual_run_does_not_stand_in(manual):
    with new_dag("sales_eu", schedule="0 * * * *") as dag:
        steps("a")
    runs = [("1h", "1h5m"), *manual, ("3h", "3h5m"), ("4h", "4h5m")]
    alerts = play(Sla("30m", dag="sales_*", since="scheduled_start"), {dag: runs})
    assert short(alerts) == [("miss", "no_run", "Mon 02:30"), ("recovery", "no_run", "Mon 03:05")]
    assert (alerts[0].dag_id, alerts[0].run_id) == ("sales_eu", None)


def test_task_limits_by_tag_need_no_edit_to_the_dags():
    with new_dag("ledger", tags=["Finance"]) as ledger:
        steps("load_a", "load_b", "other")
    with new_dag("web") as web:
        steps("load_a")
    tasks = {"load_a": ("0m", "10m"), "load_b": ("10m", "45m"), "other": ("0m", "2h")}
    timeline = {ledger: [{"start": "1h", "tasks": tasks}], web: [("1h", "5h")]}
    miss, recovery = play(Sla("20m", dag=" TAG: finance", watch="load_*", since="task_start"), timeline, until="6h")
    assert (f"{miss.noticed_at:%H:%M}", miss.cause.task_id, recovery.event) == ("01:30", "load_b", "recovery")


def test_a_failed_run_is_a_miss_at_once():
    (miss,) = play(Sla("3h", dag="ingest"), {"ingest": [("2h", "2h10m", "failed")]}, dags=chain_of_dags(), until="9h")
    assert (short([miss]), miss.cause.task_id) == ([("miss", "failed", "Mon 02:10")], "work")


def test_each_dag_of_a_list_is_judged_by_itself():
    timeline = {"ledger": [("5h", "6h")], "payroll": [("5h", "8h")]}
    alerts = play(Sla(deadline="07:00", dag=["ledger", "payroll"]), timeline)
    assert [(alert.dag_id, alert.event) for alert in alerts] == [("payroll", "miss"), ("payroll", "recovery")]


def twenty_downstream():
    with new_dag("source") as source:
        Step(task_id="work", outlets=[Asset("raw")])
    with new_dag("marts", schedule=[Asset("raw")]) as marts:
        for index in range(20):
            Step(task_id=f"t{index}", outlets=[Asset(f"mart_{index:02}")])
    return {source: [("-10m", "-5m"), ("1h", "5h")], marts: [("-5m", "0m"), ("5h", "6h")]}


def test_one_stalled_source_is_one_message_that_lists_twenty_assets():
    delivered = []
    callbacks = dict.fromkeys(
        ("on_sla_miss_callback", "on_sla_recovery_callback"), lambda context: delivered.append(context["sla"])
    )
    simulate(monitor_dag("m", sla=Sla("2h", watch="asset:mart_*"), **callbacks), twenty_downstream(), deliver=True)
    miss, recovery = delivered
    assert (miss.cause.dag_id, len(miss.related), recovery.incident_id) == ("source", 19, miss.incident_id)
    assert all(f"mart_{index:02}" in miss.summary for index in range(20))


def test_a_later_miss_joins_the_open_incident_and_the_recovery_waits_for_the_last():
    slas = [Sla("2h", watch=Asset("raw")), Sla("3h", watch=Asset("mart_00"))]
    alerts = play(slas, twenty_downstream())
    assert [(event, when) for event, _, when in short(alerts)] == [
        ("miss", "Mon 01:55"),
        ("miss", "Mon 03:00"),
        ("recovery", "Mon 06:00"),
    ]
    assert len({alert.incident_id for alert in alerts}) == 1


def test_a_selector_that_matches_nothing_warns_once():
    (warning,) = play(Sla("1h", dag="sale_*"), {"sales": [("1h", "2h"), ("3h", "4h")]})
    assert (warning.reason, "sale_* matches no DAG" in warning.summary) == ("unverified", True)


def test_a_monitor_is_an_unpaused_dag_of_one_task():
    dag = monitor_dag("m", sla={"within": "2h", "watch": "asset:x"}, on_heartbeat_callback=TriggererCallback("a.b"))
    assert (len(dag.tasks), dag.is_paused_upon_creation, bool(serialised(dag))) == (1, False, True)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sla": "2h"}, "does not say what to watch"),
        ({"sla": Sla("2h", dag="a", watch=Asset("x"))}, "mixes assets"),
        ({"sla": Sla("2h", watch=Asset("x"), since="run_start")}, "have no start"),
        ({"sla": Sla("{{ params.x }}", dag="a")}, "outlives runs"),
        ({"sla": Sla("2h", watch=Asset("x"), if_failed="ignore")}, "Drop if_failed"),
        ({"sla": Sla("2h", watch=Asset("x"), if_skipped="miss")}, "Drop if_skipped"),
        ({"sla": READY, "schedule": "@daily"}, "Drop schedule"),
        ({"sla": READY, "on_heartbeat_callback": print}, "TriggererCallback"),
        ({"sla": Sla("1h", dag=[f"d{n}" for n in range(10_001)])}, "more than the 10,000"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(ValueError, match=message):
        monitor_dag("m", **keywords)


@pytest.mark.parametrize("sla", [READY, Sla("1h", dag="a"), Sla("1h", since="last_update")])
def test_an_operator_points_to_the_monitor(sla):
    with new_dag(), pytest.raises(ValueError, match="monitor_dag"):
        watcher(sla=sla)


def test_an_airflow_past_the_limit_is_refused():
    (warning,) = play(Sla("1h", dag="*"), {f"d{n}": [] for n in range(10_001)})
    assert "has 10,001 DAGs, and a monitor takes at most 10,000" in warning.summary


@pytest.mark.parametrize("timing", [{"within": "20h"}, {"deadline": "23:00"}])
def test_the_first_look_makes_no_request_per_asset(monkeypatch, timing):
    asked, answer = [], SimulatedAirflow.answer
    monkeypatch.setattr(SimulatedAirflow, "answer", lambda self, query: asked.append(query) or answer(self, query))
    timeline = {f"asset:table_{number}": ["1h"] * (number % 2) for number in range(30)}
    assert play(Sla(**timing, watch="asset:table_*"), timeline, until="2h") == []
    assert {ListAssets, ListEvents} <= set(map(type, asked))
    assert [query for query in asked if getattr(query, "asset_id", None)] == []


def test_a_routine_look_is_one_request(monkeypatch):
    asked_at, perform = Counter(), Player._perform

    def count(self, request, run):
        if isinstance(request, Ask):
            asked_at[self._airflow.now] += 1
        return perform(self, request, run)

    monkeypatch.setattr(Player, "_perform", count)
    slas = [Sla("30m", dag="ledger"), Sla("2h", watch="asset:orders")]
    assert play(slas, {"ledger": [("10m", "20m"), ("30m", "40m")], "asset:orders": ["0m", "50m"]}) == []
    assert list(asked_at.values())[1:] == [1] * 5
