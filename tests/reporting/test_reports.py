"""Summaries, charts and output formats, on records made by the judge."""

import io
import json
import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest

from sla_triggers import Sla
from sla_triggers.facts.snapshot import NEVER, NO_RUN
from sla_triggers.forecast.critical_path import critical_path
from sla_triggers.forecast.past_runs import PastRun, TaskTimes
from sla_triggers.forecast.replay import TaskProgress
from sla_triggers.record.stored_record import dump_record
from sla_triggers.reporting.chart import chart_of
from sla_triggers.reporting.page import render_report
from sla_triggers.reporting.page_query import ROW_SORT_KEYS, PageQuery
from sla_triggers.reporting.period import parse_period
from sla_triggers.reporting.records import UnreadableRecords
from sla_triggers.reporting.result_rows import once_for_each_sla
from sla_triggers.reporting.rows import Source
from sla_triggers.reporting.sheets import (
    Column,
    Sheet,
    sheet_of_groups,
    sheet_of_rows,
    sheet_of_slas,
    write_csv,
    write_json,
    write_table,
)
from sla_triggers.reporting.summary import Summary, share_in_words
from sla_triggers.spec.plan import WatchedDag
from tests.judge.helpers import T0, Watch, at, graph
from tests.reporting.helpers import grouped, watchers_results


def row_finished_after(end, name="daily", watcher_state="success", **keywords):
    """Return the row of a 100 s SLA whose work took ``end`` seconds. With None, the watcher never looked."""
    watch = Watch(Sla("100s", name=name, **keywords))
    if end is not None:
        watch.look(end, a=("success", 0, end))
    return watchers_results(json.dumps(dump_record(watch.record)), Source("sales", "r1", "sla", watcher_state))[0]


def summary_of(rows, now=1000):
    summary = Summary(at(now), parse_period(None, None, at(now)))
    for number, report_row in enumerate(rows):
        summary.add(report_row._replace(run_id=f"r{number}"))
    return summary


def group_values(rows, by, *keys):
    return [tuple(group[key] for key in keys) for group in sheet_of_groups(grouped(rows, by)).as_dicts()]


def test_share_met_and_margins():
    (sla,) = summary_of(
        [row_finished_after(10), row_finished_after(40), row_finished_after(130), row_finished_after(None)]
    ).slas
    assert (share_in_words(sla.share_met), sla.worst, sla.typical, sla.outcomes["unknown"]) == ("66.6%", 30, -60, 1)


@pytest.mark.parametrize("ends", [(130, 130), (10, 130), (130, None), (None, 10, 130)])
def test_two_watchers_with_the_same_sla_count_a_run_once(ends):
    (row,) = once_for_each_sla(map(row_finished_after, ends))
    assert (row.outcome, row.lateness) == ("missed", 30)


def test_memory_does_not_grow_with_the_runs_and_one_miss_is_never_rounded_away():
    met = row_finished_after(10)
    rows = [row_finished_after(130), *(met._replace(deadline=at(60 * minute)) for minute in range(5000))]
    (sla,) = summary_of(rows).slas
    assert (share_in_words(sla.share_met), sla.worst) == ("99.9%", 30)
    assert (len(sla._latenesses), len(sla.latest_rows)) == (1000, 20)
    assert (len(sla.bars.rows), sla.bars.each_covers, sla.bars.rows[0].outcome) == (29, timedelta(hours=3), "missed")


def test_work_that_is_still_late_is_the_worst():
    (sla,) = summary_of(
        [row_finished_after(130), row_finished_after(None, watcher_state="deferred")._replace(outcome="missed")],
        now=1060,
    ).slas
    assert sla.worst_in_words == "at least 16m late"


def test_a_shrinking_margin_climbs_to_the_deadline():
    chart = chart_of([row_finished_after(10), row_finished_after(90), row_finished_after(100), row_finished_after(120)])
    roomy, tight, on_the_line, late = (mark.y for mark in chart.marks)
    assert roomy > tight > on_the_line == chart.deadline_y > late


@pytest.mark.parametrize("rows", [[], [row_finished_after(None)], [row_finished_after(100)]])
def test_a_page_with_little_to_show(rows):
    assert render_report(summary_of(rows), None, UnreadableRecords(), "").count("<svg") == len(rows)


def test_an_empty_report_is_still_a_json_list():
    write_json(sheet_of_rows([]), out := io.StringIO())
    assert json.loads(out.getvalue()) == []


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@SUM(A1)"])
def test_a_spreadsheet_gets_names_as_text_and_numbers_as_numbers(name):
    write_csv(sheet_of_rows([row_finished_after(10, name)]), out := io.StringIO())
    assert f",'{name},met," in out.getvalue()
    assert ",-90.0," in out.getvalue()


def test_a_record_cannot_speak_for_another_dag():
    with pytest.raises(ValueError, match="about another DAG"):
        watchers_results(json.dumps(dump_record(Watch("1s").record)), Source("payroll", "r1", "sla", None))


def test_loading_the_plugin_imports_nothing_but_itself():
    code = (
        "import sys, airflow.plugins_manager, airflow.configuration\n"
        "before = set(sys.modules)\n"
        "from sla_triggers.web.plugin import SlaPlugin\n"
        "SlaPlugin()\n"
        "print(*sorted(set(sys.modules) - before - {'sla_triggers'}))"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert loaded.splitlines()[-1] == "sla_triggers.web sla_triggers.web.plugin"


def on_day(report_row, day):
    return report_row._replace(deadline=at(86400 * day), run_id=f"day{day}")


def test_a_target_that_is_not_kept_is_marked():
    days = [on_day(row_finished_after(130 if day == 0 else 10, target="90%"), day) for day in range(-4, 3)]
    (sla,) = sheet_of_slas(summary_of(days, now=3 * 86400)).as_dicts()
    assert sla["target"] == "90% (below)"


def test_by_label_and_by_month_count_a_missing_run_as_missed_and_give_no_attainment_without_a_deadline():
    absent = Watch(
        Sla("100s", since="scheduled_start", name="daily", labels={"team": "a"}), outside=WatchedDag("sales", [], "UTC")
    )
    absent.look(100, run_state=NO_RUN)
    rows = [
        on_day(row_finished_after(10, labels={"team": "a"}, target=0.5), -9),
        *watchers_results(json.dumps(dump_record(absent.record)), Source("sales__sla", "r2", "sla", "success")),
        row_finished_after(10, "backfilled")._replace(outcome="void", deadline=None),
    ]
    counts = "slas", "met", "missed", "unknown", "attainment"
    assert group_values(rows, "team", "label", *counts) == [("a", 1, 1, 1, 0, 0.5), (None, 1, 0, 0, 0, None)]
    assert group_values(rows, "month", "month", *counts) == [("2025-12", 1, 1, 0, 0, 1), ("2026-01", 2, 0, 1, 0, 0)]


@pytest.mark.parametrize(
    "typed",
    [(None, "2025-11"), ("2025-11-01", "2025-11-30"), (" 2025-11", "2025-11 "), ("2025/11/01", "2025-12-01t00:00z")],
)
def test_a_period_includes_its_last_day(typed):
    assert parse_period(*typed, T0) == tuple(datetime(2025, month, 1, tzinfo=timezone.utc) for month in (11, 12))


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        (("01/11/2025", None), "2026-11-30"),
        (("2025-12-01", "2025-11-01"), "Swap"),
        (("30", None), "30m"),
        (("1d", "2025-01-01"), "give a date instead"),
    ],
)
def test_a_period_that_is_unclear_is_refused(typed, fix):
    with pytest.raises(ValueError, match=fix):
        parse_period(*typed, T0)


def test_yesterday_and_the_end_of_time():
    assert parse_period(" Yesterday", "yesterday", at(4000)) == (at(-86400).replace(hour=0), T0.replace(hour=0))
    assert parse_period(None, "9999-12-31", T0) == (at(-30 * 86400), NEVER)


def test_search_filter_order_and_paging():
    rows = [
        row_finished_after(10, labels={"owner": "Finance" if n % 2 else "ops"})._replace(name=f"load {n:03}")
        for n in range(120)
    ]

    def shown(**parameters):
        query = PageQuery(parameters)
        page = query.page(query.sort(list(filter(query.matches, rows)), ROW_SORT_KEYS))
        return page.total, page.number, page.items[0].name

    assert shown(sort="-sla", page="2") == (120, 2, "load 069")
    assert shown(label=" Owner : finance", page="99") == (60, 2, "load 101")
    assert shown(label="finance", page="99") == (60, 2, "load 101")
    assert shown(q="OPS 11", page="x") == (5, 1, "load 110")
    assert PageQuery({"q": "a&b", "page_late": "3"}).url(sort="dag") == "?q=a%26b&sort=dag"


def test_the_critical_path_shows_where_the_time_was_lost():
    usual = {
        "a": TaskTimes(0, 10, 10),
        "side": TaskTimes(0, 5, 5),
        "b": TaskTimes(10, 20, 10),
        "c": TaskTimes(20, 30, 10),
    }
    progress = {"a": TaskProgress(0, 10), "side": TaskProgress(0, 40), "b": TaskProgress(40, None)}
    stages = critical_path(graph("a b c", "side b").upstream, ["c"], progress, 50, [PastRun("r", T0, T0, usual)])
    assert [(stage.task_id, stage.lost) for stage in stages] == [("side", 35), ("b", -5), ("c", None)]


def test_weeks_days_the_share_of_time_fresh_and_a_label_that_nothing_has():
    fresh = [
        on_day(row_finished_after(end, labels={"team": "a"}), day)._replace(is_freshness=True)
        for day, end in ((-1, 50), (0, 150))
    ]
    assert group_values(fresh, "week", "week") == [("2026-W01",), ("2026-W02",)]
    assert group_values(fresh, "day", "day", "time_fresh")[0] == ("2026-01-04", 1)
    assert group_values(fresh, "team", "time_fresh") == [(0.75,)]
    with pytest.raises(ValueError, match="nearest is 'team'"):
        sheet_of_groups(grouped(fresh, "taem"))
    with pytest.raises(ValueError, match=r"Use one of cause, .*team"):
        sheet_of_groups(grouped(fresh, "region"))


def test_a_table_is_aligned_and_keeps_every_cell_whole_and_as_typed(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    long_name = "a long name " * 20 + "ends"
    columns = [Column("n", "N", len), Column("key_only", None, len), Column("name", "Name", str)]
    write_table(Sheet("", columns, ["[red]:x:[/]", "\x1b[2J", long_name]), out := io.StringIO())
    assert out.getvalue().splitlines() == [
        "N    Name",
        "---  " + "-" * 244,
        "11   [red]:x:[/]",
        "4    \\x1b[2J",
        "244  " + long_name,
    ]


def test_a_table_allows_two_places_for_a_wide_character():
    columns = [Column("name", "SLA", str), Column("n", "N", len)]
    write_table(Sheet("", columns, ["売上日報", "sales"]), out := io.StringIO())
    assert out.getvalue().splitlines() == ["SLA       N", "--------  ---", "売上日報  4", "sales     5"]
