"""The walk upstream, over each kind of edge, through `simulate`."""

import pytest

from sla_triggers import Sla
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.judge.cause import late_assets_in
from sla_triggers.testing import simulate
from tests.declare.helpers import (
    Asset,
    AssetAlias,
    ExternalTaskSensor,
    Step,
    TriggerDagRunOperator,
    chain_of_dags,
    new_dag,
    play,
    watcher,
)

WAITING = {"start": "4h", "tasks": {"wait": (0, None)}}


def four_dags(awaited="transform"):
    """ingest feeds transform by an asset, which finance awaits with a sensor, which triggers export."""
    with new_dag("ingest", schedule="0 2 * * *") as ingest:
        Step(task_id="work", outlets=[Asset("raw")])
    with new_dag("transform", schedule=[Asset("raw")]) as transform:
        Step(task_id="work") >> Step(task_id="tidy")
    with new_dag("finance", schedule="0 4 * * *") as finance:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id=awaited, external_task_id="work")
        wait >> TriggerDagRunOperator(task_id="start", trigger_dag_id="export")
    with new_dag("export") as export:
        Step(task_id="work", outlets=[Asset("file")])
    return [ingest, transform, finance, export]


def healthy(day):
    def at(hours):
        return 3600 * (24 * day + hours)

    return {
        "ingest": [(at(2), at(3))],
        "transform": [(at(3), at(5))],
        "finance": [{"start": at(4), "tasks": {"wait": (0, 3610), "start": (3610, 3620)}}],
        "export": [(at(5) + 15, at(6))],
    }


def after_healthy_days(count, **today):
    days = [*map(healthy, range(-count, 0)), today]
    return {name: [run for day in days for run in day.get(name, ())] for name in days[0]}


def steps_of(alert):
    return [(cause.dag_id, cause.kind, cause.task_id) for cause in alert.chain]


@pytest.mark.parametrize(
    ("ingest", "first"),
    [
        (("0m", None, "paused"), ("ingest", "paused", None)),
        (("2h", "3h", "failed"), ("ingest", "failed", "work")),
        (("2h", None), ("ingest", "running", "work")),
    ],
)
def test_every_team_hears_of_ingest_through_an_asset_a_sensor_and_a_trigger(ingest, first):
    slas = [
        Sla(deadline="09:00", watch=Asset("file"), labels={"team": "bi"}),
        Sla("5h", dag="finance", labels={"team": "finance"}),
    ]
    timeline = after_healthy_days(1, ingest=[ingest], finance=[WAITING])
    of_file, of_finance = play(slas, timeline, dags=four_dags(), until="10h")
    waiting = [first, ("transform", "no_run", None), ("finance", "running", "wait")]
    assert (steps_of(of_file), steps_of(of_finance)) == ([*waiting, ("export", "no_run", None)], waiting)
    assert all(alert.cause == alert.chain[0] and alert.summary.startswith("ingest ") for alert in (of_file, of_finance))


def test_a_sensor_that_times_out_names_what_it_waited_for():
    timeline = after_healthy_days(
        1, ingest=[("0m", None, "paused")], finance=[{"start": "4h", "tasks": {"wait": (0, "1h", "failed")}}]
    )
    (miss,) = play(Sla("5h", dag="finance"), timeline, dags=four_dags(), until="10h")
    assert (miss.reason, miss.cause.dag_id, steps_of(miss)[-1]) == ("failed", "ingest", ("finance", "failed", "wait"))


@pytest.mark.parametrize("awaited", ["transform", "{{ params.other }}", "unknown"])
def test_the_walk_ends_at_a_sensor_whose_task_is_done_or_whose_dag_cannot_be_known(awaited):
    transform = {"start": "3h", "tasks": {"work": (0, "1h" if awaited == "transform" else None), "tidy": ("1h", None)}}
    timeline = after_healthy_days(1, ingest=[("2h", "3h")], transform=[transform], finance=[WAITING])
    (miss,) = play(Sla("5h", dag="finance"), timeline, dags=four_dags(awaited), until="10h")
    assert steps_of(miss) == [("finance", "running", "wait")]


def test_a_task_that_waits_for_the_run_that_it_triggered_names_that_run():
    finance = {"start": "4h", "tasks": {"wait": (0, 10), "start": (10, None)}}
    timeline = {"finance": [finance], "export": [("4h1m", None)]}
    (miss,) = play(Sla("1h", dag="finance"), timeline, dags=four_dags(), until="6h")
    assert steps_of(miss) == [("export", "running", "work"), ("finance", "running", "start")]


@pytest.mark.parametrize("kind", ["alias", *(["name", "uri"] if AIRFLOW_3 else [])])
def test_references_and_aliases_lead_to_the_true_dag(kind):
    if not AIRFLOW_3:  # Airflow 2.10 looks an alias up in its database as it builds the DAG.
        from airflow import settings
        from airflow.models.dataset import DatasetAliasModel

        DatasetAliasModel.__table__.create(settings.engine, checkfirst=True)
    outlet = AssetAlias("tables") if kind == "alias" else Asset(name="raw", uri="s3://bucket/raw")
    with new_dag("ingest", schedule="0 2 * * *") as ingest:
        Step(task_id="work", outlets=[outlet])
    with new_dag(
        "model", schedule=[outlet if kind == "alias" else Asset.ref(**{kind: getattr(outlet, kind)})]
    ) as model:
        Step(task_id="work")
    (miss,) = play(Sla(deadline="09:00", dag="model"), {ingest: [("0m", None, "paused")], model: []}, until="10h")
    assert steps_of(miss) == [("ingest", "paused", None), ("model", "no_run", None)]


def test_dags_that_wait_for_each_other_end_the_walk():
    dags = []
    for name, upstream in ("ab", "ba"):
        with new_dag(name, schedule=[Asset(upstream)]) as dag:
            Step(task_id="work", outlets=[Asset(name)])
        dags.append(dag)
    (miss,) = play(Sla("1h", watch=Asset("a")), {}, dags=dags, until="2h")
    assert steps_of(miss) == [("b", "no_run", None), ("a", "no_run", None)]


@pytest.mark.parametrize("timing", [{"deadline": "09:00"}, {"within": "28h"}])
@pytest.mark.parametrize(("run", "misses"), [({"type": "backfill", "due": "-70h"}, 1), ({"due": "-46h"}, 1), ({}, 0)])
def test_an_update_that_began_in_a_backfill_or_an_old_rerun_keeps_no_deadline(timing, run, misses):
    timeline = {
        "ingest": [("-22h", "-21h"), {"start": "2h", "end": "3h", **run}],
        "model": [("-21h", "-20h"), ("3h", "4h")],
        "publish": [("-20h", "-19h"), ("4h", "5h")],
    }
    assert len(play(Sla(**timing, watch=Asset("board_pack")), timeline, dags=chain_of_dags(), until="10h")) == misses


@pytest.mark.parametrize(("run", "misses"), [({"type": "backfill", "due": "-20h"}, 1), ({}, 0)])
def test_nor_does_one_that_a_backfill_triggered(run, misses):
    timeline = healthy(0)
    timeline["finance"][0] |= run
    assert len(play(Sla(deadline="09:00", dag="export"), timeline, dags=four_dags(), until="10h")) == misses


@pytest.mark.parametrize(
    ("today", "blamed"), [({"ingest": [("2h", None)], "finance": [WAITING]}, ["ingest"]), (healthy(0), [])]
)
def test_a_forecast_follows_the_same_edges(today, blamed):
    sla = Sla(deadline="07:00", watch=Asset("file"), predict=True)
    alerts = play(sla, after_healthy_days(8, **today), dags=four_dags(), until="4h30m")
    assert [alert.cause.dag_id for alert in alerts if alert.reason == "predicted"] == blamed


def test_a_task_with_depends_on_past_leads_to_the_run_before():
    with new_dag("ledger", schedule="0 * * * *") as dag:
        Step(task_id="load", depends_on_past=True)
        own_watcher = watcher(sla="10m")
    runs = [{"start": "-1h", "tasks": {"load": (0, 60, "failed")}}, {"start": "1m", "tasks": {}}]
    (miss,) = play(Sla("10m", dag=dag), {dag: runs}, until="20m")
    assert ([cause.kind for cause in miss.chain], miss.cause.run_id != miss.run_id) == (["failed", "running"], True)
    assert "load has depends_on_past, so look at the run before" in simulate(own_watcher, {})[0].summary


@pytest.mark.parametrize("ingest", [("0m", None, "paused"), ("2h", "3h", "failed"), ("2h", None)])
def test_each_step_of_a_chain_names_the_asset_that_the_next_step_waits_for(ingest):
    (miss,) = play(Sla(deadline="09:00", dag="publish"), {"ingest": [ingest]}, dags=chain_of_dags(), until="10h")
    assert [step.late_assets for step in miss.chain] == [("raw",), ("marts",), ()]
    assert late_assets_in(miss.chain) == ["raw", "marts"]


def test_an_asset_that_came_in_time_made_nothing_late():
    timeline = {"ingest": [("2h", "3h")], "model": [("3h", None)]}
    (miss,) = play(Sla(deadline="09:00", watch=Asset("board_pack")), timeline, dags=chain_of_dags(), until="10h")
    assert late_assets_in(miss.chain) == ["marts", "board_pack"]


def test_a_chain_has_every_awaited_asset_of_its_cause_and_none_that_is_late_for_another_reason():
    with new_dag("ingest", schedule="0 2 * * *") as ingest:
        Step(task_id="work", outlets=[Asset("a"), Asset("b"), Asset("unused")])
    with new_dag("vendor", schedule="0 2 * * *") as vendor:
        Step(task_id="work", outlets=[Asset("c")])
    with new_dag("join", schedule=[Asset("a"), Asset("b"), Asset("c")]) as join:
        Step(task_id="work")
    timeline = {ingest: [("2h", None)], vendor: [("2h", None)], join: []}
    (miss,) = play(Sla(deadline="09:00", dag="join"), timeline, until="10h")
    assert (miss.cause.dag_id, late_assets_in(miss.chain)) == ("ingest", ["a", "b"])


def test_an_asset_that_no_dag_makes_is_in_the_chain():
    with new_dag("model", schedule=[Asset("vendor_file")]) as model:
        Step(task_id="work")
    (miss,) = play(Sla(deadline="09:00", dag="model"), {model: []}, until="10h")
    assert (miss.cause.kind, late_assets_in(miss.chain)) == ("no_producer", ["vendor_file"])


def test_a_forecast_names_the_assets_between_the_slow_task_and_the_work():
    sla = Sla(deadline="07:00", watch=Asset("file"), predict=True)
    timeline = after_healthy_days(8, ingest=[("2h", None)], finance=[WAITING])
    (warning,) = play(sla, timeline, dags=four_dags(), until="4h30m")
    assert late_assets_in(warning.chain) == ["raw", "file"]
