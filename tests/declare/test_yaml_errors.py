"""An error in a monitor's file gives its line, and has no Python in it."""

import re

import pytest

from sla_triggers import Sla, monitor_dag
from sla_triggers.declare.files import monitor_from_file
from tests.declare.helpers import new_dag, steps, watcher

HERE = "tests.declare.test_yaml_errors"
PYTHON = re.compile(r"\w=|\b(None|True|False|Sla|TimeOfDay|BusinessHours|TriggererCallback|timedelta|datetime)\b| 0x")
#: The line with the comment is the one that the error must name.
MISTAKES = {
    "dag: a\n  withn: 20m  # here": "'withn' is not a key that can go here. The nearest is 'within'",
    "dag: a\n  within: 2h\n  severity: high  # here": "put it in labels",
    "dag: a\n  within: 2h\n  description: x  # here": "put it in labels",
    "dag: a\n  deadline: 9am\n  timezone: UTC  # here": "Put it inside 'deadline'",
    "within: 2h\n  asset: orders  # here": "Use 'watch', with 'asset:' before the name",
    "dag: a\n  Within: 20  # here": '`within: 20` has no unit. Write "20s"',
    "dag: a\n  within: 09:00  # here": '`deadline: "09:00"` for a time of day',
    "dag: a\n  within: [2h]  # here": "`within: [2h]` is not a duration",
    "dag: a\n  within: '{{ x }}'  # here": "is worked out for one run",
    "dag: a\n  within:\n    runs: 3  # here": "`runs: 3` is not a usable number",
    "dag: a  # here\n  name: x": "Add one such as `within: 2h`",
    "within: 2h  # here": 'Give it `dag: "sales"`',
    "dag: a\n  deadline: 2h  # here": "a duration goes in `within`",
    "dag: a\n  deadline: 2026-01-01 09:00:00  # here": 'Give a time of day, such as "09:00"',
    "dag: a\n  deadline: 2026-01-01T09:00:00Z  # here": "Give a fixed duration or a time of day",
    "dag: a\n  deadline:  # here\n    timezone: UTC": "Add the key 'time'",
    "dag: a\n  deadline:\n    time: 9am\n    timezone: Europe/Londn  # here": "the nearest is 'Europe/London'",
    "dag: a\n  deadline:\n    time: 9am\n    colour: red  # here": "Use one of business_day_of_month, business_days",
    "dag: a\n  deadline:\n    time: [9am, 5pm]\n    days_later: 1  # here": "an SLA of its own",
    "dag: a\n  deadline: 9am\n  since: run_start  # here": "Drop `since`",
    "dag: a\n  deadline: 9am\n  during: 9am to 5pm  # here": "business_days: mon-fri}`",
    "dag: a\n  within: 2h\n  since: task_start  # here": "Name them with `watch`",
    "dag: a\n  within: 2h\n  every_run: maybe  # here": "Write true or false",
    "dag: a\n  within: 2h\n  every_run: true  # here": "`every_run: true` says which data",
    "dag: a\n  within: 2h\n  since: scheduled_start\n  in_backfills: true  # here": '`since: "run_start"`',
    "watch: asset:a\n  within: 2h\n  days_off: sun  # here": "Give the days inside `during`",
    "watch: asset:a\n  within: 2h\n  if_failed: miss  # here": "add an SLA with `dag`",
    "within: 2h\n  watch: load\n  dag: 7  # here": "`dag: 7` is not a DAG. Give its id in quotes",
    "dag: a\n  within: 2h\n  watch: 7  # here": "Give text in quotes",
    "dag: a\n  within: 2h\n  name: first  # here": "is used by 2 SLAs",
    "dag: a\n  within: 2h\n  on_sla_miss_callback:  # here": "`on_sla_miss_callback: null` cannot be called",
    "dag: a\n  within: 2h\n  on_sla_miss_callback:\n  - os.system\n  - no.page  # here": "cannot be imported",
    "dag: a\n  within: 2h\n  on_sla_miss_callback: {path: a.b}  # here": "`{target: PATH}`",
    f"dag: a\n  within: 2h\n  on_sla_miss_callback: {HERE}.Notifier  # here": f"{HERE}.Notifier` is a class",
    "dag: a\n  within: 2h\n  notify:\n  - slack\n  - {conn_id: b, to: }  # here": "`notify.to: null` is not a channel",
    "dag: a\n  within: 20m\nwarn_before: 30m  # here": "SLA 2: `warn_before: 30m` is not shorter than the SLA's 20m",
    "dag: a\n  within: 2h\nremind_every: 1  # here": "`remind_every: 1` has no unit",
    "dag: a\n  within: 2h\nlookback: 1h  # here": "has no meaning for any SLA of this monitor",
    "dag: a\n  within: 2h\nseverity: high  # here": "put it in labels",
    "dag: a\n  within: 2h\nname: finance  # here": "cannot be a default",
    "dag: a\n  within: 2h\ntimezone: PST  # here": "America/Los_Angeles",
    "dag: a\n  within: 2h\ngroup_by: tier  # here": "is not a label of any SLA. Use one of owner",
    "dag: a\n  within: 2h\non_heartbeat_callback: os.system  # here": "Give an async function's path",
    "dag: a\n  within: 2h\ndefault_args:\n  queue: x\n  owner: [a]  # here": "`default_args.owner: [a]` is not text",
    "dag: a\n  deadline: 9am\nholidays: GB  # here": "Put it inside 'deadline'",
    "dag: a\n  within: 2h\n  email: a@example.com  # here": "Use 'notify'",
    "dag: a\n  within: 2h\ndefaults: {}  # here": "directly at the top",
    "dag: a\n  within: 2h\n  maintenance: []  # here": "Move it to the monitor's top",
    "dag: a\n  within: 2h\n  during: 9-17  # here": '"08:00-18:00"',
    "2  # here": "has no unit",
    "dag: a\n  within: 2h\n  watch:  # here\n    load: 20m": "write an SLA for each",
    "within: 2h\n  watch:  # here\n  - asset: orders": '"asset:orders"',
    "dag:a  # here": "Put a space after the colon",
}


class Notifier:
    template_fields = notify = ()


def error_of(folder, text):
    (folder / "team.yaml").write_text(text)
    with pytest.raises(ValueError, match=r"^team\.yaml: ") as refused:
        monitor_from_file(folder / "team.yaml")
    return str(refused.value)


@pytest.mark.parametrize(("entry", "words"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_an_error_gives_its_line_and_its_fix_in_yaml(tmp_path, entry, words):
    text = f"sla:\n- {{name: first, dag: a, within: 1h}}\n- {entry}\n"
    error = error_of(tmp_path, text)
    line = text[: text.index("# here")].count("\n") + 1
    assert error.startswith(f"team.yaml: Line {line}: ")
    assert words in error
    assert not PYTHON.search(error)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("- {dag: a, within: 1h}\n- dag: a\n  within: 2", 3),
        ("sla:\n  dag: a\n  within: 2", 3),
        ("sla:\n- &usual\n  dag: a\n  within: 2h\n  warn_before: 1h\n- <<: *usual\n  within: 30m", 5),
    ],
)
def test_the_line_is_found_in_a_bare_list_a_single_sla_and_a_merge(tmp_path, text, line):
    assert error_of(tmp_path, text).startswith(f"team.yaml: Line {line}: ")


@pytest.mark.parametrize("key", ["severity", "description", "runbook", "team", "priority"])
def test_a_key_that_is_no_mistyping_gets_no_guess(key):
    with pytest.raises(ValueError, match="put it in labels") as refused:
        monitor_dag("monitor", sla={"within": "1h", "dag": "a", key: "high"})
    assert "nearest" not in str(refused.value)


def test_too_many_slas_are_refused_in_a_monitors_words():
    with pytest.raises(ValueError, match=r"^The monitor has 1,001 SLAs, and takes from 1 to 1,000\. Split"):
        monitor_dag("monitor", sla=[Sla("1h", dag="a")] * 1001)


def test_a_watcher_before_the_only_task_is_not_told_of_a_watch_that_nobody_gave():
    with new_dag():
        sla = watcher(sla="1h")
        sla >> steps("load")
    with pytest.raises(ValueError, match="downstream of a watcher") as refused:
        sla.prepare_template()
    assert "watch=None" not in str(refused.value)


def test_a_second_document_is_named(tmp_path):
    assert "Line 2 begins a second document" in error_of(tmp_path, "sla: []\n---\nsla: []")
