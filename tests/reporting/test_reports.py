"""Summaries, charts and output formats, on records made by the judge."""

import io
import json
import subprocess
import sys
from datetime import timedelta

import pytest

from sla_triggers import Sla
from sla_triggers.formats.record import dump_record
from sla_triggers.reporting.page import chart_of, render_page
from sla_triggers.reporting.rows import Source, rows_of
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.text import write_csv, write_json
from tests.judge.helpers import Watch, at


def row(end, name="daily", watcher_state="success"):
    watch = Watch(Sla("100s", name=name))
    if end is not None:
        watch.look(end, a=("success", 0, end))
    return rows_of(dump_record(watch.record), Source("sales", "r1", "sla", watcher_state))[0]


def summary_of(rows, same_run=False):
    summary = Summary(at(1000))
    for number, one in enumerate(rows):
        summary.add(one if same_run else one._replace(source=one.source._replace(run_id=f"r{number}")))
    return summary


def test_share_met_and_margins():
    (sla,) = summary_of([row(10), row(40), row(130), row(None)]).slas
    assert (sla.share_in_words, sla.worst, sla.typical, sla.outcomes["unknown"]) == ("66.6%", 30, -60, 1)


@pytest.mark.parametrize("ends", [(130, 130), (10, 130), (130, None), (None, 10, 130)])
def test_two_watchers_with_the_same_sla_count_a_run_once(ends):
    (sla,) = summary_of(map(row, ends), same_run=True).slas
    assert (+sla.outcomes, list(sla.latenesses), len(sla.latest)) == ({"missed": 1}, [30], 1)


def test_memory_does_not_grow_with_the_runs_and_one_miss_is_never_rounded_away():
    (sla,) = summary_of([row(130), *[row(10)] * 5000]).slas
    assert (sla.share_in_words, sla.worst, len(sla.latenesses), len(sla.latest)) == ("99.9%", 30, 1000, 60)


def test_a_pending_sla_past_its_deadline_is_late_now_only_while_its_watcher_lives():
    assert [summary_of([row(None, watcher_state=state)]).late_now.count for state in ("deferred", "failed")] == [1, 0]


def test_a_shrinking_margin_climbs_to_the_deadline():
    chart = chart_of([row(10), row(90), row(100), row(120)])
    roomy, tight, on_the_line, late = (mark.y for mark in chart.marks)
    assert roomy > tight > on_the_line == chart.deadline_y > late


@pytest.mark.parametrize("rows", [[], [row(None)], [row(100)]])
def test_a_page_with_little_to_show(rows):
    assert render_page(summary_of(rows), timedelta(days=1), "").count("<svg") == len(rows)


def test_an_empty_report_is_still_a_json_list():
    write_json([], out := io.StringIO())
    assert json.loads(out.getvalue()) == []


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@SUM(A1)"])
def test_a_spreadsheet_gets_names_as_text_and_numbers_as_numbers(name):
    write_csv([row(10, name)], out := io.StringIO())
    assert f",'{name},met," in out.getvalue()
    assert ",-90.0," in out.getvalue()


def test_a_record_cannot_speak_for_another_dag():
    with pytest.raises(ValueError, match="about another DAG"):
        rows_of(dump_record(Watch("1s").record), Source("payroll", "r1", "sla", None))


def test_loading_the_plugin_imports_nothing_but_itself():
    code = (
        "import sys, airflow.plugins_manager, airflow.configuration\n"
        "before = set(sys.modules)\n"
        "from sla_triggers.reporting.plugin import SlaPlugin\n"
        "SlaPlugin()\n"
        "print(*sorted(set(sys.modules) - before - {'sla_triggers'}))"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert loaded.splitlines()[-1] == "sla_triggers.reporting sla_triggers.reporting.plugin"
