"""``notify`` as people write it, in every place that takes it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from sla_triggers import Sla, TriggererCallback, add_sla_watcher, companion_dag, load_monitors, monitor_dag
from sla_triggers.incidents.recipients import recipients_of
from sla_triggers.record.stored_plan import pack_plan, unpack_plan
from sla_triggers.spec.choices import Event, Place, Reason
from sla_triggers.spec.notify import Notify
from tests.declare.helpers import chain, new_dag, serialised, steps, watcher
from tests.notify.helpers import WARNING

TEAM = "#{{ sla.labels.team | replace(',', ';') }}"


def page(context):
    pass


def told(task, event=Event.MISS):
    return [[recipient.label for recipient in rule.callbacks(event)] for rule in task.plan.rules]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (" slack_default ", [("slack_default", None)]),
        ("slack, pager", [("slack", None), ("pager", None)]),
        (("slack", "slack"), [("slack", None)]),
        ({"b", "a"}, [("a", None), ("b", None)]),
        (2024, [("2024", None)]),
        ([], []),
        ({"Conn ID": "slack", "To": " #data "}, [("slack", "#data")]),
        ({"conn-id": "mail", "to": "a@x.org; b@x.org,"}, [("mail", "a@x.org"), ("mail", "b@x.org")]),
        ({"conn_id": "mail", "to": ['"Data, EMEA" <a@x.org>']}, [("mail", '"Data, EMEA" <a@x.org>')]),
        (["pager", {"conn_id": "slack", "to": [TEAM, "#all"]}], [("pager", None), ("slack", TEAM), ("slack", "#all")]),
    ],
)
def test_spellings(given, wanted):
    assert Sla("1h", notify=given).notify == tuple(Notify(*entry) for entry in wanted)


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        (None, r"or \[\]"),
        (True, "slack_default"),
        (" ", "slack_default"),
        ("#alerts", "goes in `to`"),
        ("data@example.com", "goes in `to`"),
        ("slack_{{ ds }}", "keep the template for `to`"),
        (page, "on_sla_miss_callback"),
        (TriggererCallback("my.page"), "on_sla_miss_callback"),
        ({"to": "#alerts"}, "no conn_id"),
        ({"connection": "slack"}, "Try 'conn_id'"),
        ({"conn_id": "slack", "channel": "#alerts"}, "Try 'to'"),
        ({"conn_id": "slack", "to": None}, "in quotes"),
        ({"conn_id": "slack", "to": []}, "drop `to`"),
        ({"conn_id": "slack", "to": "{{ sla."}, "Correct the template"),
    ],
)
def test_refusals(given, fix):
    with pytest.raises(ValueError, match=f"^notify.*{fix}"):
        Sla("1h", notify=given)


@pytest.mark.parametrize("given", ["https://example.com/T0KEN", {"conn_id": "a", "to": "https://example.com/T0KEN"}])
def test_a_url_is_refused_and_not_repeated(given):
    with pytest.raises(ValueError, match="Put the URL in a Connection") as refused:
        Sla("1h", notify=given)
    assert "T0KEN" not in str(refused.value)


def test_it_adds_to_the_callbacks_and_an_slas_own_replaces_the_default():
    task = chain(sla=["1h", Sla("2h", notify="pager"), Sla("3h", notify=[])], notify="chat", on_sla_miss_callback=page)
    assert told(task) == [["page", "Connection chat"], ["page", "Connection pager"], ["page"]]
    assert told(task, Event.WARNING) == told(task, Event.RECOVERY) == [["Connection chat"], ["Connection pager"], []]
    assert serialised(task.dag)


def test_an_unverified_warning_reaches_the_miss_callback_and_notify_once():
    (rule,) = chain(sla="1h", notify="chat", on_sla_miss_callback=page).plan.rules
    unverified = replace(WARNING, reason=Reason.UNVERIFIED)
    for alert in (unverified, replace(unverified, event=Event.RECOVERY)):
        assert [recipient.label for recipient in recipients_of(rule, alert)] == ["page", "Connection chat"]


def test_what_a_trigger_in_flight_holds():
    plan = unpack_plan(pack_plan(chain(sla="1h", notify={"conn_id": "chat", "to": "#data"}).plan))
    (recipient,) = plan.rules[0].callbacks(Event.MISS)
    assert (recipient.label, recipient.place) == ("Connection chat for #data", Place.TRIGGERER)
    assert (recipient.path, recipient.kwargs) == ("sla_triggers.notify:chat", {"to": "#data"})


def test_long_templates_that_begin_alike_have_different_labels():
    (labels,) = told(chain(sla="1h", notify={"conn_id": "chat", "to": [TEAM * 5 + end for end in "ab"]}))
    assert len(set(labels)) == 2
    assert max(map(len, labels)) < 120


@pytest.mark.parametrize(("default", "wanted"), [("chat", ["Connection chat"]), (None, []), (True, [])])
def test_default_args(default, wanted):
    default_args = {"notify": default}
    with new_dag(schedule="@daily", default_args=default_args) as dag:
        steps("load")
        task = watcher(sla="1h")
    monitor = monitor_dag("monitor", sla=Sla("1h", dag="sales"), default_args=default_args)
    assert told(task) == told(companion_dag(dag, sla="1h").tasks[0]) == told(monitor.tasks[0]) == [wanted]
    add_sla_watcher(dag, sla="1h")
    assert told(add_sla_watcher(dag, sla="2h")) == [wanted] * 2


def test_the_helpers_pass_on_notify_and_alert_after():
    with new_dag(schedule="@daily") as dag:
        steps("load")[0].sla = timedelta(hours=1)
    keywords = {"notify": "chat", "alert_after": 3}
    monitor = monitor_dag("monitor", sla={"within": "1h", "dag": "sales", "alert_after": "3"}, notify="chat")
    for task in (companion_dag(dag, sla="1h", **keywords).tasks[0], add_sla_watcher(dag, **keywords), monitor.tasks[0]):
        assert (told(task), task.plan.rules[0].alert_after) == ([["Connection chat"]], 3)


def test_files(tmp_path):
    slas = "sla:\n- {dag: a, within: 1h}\n- {dag: b, within: 1h, notify: {conn_id: mail, to: a@x.org}}"
    many = ",".join(f"a{number}@x.org" for number in range(21))
    (tmp_path / "plain.yaml").write_text(slas)
    (tmp_path / "own.yaml").write_text(f"Notify: chat\n{slas}")
    (tmp_path / "broken.yaml").write_text(f"notify:\n  conn_id: chat\n  to: #data\n{slas}")
    (tmp_path / "many.yaml").write_text(f"notify: {{conn_id: mail, to: '{many}'}}\n{slas}")
    with pytest.warns(UserWarning, match="does not load"):
        tasks = {dag_id: dag.tasks[0] for dag_id, dag in load_monitors(tmp_path, notify="platform").items()}
    assert told(tasks["sla_plain"]) == [["Connection platform"], ["Connection mail for a@x.org"]]
    assert told(tasks["sla_own"]) == [["Connection chat"], ["Connection mail for a@x.org"]]
    assert told(tasks["sla_broken"], Event.WARNING) == [["Connection platform"]]
    assert "in quotes" in tasks["sla_broken"].plan.load_error
    assert "at most 20" in tasks["sla_many"].plan.load_error
