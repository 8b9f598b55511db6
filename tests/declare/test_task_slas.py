import functools
from datetime import timedelta

import pytest

from sla_triggers import add_sla_watcher
from sla_triggers.adapters.classes import BaseNotifier
from sla_triggers.adapters.dags import declared_sla
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.testing import simulate
from tests.declare.helpers import Step, TaskGroup, new_dag, serialised, steps, task

HOUR = timedelta(hours=1)


def tasks_by_sla_name(dag, **keywords):
    return {rule.name: set(rule.tasks) for rule in add_sla_watcher(dag, **keywords).plan.rules}


def test_sla_is_found_wherever_it_was_given():
    with new_dag(default_args={"sla": HOUR}) as dag:
        Step(task_id="from_dag")
        Step(task_id="own", sla=2 * HOUR)
        Step(task_id="opted_out", sla=None)
        task(task_id="decorated", sla=2 * HOUR)(lambda: None)()
        with TaskGroup("group", default_args={"sla": 3 * HOUR}):
            Step(task_id="from_group")
    assert tasks_by_sla_name(dag) == {
        "tasks within 1h of scheduled start": {"from_dag"},
        "tasks within 2h of scheduled start": {"own", "decorated"},
        "tasks within 3h of scheduled start": {"group.from_group"},
    }
    assert not any(getattr(operator, "sla", None) for operator in dag.tasks)  # Airflow 2's checker is left idle.
    assert serialised(dag)


@pytest.mark.skipif(not AIRFLOW_3, reason="Airflow 2 itself refuses sla= on a mapped task")
def test_sla_is_found_on_mapped_tasks():
    with new_dag(default_args={"sla": HOUR}) as dag:
        Step.partial(task_id="inherited").expand(item=[1])
        Step.partial(task_id="opted_out", sla=None).expand(item=[1])
        Step.partial(task_id="own", sla=2 * HOUR).expand(item=[1])
        task(task_id="decorated", sla=2 * HOUR)(lambda number: None).expand(number=[1])
    assert list(tasks_by_sla_name(dag).values()) == [{"inherited"}, {"own", "decorated"}]


def test_two_hundred_tasks_get_one_watcher_once():  # 15596
    with new_dag(default_args={"sla": HOUR}) as dag:
        for index in range(200):
            Step(task_id=f"t{index}")
    assert add_sla_watcher(dag) is add_sla_watcher(dag)
    assert (len(dag.tasks), len(dag.get_task("sla_watcher").slas)) == (201, 1)


def test_a_dag_with_no_sla_is_left_alone():
    with new_dag() as dag:
        Step(task_id="load")
    assert (add_sla_watcher(dag), dag.task_ids) == (None, ["load"])


@pytest.mark.parametrize(
    "keywords", [{"on_sla_miss_callback": "page"}, {"poke_interval": "often"}, {"task_id": "load"}]
)
def test_a_refusal_leaves_the_dag_as_it_was(keywords):
    with new_dag() as dag:
        load = Step(task_id="load", sla=HOUR)
    with pytest.raises(ValueError, match=f"{next(iter(keywords))}="):
        add_sla_watcher(dag, **keywords)
    assert (dag.task_ids, declared_sla(load)) == (["load"], HOUR)


def test_a_factory_that_was_not_called_is_refused():
    with pytest.raises(ValueError, match="for a @dag function, call it"):
        add_sla_watcher(new_dag)


def test_old_callbacks_of_every_shape_get_what_they_expect():
    calls = []

    def five_argument_callback(team, dag, task_list, blocking_task_list, slas, blocking_tis):
        calls.append((team, task_list, blocking_task_list, slas[0].task_id, blocking_tis[0].state))

    class OldNotifier(BaseNotifier):
        template_fields = ("text",)
        text = "{{ task_list }} for {{ sla.dag_id }}"

        def notify(self, context):
            calls.append(self.text)

    old = [
        functools.partial(five_argument_callback, "data"),
        lambda *arguments: calls.append(len(arguments)),
        OldNotifier(),
    ]
    with new_dag(sla_miss_callback=old) as dag:
        Step(task_id="load", sla=HOUR)
    simulate(add_sla_watcher(dag), {}, deliver=True)
    line = "load on 2026-01-05T00:00:00+00:00"
    assert calls == [("data", line, line, "load", None), 5, f"{line} for sales"]


def test_the_late_tasks_email_gets_the_miss_beside_the_old_callback_unless_callbacks_are_given(monkeypatch):
    def build():
        with new_dag(sla_miss_callback=lambda *arguments: called.append(len(arguments))) as dag:
            Step(task_id="load", sla=HOUR, email="b@example.com; a@example.com")
            Step(task_id="quick", sla=HOUR, email=["c@example.com"])
        return dag

    called, mails = [], []
    monkeypatch.setattr("sla_triggers.declare.task_slas.send_mail", lambda *mail: mails.append(mail[:2]))
    for keywords in ({}, {"on_sla_miss_callback": []}):
        simulate(add_sla_watcher(build(), **keywords), {"load": (0, None), "quick": (0, 1)}, deliver=True)
    assert (called, mails) == ([5], [(["a@example.com", "b@example.com"], "[airflow] SLA miss on DAG=sales")])


def test_old_callbacks_run_beside_new_ones_and_find_the_culprit_first_with_its_sla():
    heard = []

    def five_argument_callback(dag, task_list, blocking_task_list, slas, blocking_tis):
        heard.append((slas[0].task_id, blocking_tis[0].task.sla))

    old = [
        five_argument_callback,
        lambda context: heard.append(context["task_list"].count("\n")),
        lambda a, b, c, d: None,
    ]
    with new_dag(default_args={"sla": timedelta(hours=1), "sla_miss_callback": old}) as dag:
        zulu, alpha = steps("zulu", "alpha")
        zulu >> alpha
    with pytest.warns(UserWarning, match="nobody will hear from"):
        added = add_sla_watcher(dag, on_sla_miss_callback=[five_argument_callback, lambda context: heard.append("new")])
    simulate(added, {"zulu": (0, None)}, deliver=True)
    assert (sorted(heard, key=str), len(added.migration_problems)) == ([("zulu", timedelta(hours=1)), 1, "new"], 1)
