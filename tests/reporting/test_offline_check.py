"""`sla-triggers check --offline`."""

import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sla_triggers.cli.check.offline import check_offline
from tests.harness.deployment import ROOT

SLACK = "airflow.providers.slack.notifications.slack.SlackNotifier"
PAGE = "tests.reporting.test_offline_check.page"
WORK = """
from tests.declare.helpers import Asset, Step, new_dag  # Airflow looks for its own name in a DAG file.

with new_dag("sales", schedule="0 1 * * *", tags=["finance"]) as sales:
    Step(task_id="load", outlets=[Asset("orders")])
"""
LOADER = """
from pathlib import Path
from sla_triggers import load_monitors  # The monitors of this Airflow, a DAG for each file.

globals().update(load_monitors(Path(__file__).parent / "slas", %s))
"""
GOOD = """notify: slack_default
sla:
- {dag: "tag:finance", watch: "lo*", within: 20m}
- {watch: "asset:orders", deadline: 9am}
"""
#: Each is added to the good file, as line 5.
FAULTS = {
    "dag: sales, withn: 20m": "The nearest is 'within'",
    "dag: sale, within: 1h": "matches no DAG in these files.\n      Fix: The nearest is 'sales'",
    "dag: 'tag:finanse', within: 1h": "The nearest is 'tag:finance'",
    "dag: 'hr_*', within: 1h": "Correct it, or also give the DAG file",
    "dag: sales, watch: laod, within: 1h": "matches no task of its DAGs.\n      Fix: The nearest is 'load'",
    "dag: sales, watch: orders, within: 1h": 'write "asset:orders"',
    "watch: 'asset:order', within: 1h": "matches no asset in these files.\n      Fix: The nearest is 'orders'",
    f"dag: sales, within: 1h, on_sla_miss_callback: {{target: {SLACK}, txt: a}}": "For txt, the nearest is text",
    f"dag: sales, within: 1h, on_sla_miss_callback: {{target: {PAGE}, txt: a}}": "For txt, the nearest is text",
    f"dag: sales, within: 1h, on_sla_miss_callback: {{target: {PAGE}}}": "Add text.",
    "dag: sales, within: 1h, on_sla_miss_callback: {target: absent.page}": "cannot be imported",
    "dag: sales, within: 1h, on_sla_miss_callback: {target: os.sep}": "cannot be called",
    **{
        f"dag: sales, within: 1h, on_sla_miss_callback: {{target: {PAGE}, text: '{template}'}}": words
        for template, words in {
            "{{ sla.sumary }}": "The nearest is sla.summary",
            '{{ sla["sumary"] }}': "The nearest is sla.summary",
            "{{ sla.cause.taskid }}": "The nearest is sla.cause.task_id",
            "{% for t in sla.tasks %}{{ t.taskid }}{% endfor %}": "The nearest is sla.tasks[].task_id",
            "{{ sla.team }}": "sla.labels.team",
            "{{ ti.task_id }}": "which the triggerer does not have",
            "{{ sla.summary": "is not valid Jinja",
        }.items()
    },
    "dag: sales, within: 1h, notify: {conn_id: a, to: '#{{ sla.labels.team }}'}": "has no label team",
}


async def page(context, text):
    pass


@pytest.fixture
def dags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "dags/slas").mkdir(parents=True)
    (tmp_path / "dags/work.py").write_text(WORK)
    (tmp_path / "dags/monitors.py").write_text(LOADER % "")
    (tmp_path / "dags/slas/team.yaml").write_text(GOOD)
    return tmp_path / "dags"


def checked(*paths):
    out = io.StringIO()
    return check_offline(out, paths), out.getvalue()


def test_good_files_pass_and_other_yaml_is_left_alone(dags):
    (dags / "dbt_project.yml").write_text("name: shop\nmodels: {{ jinja }}")
    assert checked("dags") == (0, "ok    SLAs checked: 2. None has a fault.\n")


@pytest.mark.parametrize(("entry", "words"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_fault_fails_with_its_file_and_line(dags, entry, words):
    (dags / "slas/team.yaml").write_text(f"{GOOD}- {{{entry}}}\n")
    code, output = checked("dags")
    assert (code, re.findall(r"(?m)^\w+ +\S+ Line \d+", output)) == (1, ["FAIL  dags/slas/team.yaml: Line 5"])
    assert words in output


@pytest.mark.parametrize(
    "template",
    ["{{ sla.details }} {{ ds }}", "{{ sla.labels.owner }}", '{{ sla.labels.team | default("data") }}'],
)
def test_a_template_that_would_render_passes(dags, template):
    callback = f"on_sla_miss_callback: {{target: {SLACK}, text: '{template}'}}\n"
    (dags / "slas/team.yaml").write_text(callback + GOOD)
    assert checked("dags")[0] == 0


def test_an_sla_that_tells_nobody_fails_unless_load_monitors_gives_it_somebody(dags):
    (dags / "slas/team.yaml").write_text("sla: [{dag: sales, within: 1h}]")
    code, output = checked("dags")
    assert code == 1
    assert "dags/slas/team.yaml: Line 1: Monitor sla_team tells nobody" in output
    (dags / "monitors.py").write_text(LOADER % "notify='slack_default'")
    assert checked("dags")[0] == checked("dags/slas/team.yaml", "dags/monitors.py")[0] == 0


def test_a_yaml_file_alone_is_checked_but_for_its_names(dags):
    code, output = checked("dags/slas")
    assert code == 0
    assert "were not checked" in output
    (dags / "slas/team.yaml").write_text("slas: []")
    assert checked("dags/slas/team.yaml")[0] == checked("dags/slas")[0] == 1


@pytest.mark.parametrize(
    ("zone", "deadline", "warns"),
    [("Asia/Tokyo", "9am", True), ("Asia/Tokyo", "9am UTC", False), ("UTC", "9am", False)],
)
def test_a_files_timezone_that_a_dags_deadline_does_not_take_is_pointed_out(dags, zone, deadline, warns):
    (dags / "slas/team.yaml").write_text(f"{GOOD}- {{dag: sales, deadline: {deadline}}}\ntimezone: {zone}")
    code, output = checked("dags")
    assert (code, output.startswith("warn  dags/slas/team.yaml: Line 5")) == (0, warns)


@pytest.mark.parametrize(
    ("selectors", "nearest"),
    [("dag: ['*', '!sale']", "sales"), ("watch: ['asset:*', '!order']", "orders"), ("dag: ['*', '!retired']", None)],
)
def test_a_mistyped_name_that_is_to_be_left_out_is_pointed_out(dags, selectors, nearest):
    (dags / "slas/team.yaml").write_text(f"{GOOD}- {{{selectors}, within: 1h}}")
    code, output = checked("dags")
    assert (code, output.startswith("warn"), f"The nearest is {nearest!r}" in output) == (0, *[bool(nearest)] * 2)


def test_other_yaml_with_the_key_sla_only_warns(dags):
    (dags / "cfg.yaml").write_text("owner: x\nsla: 2h")
    code, output = checked("dags")
    assert (code, output[:19]) == (0, "warn  dags/cfg.yaml")
    assert checked("dags", "dags/cfg.yaml")[0] == 1


@pytest.mark.parametrize(("name", "code"), [("sals", 1), ("sal*", 0), ("orders", 0)])
def test_the_name_in_a_window_of_maintenance_is_checked(dags, name, code):
    (dags / "slas/team.yaml").write_text(f"{GOOD}maintenance: {{every: 0 2 * * *, for: 1h, reason: a, dag: {name}}}")
    assert checked("dags")[0] == code


def test_a_file_that_no_dag_file_loads_is_named(dags):
    (dags / "stray.yml").write_text(GOOD)
    assert "warn  dags/stray.yml: None of these DAG files loads it" in checked("dags")[1]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ("sla='{{ parms.x }}', notify='a'", "The nearest is params"),
        ("sla='1h'", "tells nobody"),
        ("sla='1h', notify='a', watch='laod'", "The nearest is 'load'"),
    ],
)
def test_a_watcher_in_a_dag_file_is_checked(dags, keywords, words):
    (dags / "work.py").write_text(f"{WORK}    from tests.declare.helpers import watcher\n    watcher({keywords})\n")
    code, output = checked("dags/work.py")
    assert (code, output.split()[1].strip(":")) == (1, "dags/work.py")
    assert words in output


def test_a_check_of_nothing_does_not_pass(dags):
    assert checked("dags/work.py")[0] == 1
    with pytest.raises(ValueError, match="There is no file or folder dgas"):
        checked("dgas")


def test_the_hooks_command_exits_1_and_needs_no_database(dags):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = *shlex.split(hook["entry"]), *hook["args"]
    (dags / "slas/team.yaml").write_text(GOOD.replace("lo*", "laod"))
    home = dags.parent / "home"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    environment |= {"AIRFLOW_HOME": str(home), "PYTHONPATH": str(ROOT)}
    command = [Path(sys.executable).with_name(program), *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout[:34]) == (1, "FAIL  dags/slas/team.yaml: Line 3:"), result.stderr
    assert not list(home.glob("*.db*"))
