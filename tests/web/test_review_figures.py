"""The figures of a review, excuses, and who may see them, from results in Airflow's tables."""

import io
import json
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from sla_triggers import Sla
from sla_triggers.adapters import clock
from sla_triggers.adapters.monitor_store import monitor_key
from sla_triggers.adapters.results_store import file_results
from sla_triggers.cli.excuse import excuse
from sla_triggers.cli.report import report
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.result import Result
from sla_triggers.loop.requests import FileResults
from sla_triggers.record.codec import pack
from sla_triggers.record.daily_results import Batch, BatchId
from sla_triggers.record.stored_record import StoredRecord, dump_record, load_record
from sla_triggers.reporting import excusing, silencing
from sla_triggers.reporting.period import Period, parse_report_period
from sla_triggers.reporting.result_rows import row_of_entry
from sla_triggers.reporting.results import Results
from sla_triggers.reporting.sheets import sheet_of_rows
from sla_triggers.reporting.visibility import HIDDEN_DAG, Visibility
from sla_triggers.spec.choices import CauseKind
from sla_triggers.spec.maintenance import Recurrence
from tests.judge.helpers import T0, Watch, at

HOUR, DAY = 3600, 86400
NOW = at(20 * DAY)
LEDGER_FAILED = Cause(CauseKind.FAILED, "ledger", "r1", "reconcile")


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: NOW)


def met(due, dag_id="sales", team="finance"):
    labels = {"team": team}
    return Result("runs", "met", None, at(due), at(due - 60), True, True, labels=labels, target=0.9, dag_id=dag_id)


def missed(id, due, late_by, incident_id=None, cause=LEDGER_FAILED, **keywords):
    result = met(due, **keywords)
    result.id, result.outcome, result.reason, result.missed_at, result.cause = id, "missed", "late", at(due), cause
    result.finished_at = result.recovered_at = at(due + late_by) if late_by else None
    result.incident_ids = (incident_id or f"incident {id}",)
    return result


def store(database, *results):
    file_results(database.variables, FileResults("monitor", BatchId("", 1), Batch(list(results)).by_day(), []))


def reported(*by, since=None, until=None):
    report(out := io.StringIO(), None, parse_report_period(since, until, NOW), by, "json")
    return json.loads(out.getvalue())


def values(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def overview_at(seconds):
    return SimpleNamespace(now=at(seconds), obsolete_silence_ids=set())


def acknowledgement(incident_id):
    return Silence("a", "sales", None, NOW, "", incident_ids=(incident_id,), made_by="oncall")


def test_incidents_their_median_times_and_the_error_budget(database):
    misses = [
        missed("a", 0, 600, "long"),
        missed("b", 300, 900, "long"),
        missed("c", DAY, 60),
        missed("d", 2 * DAY, 120),
    ]
    store(database, *misses, *(met(HOUR * hour) for hour in range(1, 47)))
    silencing.add_silence(overview_at(240), acknowledgement("long"))
    keys = "incidents", "median_time_to_acknowledge_seconds", "median_time_to_recover_seconds", "time_lost_seconds"
    assert values(reported("team"), "attainment", "error_budget_left", *keys) == [(0.92, 0.2, 3, 240, 120, 1380)]
    assert values(reported()[:1], "incident_id", "acknowledged_by", "acknowledged_at", "recovered_at") == [
        ("long", "oncall", at(240).isoformat(), at(600).isoformat())
    ]
    silencing.end_silence(overview_at(250), acknowledgement("long"), "oncall")
    assert values(reported("team"), "median_time_to_acknowledge_seconds") == [(None,)]


def test_by_team_and_week_gives_both_and_by_cause_puts_the_most_time_lost_first(database):
    paused = Cause(CauseKind.PAUSED, "ingest")
    misses = missed("a", 0, 60), missed("b", HOUR, 60), missed("c", 8 * DAY, None, cause=paused, team="ops")
    store(database, *misses, met(2 * HOUR), met(7 * DAY), missed("d", 8 * DAY + HOUR, 1, cause=None, team="ops"))
    assert values(reported("team", "week"), "label", "week", "met", "missed") == [
        ("finance", "2026-W02", 1, 2),
        ("finance", "2026-W03", 1, 0),
        ("ops", "2026-W03", 0, 2),
    ]
    assert values(reported("cause"), "cause", "missed", "time_lost_seconds", "attainment") == [
        ("paused: ingest", 1, 9 * DAY / 6, None),
        ("failed: ledger.reconcile", 2, 120, None),
        (None, 1, 1, None),
    ]


def test_an_excused_miss_stays_listed_and_is_audited_and_can_be_undone(database):
    store(database, missed("a", 0, 60, "both"), missed("b", 60, 60, "both"), missed("c", DAY, 60), met(HOUR))
    shares = "missed", "excused", "attainment", "attainment_without_excuses", "time_lost_seconds"
    excuse(io.StringIO(), " BOTH ", "=Agreed <b>")
    assert values(reported("team"), *shares) == [(3, 2, 0.5, 0.25, 60)]
    excuse(io.StringIO(), "a", None)
    assert values(reported(), "id", "outcome", "excused", "excuse_reason") == [
        ("a", "missed", False, None),
        ("b", "missed", True, "=Agreed <b>"),
        ("c", "missed", False, None),
    ]
    audited = [(entry.event, entry.dag_id, json.loads(entry.extra)["ids"]) for entry in database.rows("log")]
    assert audited == [("sla_miss_excused", "sales", ["a", "b"]), ("sla_excuse_undone", "sales", ["a"])]
    for id, reason, error in (("a", None, "not excused"), ("c", " ", "needs a reason"), ("z", "Why", "No miss")):
        with pytest.raises(ValueError, match=error):
            excuse(io.StringIO(), id, reason)


def test_a_recurring_window_excuses_from_when_it_was_made_until_it_was_ended(database):
    store(database, *(missed(f"{day} {hour}", day * DAY + hour * HOUR, 60) for day in range(4) for hour in (0, 2)))
    nightly = Recurrence("0 2 * * *", timedelta(hours=2))
    window = Silence("w", "sal*", None, NOW, "Backup", made_at=at(DAY - 9), every=nightly, excuses=True)
    silencing.add_silence(overview_at(DAY - 9), window)
    silencing.end_silence(overview_at(3 * DAY - 9), window, "oncall")
    assert [row["id"] for row in reported() if row["excused"]] == ["1 0", "2 0"]
    excuse(io.StringIO(), "1 0", None)
    assert [row["id"] for row in reported() if row["excused"]] == ["2 0"]


def test_a_user_learns_nothing_of_a_dag_that_they_may_not_read(database):
    hidden = missed("b", 0, 60, "both", dag_id="ledger", team="secret")
    store(database, missed("a", 0, 60, "both"), hidden, met(HOUR), met(HOUR, "ledger", "secret"))
    excuse(io.StringIO(), "both", "Waiting for ledger.")
    visibility = Visibility({"sales", "monitor"}, {"sales", "monitor", "ledger"})
    entries = list(Results(Period(at(-DAY)), visibility, NOW).entries())
    assert len(entries) == 2
    assert not [word for word in ("ledger", "reconcile", "secret") if word in repr(entries)]
    assert list(Results(Period(at(-DAY)), visibility, NOW, "ledger").entries()) == []
    (row,) = sheet_of_rows(excusing.find_misses("both", visibility, NOW)).as_dicts()
    assert (row["id"], row["excused"], row["excuse_reason"], row["cause"]["dag_id"]) == ("a", True, None, HIDDEN_DAG)
    assert excusing.find_misses("b", visibility, NOW) == []


def test_an_assets_owner_is_hidden_with_any_of_its_producers(database):
    update, miss = met(HOUR), missed("a", 2 * HOUR, 60)
    for result in (update, miss):
        result.dag_id, result.asset, result.producers = None, "orders", ("ledger", "sales")
        result.labels = {"owner": "ledger_team, sales_team", "team": "finance"}
    store(database, update, miss)

    def labels_for(*readable):
        entries = Results(Period(T0), Visibility(readable, ["ledger", "sales", "monitor"]), NOW).entries()
        return [row_of_entry(entry).labels for entry in entries]

    assert labels_for("sales") == labels_for("monitor") == [{"team": "finance"}] * 2
    assert labels_for("sales", "ledger") == [miss.labels] * 2


@pytest.mark.parametrize("dag_id", [None, "sales"])
def test_the_results_of_a_deleted_dag_stay_for_those_who_may_read_every_dag(database, dag_id):
    store(database, met(HOUR), missed("a", 2 * HOUR, 60))

    def count_for(*readable):
        return len(list(Results(Period(T0), Visibility(readable, ["ledger", "monitor"]), NOW, dag_id).entries()))

    assert (count_for("ledger", "monitor"), count_for("monitor"), count_for("ledger")) == (2, 0, 0)


def test_what_format_3_stored_counts_once_before_and_after_its_monitor_is_upgraded(database):
    old = json.loads((Path(__file__).parents[1] / "fixtures" / "all-3.json").read_text())["records"][1]
    watcher, started_at = WatcherKey("sales", "old", "sla_monitor"), at(HOUR)
    database.add_xcom(watcher, "sla_report", json.dumps(old), started_at, at(2 * HOUR))
    database.variables.set(monitor_key("sales"), pack(old), "")
    before = reported()
    still_late, *recorded = values(before, "name", "outcome")
    assert (still_late, recorded) == (
        ("ticks", "missed"),
        [("ticks", "missed"), ("limit", "missed"), ("limit", "void")],
    )

    record, new = load_record(old), met(3 * HOUR)
    new.id = "new"
    record.monitor.results.append(new)
    record.monitor.filing.add([new], [], at(2 * HOUR))
    upgraded = StoredRecord.of(record)
    database.empty()
    database.add_xcom(watcher, "sla_report", json.dumps(upgraded.report), started_at, at(3 * HOUR))
    database.variables.set(monitor_key("sales"), pack(upgraded.whole), "")
    assert reported()[:4] == before
    assert values(reported("day"), "met", "missed") == [(1, 3)]


def test_a_period_goes_by_the_deadline_however_long_before_it_the_work_was_done(database):
    watch = Watch(Sla("19d", name="monthly"))
    watch.look(10, a=("success", 0, 10))
    watcher = watch.record.run.watcher
    database.add_xcom(watcher, "sla_report", json.dumps(dump_record(watch.record)), T0, at(10))
    database.add_xcom(watcher, "sla_due_later", json.dumps(StoredRecord.of(watch.record).is_due_later), T0, at(10))
    assert (len(reported(since="2d")), len(reported(since="12h")), len(reported(until="2026-01-10"))) == (1, 0, 0)


def test_a_period_that_begins_in_the_middle_of_a_day_takes_that_day_from_the_xcoms(database):
    results = [met(hour * HOUR) for hour in (1, 5, 9, 30)]
    for position, result in enumerate(results):
        result.id = str(position)
    store(database, *results)
    stored = json.loads((Path(__file__).parents[1] / "fixtures" / "all-4.json").read_text())["records"][1]
    record = load_record(stored | {"dag_id": "monitor"})
    record.monitor.results, record.monitor.is_over = results, True
    watcher = WatcherKey("monitor", "r1", "sla_monitor")
    database.add_xcom(watcher, "sla_report", json.dumps(dump_record(record)), T0, at(30 * HOUR))
    assert values(reported("day", since=at(4 * HOUR).isoformat()), "day", "met") == [
        ("2026-01-05", 2),
        ("2026-01-06", 1),
    ]


@pytest.mark.parametrize(
    ("typed", "before"),
    [
        ((None, "2026-03"), "2026-02-01 00:00"),
        (("2025-10", "2025-12"), "2025-07-01 00:00"),
        (("6h", None), "2026-01-24 14:00"),
    ],
)
def test_the_period_before(typed, before):
    period = parse_report_period(*typed, NOW)
    assert (f"{period.before(NOW).since:%Y-%m-%d %H:%M}", period.before(NOW).until) == (before, period.since)


def test_each_result_is_held_to_the_target_that_it_had(database):
    results = [missed("a", 0, 60), missed("b", DAY, 60), *(met(hour * HOUR) for hour in range(1, 29))]
    for result in results[:-1]:
        result.target = 0.99
    store(database, *results)
    ((target, budget_left, below),) = values(reported("team"), "target", "error_budget_left", "below_target")
    assert (target, budget_left) == pytest.approx((0.987, 1 - 2 / (29 * 0.01 + 0.1)))
    assert below == "runs of sales: 93.3% against 98.7%"


def test_work_that_was_left_undone_loses_the_usual_time_between_deadlines(database):
    store(database, missed("a", -2 * HOUR, None), *(met(hour * HOUR) for hour in range(-1, 22)))
    assert values(reported("cause"), "time_lost_seconds") == [(HOUR,)]


def test_data_that_was_still_stale_when_its_sla_was_removed_was_not_fresh(database):
    stale = missed("a", HOUR, None)
    stale.is_freshness, stale.counted_from, stale.recovered_at = True, T0, at(4 * HOUR)
    store(database, stale)
    assert values(reported("team"), "time_fresh") == [(0.25,)]


def test_a_file_of_groups_names_its_period(database):
    store(database, met(HOUR))
    report(out := io.StringIO(), None, parse_report_period(None, "2026-01", NOW), ["team"], "html")
    assert "SLAs by team, January 2026" in out.getvalue()


def test_maintenance_that_excuses_can_begin_at_most_a_day_ago():
    def booked(start):
        overview = SimpleNamespace(now=NOW, unmasked_rows=defaultdict(list), rows=defaultdict(list))
        keywords = {"sla": None, "reason": "Backup", "user": "me", "until_recovered": False, "downstream": False}
        return silencing.new_silence(overview, target="sales", duration="9d", start=start, excuses=True, **keywords)

    assert booked((NOW - timedelta(hours=23)).isoformat()).starts_at == NOW - timedelta(hours=23)
    with pytest.raises(ValueError, match="would also excuse every miss since"):
        booked((NOW - timedelta(hours=25)).isoformat())
