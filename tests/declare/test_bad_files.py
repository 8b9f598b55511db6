"""Whatever one team's file holds, Airflow can take every DAG that ``load_monitors`` returns."""

import inspect
import json
import os
import subprocess
import sys
import warnings
from importlib import import_module

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from sla_triggers import load_monitors, monitor_dag
from sla_triggers.adapters.classes import DAG
from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from tests.declare.bad_files import BAD_LINES, GOOD, nested_anchors
from tests.declare.helpers import SERIALISER, serialised
from tests.harness.deployment import ROOT

LONGEST_REFUSAL = 700


def load(folder, **defaults):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_monitors(folder, **defaults)


def error_of(dag):
    return dag.get_task("sla_monitor").plan.load_error


def texts_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, (list, tuple)):
        return [text for member in value for text in texts_in(member)]
    return [value] if isinstance(value, str) else []


def store(dag):
    """Take a DAG through Airflow's own steps from the file to the scheduler, and return what is stored of it."""
    dag.validate()
    data = serialised(dag)
    text = json.dumps(data, allow_nan=False, sort_keys=True)
    assert not any(b"\0" in string.encode() for string in texts_in(data))
    if AIRFLOW_3:
        assert import_module("airflow.models.serialized_dag").SerializedDagModel.hash(json.loads(text))
    assert SERIALISER.from_dict(json.loads(text)).task_ids == ["sla_monitor"]
    assert len(error_of(dag) or "") <= LONGEST_REFUSAL
    return text


def load_two_teams(folder, content):
    """Return the monitor of ``b.yaml``, having checked that ``a.yaml`` gives what it gives alone."""
    (folder / "a.yaml").write_text(GOOD)
    (folder / "b.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    alone = load(folder / "a.yaml")
    both = load(folder)
    assert (list(both), error_of(both["sla_a"])) == (["sla_a", "sla_b"], None)
    assert store(both["sla_a"]) == store(alone["sla_a"])
    store(both["sla_b"])
    return both["sla_b"]


@pytest.mark.parametrize(("line", "cause"), BAD_LINES.items(), ids=lambda text: text[:40])
def test_a_bad_value_is_refused_with_its_cause(tmp_path, line, cause):
    error = error_of(load_two_teams(tmp_path, GOOD + line))
    assert error.startswith("b.yaml: ")
    assert cause in error


def test_params_that_airflow_3_sorts_as_if_they_were_tasks_cost_only_their_own_monitor(tmp_path):
    error = error_of(load_two_teams(tmp_path, GOOD + "params: {steps: [{task_id: 1}, {task_id: load}]}"))
    assert ("Airflow does not accept its DAG" in (error or "")) == AIRFLOW_3


def test_the_keywords_of_a_dag_reach_it(tmp_path):
    keywords = """
description: Month end
doc_md: "# Ask \\ud83d\\ude00"
dag_display_name: Finance SLAs
tags: finance, tier 1
is_paused_upon_creation: "No"
start_date: "2026-01-01 00:00+01:00"
max_active_tasks: 1
owner_links: {finance: "https://example.com/finance"}
params: {account: 123456789012345678901234567890, centre: 0123, limit: .inf, count: 3}
default_args: {owner: finance, queue: alerts, retries: 2, executor: EXECUTOR}
user_defined_macros:
"""
    executor = import_module("airflow.configuration").conf.get("core", "executor")
    dag = load_two_teams(tmp_path, GOOD + keywords.replace("EXECUTOR", executor))
    task = dag.get_task("sla_monitor")
    assert error_of(dag) is None
    assert (dag.description, dag.doc_md, dag.dag_display_name) == ("Month end", "# Ask 😀", "Finance SLAs")
    assert (set(dag.tags), dag.is_paused_upon_creation) == ({"finance", "tier 1", "sla-monitor"}, False)
    assert (task.plan.timezone, task.owner, task.queue, task.executor) == (3600, "finance", "alerts", executor)
    assert dict(dag.params) == {"account": "1234567890" * 3, "centre": "0123", "limit": ".inf", "count": 3}


def test_airflow_collects_one_dag_for_each_file_even_if_the_result_is_not_kept(tmp_path):
    """A DAG that is refused half built must not stay registered beside its placeholder."""
    (tmp_path / "a.yaml").write_text(GOOD)
    (tmp_path / "b.yaml").write_text(GOOD + "default_args: {on_sla_miss_callback: absent.page}")
    (tmp_path / "c.yaml").write_text(GOOD + "default_args: {executor: Absent}")
    loader = tmp_path / "loader.py"
    loader.write_text(f"# Airflow DAGs.\nfrom sla_triggers import load_monitors\nload_monitors({str(tmp_path)!r})")
    dag_bag = import_module("airflow.dag_processing.dagbag" if VERSION >= (3, 2) else "airflow.models.dagbag").DagBag
    bag = dag_bag(str(tmp_path), collect_dags=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dags = bag.process_file(str(loader))
    assert bag.import_errors == {}
    loaded = sorted((dag.dag_id, error_of(dag) is None) for dag in dags)
    assert loaded == [("sla_a", True), ("sla_b", False), ("sla_c", False)]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkdir, "is not a file"),
        (os.mkfifo, "is not a file"),
        (lambda path: path.symlink_to("gone.txt"), "cannot be read: No such file"),
        (lambda path: path.symlink_to(path), "cannot be read: Too many levels"),
    ],
)
def test_what_cannot_be_read_costs_only_its_own_monitor(tmp_path, make, cause):
    (tmp_path / "a.yaml").write_text(GOOD)
    make(tmp_path / "b.yaml")
    good, bad = load(tmp_path).values()
    assert error_of(good) is None
    assert cause in error_of(bad)
    assert store(bad)


@pytest.mark.parametrize("content", [GOOD, "sla: 3"])
@pytest.mark.parametrize("stem", ["x" * 249, "é" * 124, "a..b", " ", os.fsdecode(b"caf\xe9")], ids=range(5))
def test_any_name_of_a_file_gives_a_usable_dag_id(tmp_path, stem, content):
    for ending in "12":
        (tmp_path / f"{stem}{ending}.yaml").write_text(content)
    dags = load(tmp_path)
    assert [error_of(dag) is None for dag in dags.values()] == [content == GOOD] * 2
    for dag_id, dag in dags.items():
        assert dag.dag_id == dag_id
        assert len(dag_id.encode()) <= 200
        assert ".." not in dag_id
        store(dag)


def test_two_files_with_one_dag_id_cost_only_that_monitor(tmp_path):
    for name in ("a.yaml", "b c.yaml", "b_c.yml"):
        (tmp_path / name).write_text(GOOD)
    good, shared = load(tmp_path).values()
    assert error_of(good) is None
    assert store(shared)
    assert "b c.yaml and " in error_of(shared)
    assert "b_c.yml would both be sla_b_c" in error_of(shared)


def test_a_callback_whose_module_exits_costs_only_its_own_monitor(tmp_path, monkeypatch):
    (tmp_path / "exits_at_import.py").write_text("raise SystemExit('no token')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "no token" in error_of(load_two_teams(tmp_path, GOOD + "on_sla_miss_callback: exits_at_import.page"))


#: Prints each monitor's error. Once Airflow is imported, it may take 200 MB and 30 s of CPU time more.
CAPPED_LOADER = """
import json, locale, resource, sys, psutil
# Airflow 3.3 cannot read its own files under an ASCII locale, so that starts only once Airflow is imported.
locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
from sla_triggers import load_monitors
load_monitors(sys.argv[1] + "/a.yaml")
locale.setlocale(locale.LC_CTYPE, "")
process = psutil.Process()
resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + 200_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 30,) * 2)
dags = load_monitors(sys.argv[1])
print(json.dumps({dag_id: dag.get_task("sla_monitor").plan.load_error for dag_id, dag in dags.items()}))
"""


def errors_in_a_subprocess(folder, **env):
    (folder / "a.yaml").write_text(GOOD)
    command = [sys.executable, "-c", CAPPED_LOADER, str(folder)]
    process = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_past_a_limit_a_file_gets_a_short_refusal_in_little_memory_and_time(tmp_path):
    thousand_slas = "sla:\n" + "- {dag: sales, within: 2h}\n" * 1000
    merges = "".join(f"  m{n + 1}: &m{n + 1} {{<<: [{f'*m{n}, ' * 30}]}}\n" for n in range(7))
    chain = "".join(f"  c{n + 1}: &c{n + 1} [*c{n}]\n" for n in range(2000))
    files = {
        "anchors": (GOOD + nested_anchors(), "over 100,000 values"),
        "merges": (GOOD + "params:\n  m0: &m0 {a: 1}\n" + merges, "over 100,000 values"),
        "repeated_text": (GOOD + f"tags: [&t {'x' * 10_000}, {'*t, ' * 50_000}]", "over 2,000,000 characters"),
        "brackets": (GOOD + "params: " + "[" * 5000 + "]" * 5000, "over 20 levels deep"),
        "dashes": ("- " * 5000 + "x", "over 20 levels deep"),
        "chain": (GOOD + "params:\n  c0: &c0 []\n" + chain, "over 20 levels deep"),
        "large": (GOOD + "#" * 2_000_000, "over 2,000,000 bytes"),
        "long_name": (f"sla: [{{name: {'x' * 300_000}, dag: sales, within: 2h}}]", "Give text of 1 to 250"),
        "long_key": (GOOD + f"? {'x' * 300_000}\n: 1", "does not take"),
        "long_day": (f"sla: [{{dag: sales, within: 2h, days_off: mon-{'mon' * 50}1}}]", "not the name of a day"),
        "spaces": (f"sla: [{{dag: sales, within: 2h, days_off: mon{' ' * 300_000}x}}]", "not the name of a day"),
        "many_params": (GOOD + f"params: {dict.fromkeys(map(str, range(1001)), 1)}", "at most 1,000"),
        "long_callback": (thousand_slas + f"on_sla_miss_callback: {{target: a.b, text: {'x' * 300_000}}}", "Shorten"),
        "many_callbacks": (thousand_slas + f"on_sla_miss_callback: [{'os.system, ' * 300}]", "at most 20"),
    }
    for name, (content, _) in files.items():
        (tmp_path / f"{name}.yaml").write_text(content)
    errors = errors_in_a_subprocess(tmp_path)
    assert errors["sla_a"] is None
    for name, (_, cause) in files.items():
        assert cause in errors[f"sla_{name}"]
        assert len(errors[f"sla_{name}"]) <= LONGEST_REFUSAL


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_an_ascii_locale_changes_nothing(tmp_path):
    content = "labels: {team: trésorerie}\nsla: [{dag: café, deadline: {time: 9am, holidays: FR}}]"
    (tmp_path / "trésorerie.yaml").write_bytes(content.encode())
    (tmp_path / "société.yaml").write_bytes(content.replace("9am", "tôt").encode())
    errors = errors_in_a_subprocess(tmp_path, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert errors == {dag_id: error_of(dag) for dag_id, dag in load(tmp_path).items()}
    assert (errors["sla_trésorerie"], errors["sla_société"][:13]) == (None, "société.yaml:")


EXAMPLE = (ROOT / "example_dags/slas/data.yaml").read_text()
KEYWORDS = sorted({*inspect.signature(monitor_dag).parameters, *inspect.signature(DAG).parameters})
INNER_KEYS = ["owner", "queue", "executor", "executor_config", "start_date", "end_date", "params", "pool", "target"]
INNER_KEYS += ["task_id", "retries", "on_failure_callback", "__type", "__var", "__class", "", "\0", 1, None]
SCALARS = st.one_of(
    st.sampled_from([None, True, 0, -1, 2**31, 2**70, float("nan"), b"\0", "maybe", "\0", "\ud800", "x" * 3000]),
    st.sampled_from(["finance", "2h", "09:00", "os.getcwd", "https://example.com", "dag", "{{", "2026-01-01"]),
    st.dates(),
    st.datetimes(),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(INNER_KEYS), inner, max_size=3),
    max_leaves=5,
)
FRAGMENTS = [
    b"",
    b"&a ",
    b"*a",
    b"<<: ",
    b"!!set ",
    b"!!binary ",
    b"[",
    b"}",
    b'"',
    b": ",
    b"\n",
    b"\t",
    b"\0",
    b"\xff",
]


def places_in(value):
    """Return each container in some plain data, with each of its keys or positions."""
    if not isinstance(value, (dict, list)):
        return []
    keys = value if isinstance(value, dict) else range(len(value))
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


@st.composite
def mutated_files(draw):
    content = yaml.safe_load(EXAMPLE)
    mutation = draw(st.sampled_from(["keyword", "keyword", "mapping", "value", "bytes"]))
    if mutation == "keyword":
        content[draw(st.sampled_from(KEYWORDS))] = draw(VALUES)
    elif mutation == "mapping":
        content[draw(st.sampled_from(["default_args", "params"]))] = {draw(st.sampled_from(INNER_KEYS)): draw(VALUES)}
    elif mutation == "value":
        places = places_in(content)
        container, key = places[draw(st.integers(0, len(places) - 1))]
        container[key] = draw(VALUES)
    saved = yaml.safe_dump(content, sort_keys=False).encode()
    if mutation == "bytes":
        start = draw(st.integers(0, len(saved)))
        return saved[:start] + draw(st.sampled_from(FRAGMENTS)) + saved[start + draw(st.integers(0, 10)) :]
    return saved


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(content=mutated_files())
def test_no_mutation_of_a_file_harms_the_other_monitor(tmp_path_factory, content):
    load_two_teams(tmp_path_factory.mktemp("teams"), content)
