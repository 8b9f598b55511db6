"""SLAs given as plain data, and the less common ways of declaring them."""

from datetime import date, datetime, timedelta, timezone

import pytest
import yaml

from sla_triggers import Sla, TimeOfDay, TriggererCallback, add_sla_watcher
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, Step, TaskGroup, new_dag, steps, watcher
from tests.judge.helpers import names

THIS_MODULE = "tests.spec.test_plain_data"


def page(context):
    """A plain callback."""


async def ping(context, target=None, text=""):
    """A callback for the triggerer."""


def plan_of(**keywords):
    with new_dag():
        steps("load_a", "load_b", "report")
        with TaskGroup("load_group"):
            steps("inner")
        return watcher(**keywords).plan


def test_yaml_gives_the_same_plan_as_python():
    text = f"""
    sla:
      - {{within: 2h, watch: "load_*", If-Skipped: miss}}
      - deadline: {{time: "17:30", timezone: Europe/London, business_days: [mon, fri], holidays: [2026-12-25]}}
    on_sla_miss_callback: [" {THIS_MODULE}.page", {THIS_MODULE}.ping, {{target: {THIS_MODULE}.ping, text: hello}}]
    """
    deadline = TimeOfDay("17:30", timezone="Europe/London", business_days="mon,fri", holidays=[date(2026, 12, 25)])
    python_keywords = {
        "sla": [Sla("2h", watch="load_*", if_skipped="miss"), Sla(deadline=deadline)],
        "on_sla_miss_callback": [page, TriggererCallback(ping), TriggererCallback(target=ping, text="hello")],
    }
    plan = plan_of(**yaml.safe_load(text))
    assert plan == plan_of(**python_keywords)
    assert plan.rules[0].tasks == ("load_a", "load_b", "load_group.inner")


def test_target_beside_a_positional_target_is_still_the_callbacks_own_argument():
    assert TriggererCallback(ping, target="ops").kwargs == {"target": "ops"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("deadline: 17:30", 'quote that: "17:30"'),
        ("deadline: {time: 17:30:15}", 'quote it: "17:30:15"'),
        ("deadline: {timezone: UTC}", "Add the key 'time'"),
        ("sla: [{witin: 2h}]", "The nearest is 'within'"),
        ("{sla: 2h, watch: 'lod_*'}", "matches no task or group"),
        ("{sla: 2h, watch: 'sl*'}", "matches no task or group"),
        (f"{{sla: 2h, on_sla_miss_callback: {THIS_MODULE}.absent}}", "cannot be imported"),
        (f"{{sla: 2h, on_sla_miss_callback: {THIS_MODULE}.THIS_MODULE}}", "cannot be called"),
    ],
)
def test_a_mistake_in_yaml_is_refused_with_its_fix(text, message):
    with pytest.raises(ValueError, match=message):
        plan_of(**yaml.safe_load(text))


def test_add_sla_watcher_takes_a_deadline_and_a_second_call_adds_what_is_new():
    with new_dag() as dag:
        Step(task_id="load")
    first = add_sla_watcher(dag, deadline="09:00", on_sla_miss_callback=page)
    assert add_sla_watcher(dag, sla=["2h", {"deadline": "09:00"}], on_sla_miss_callback=print) is first
    assert add_sla_watcher(dag, sla="2h") is add_sla_watcher(dag) is first
    assert [(rule.name, rule.recipients["miss"][0].label) for rule in first.plan.rules] == [
        ("run by 09:00", "page"),
        ("run within 2h", "print"),
    ]
    with pytest.raises(ValueError, match="is used by another SLA"):
        add_sla_watcher(dag, sla=Sla("3h", name="run within 2h"))


def test_the_plan_is_of_the_final_dag():
    with new_dag():
        work, tidy = steps("work", "tidy")
        work >> tidy
        task = watcher(sla="1h")
    assert task.plan.rules[0].decisive == {"tidy"}
    tidy.as_teardown()
    assert task.plan.rules[0].decisive == {"work"}


def test_a_time_of_day_in_an_asset_triggered_dag_points_to_the_monitor():
    with new_dag(schedule=[Asset("s3://bucket/orders")]):
        steps("load")
        task = watcher(deadline="09:00")
    with pytest.warns(UserWarning, match="silent if they never are.*monitor_dag"):
        task.prepare_template()


def test_simulate_fails_what_is_downstream_of_a_failure_as_airflow_would():
    with new_dag():
        root, mart, export = steps("root", "mart", "export")
        root >> mart >> export
        root >> Step(task_id="tidy", trigger_rule="all_done")
        task = watcher(sla="1h")
    (miss,) = simulate(task, {"root": ("0m", "5m", "failed"), "tidy": ("5m", "6m")})
    assert (miss.reason, names(miss.tasks), names(miss.blocking)) == ("failed", ["export", "mart", "root"], ["root"])


def test_simulate_knows_the_next_run_so_that_a_day_off_is_quiet():
    saturday = datetime(2026, 1, 10, 2, tzinfo=timezone.utc)
    for schedule, alerts in (("0 2 * * *", 0), (timedelta(days=1), 0), ("0 2 * * SAT", 1)):
        with new_dag(schedule=schedule):
            steps("load")
            task = watcher(deadline=TimeOfDay("09:00", business_days="mon-fri"))
        assert len(simulate(task, {"load": (0, 60, "failed")}, run_start=saturday)) == alerts
