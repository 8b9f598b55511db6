"""The docs' snippets run, and their links lead somewhere."""

import re

import pytest

import sla_triggers
from sla_triggers import SlaWatchOperator
from sla_triggers.testing import simulate
from tests.declare.helpers import chain, chain_of_dags, minutes, new_dag, serialised, steps
from tests.harness.deployment import ROOT
from tests.harness.docs import fragments, snippets
from tests.harness.versions import AIRFLOW_3

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
FRAGMENTS = fragments()


def misses_when_nothing_ends(watcher):
    never_ending = dict.fromkeys(watcher.plan.upstream, (0, None)) if watcher.slas[0].until == "finished" else {}
    alerts = simulate(watcher, never_ending, context={"var": {"value": {"sales_sla": "1h"}}})
    return {alert.name for alert in alerts if alert.event == "miss"} == {sla.name for sla in watcher.slas}


@pytest.mark.parametrize("code", FRAGMENTS, ids=range(len(FRAGMENTS)))
def test_a_snippet_gives_a_watcher_that_alerts(code):
    names = {name: getattr(sla_triggers, name) for name in sla_triggers.__all__}
    with new_dag(schedule="0 2 * * *") as dag:
        load, report = steps("load", "report")
        load >> report
        names |= {"dag": dag, "load": load, "report": report, "page": lambda context: None}
        exec(code, names)
    holder = names.get("companion", dag)
    (watcher,) = [task for task in holder.tasks if isinstance(task, SlaWatchOperator)]
    assert serialised(holder)
    assert misses_when_nothing_ends(watcher)


@pytest.mark.skipif(not AIRFLOW_3, reason="the README's DAG has Airflow 3's imports")
def test_the_readmes_dag():
    code, with_notify = snippets("README.md")
    for variant in (code, re.sub(r"SlaWatchOperator\(.*\n", with_notify, code)):
        names = {}
        exec(variant, names)
        assert misses_when_nothing_ends(names["dag"].get_task("sla"))
    assert names["dag"].get_task("sla").slas[0].notify


@pytest.mark.parametrize("keywords", re.findall(r"\| `((?:sla|deadline)=.*)` \|", (ROOT / "README.md").read_text()))
def test_the_readmes_variations(keywords):
    sla = eval(f"chain({keywords})", {"chain": chain, "page": print})
    alerts = simulate(sla, {"load": (0, None)}, history=[minutes(1, 1, 1)] * 5)
    assert alerts[-1].event == "miss"


def test_the_monitors_snippet():
    (code,) = snippets("docs/monitor.md")
    names = {}
    exec(code, names)
    assert serialised(names["monitor"])
    alerts = simulate(names["monitor"], {"asset:board_pack": [], "asset:orders": [], "ledger": []}, until="11h")
    missed = [alert.asset or alert.dag_id for alert in alerts if alert.event == "miss"]
    assert missed == ["ledger", "board_pack", "orders"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readmes_monitor(tmp_path):
    (text,) = snippets("README.md", "yaml")
    (tmp_path / "finance.yaml").write_text(text)
    (monitor,) = sla_triggers.load_monitors(tmp_path).values()
    timeline = {
        "asset:orders": ["90m", "3h", "4h", "5h", "6h", "7h", "8h"],
        "sales_eu": [],
        "ingest": [(0, None, "paused")],
    }
    (miss,) = simulate(monitor, timeline, dags=chain_of_dags(), until="9h")
    assert f"> {miss.summary.partition('. ')[0]}." in (ROOT / "README.md").read_text()
