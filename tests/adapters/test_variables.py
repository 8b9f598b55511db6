"""Damaged Variables, and what Airflow's own classes make of a supervisor that reports a failure."""

import json
from importlib import import_module
from types import SimpleNamespace

import pytest

from sla_triggers.adapters.classes import Variable
from sla_triggers.adapters.states import state_reader
from sla_triggers.adapters.variables import backlog_key, read_backlog, update_backlog, update_ended_runs
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.judge.deadline import Check, Deadline
from sla_triggers.loop.requests import UpdateBacklog
from sla_triggers.record.backlog import Backlog, BacklogChange, LeftIncident, PastMiss, RestartedBacklog
from sla_triggers.record.callback_arguments import SECRETS_SUFFIX
from sla_triggers.record.codec import FORMAT, FormatError, pack
from sla_triggers.record.stored_variables import dump_backlog
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Plan, Recipient, Rule
from tests.judge.helpers import T0, a_run
from tests.record.test_released import values_in
from tests.simulation.platform import Storage

WATCHER = WatcherKey("sales", "r1", "sla")
KEY = backlog_key("sales")
BACKLOG = Backlog(misses=(PastMiss(WATCHER, "late", None, None),))
ADD = UpdateBacklog("sales", BacklogChange(BACKLOG).apply)
WHOLE = dump_backlog(BACKLOG)
DAMAGED = [
    *(WHOLE[:length] for length in (1, 14, 40, len(WHOLE) - 1)),
    WHOLE[:40] + WHOLE[44:],
    *("null", "[]", "{}", "fixed by hand", '{"format": 2}', '{"format": 2, "incidents": [1]}', '{"format": "3"}'),
    json.dumps({"format": FORMAT, "packed": pack({"misses": 1})}),
]


@pytest.mark.parametrize("text", DAMAGED)
def test_a_damaged_backlog_reads_as_empty_and_takes_later_updates(text):
    storage = Storage()
    storage.variables[KEY] = text
    assert (read_backlog(storage, "sales"), storage.variables) == (Backlog(), {KEY: text})
    assert isinstance(update_backlog(storage, ADD), RestartedBacklog)
    assert update_backlog(storage, ADD) == read_backlog(storage, "sales") == BACKLOG


def test_with_teams_only_a_triggerer_creates_a_backlog_and_an_empty_one_stays(monkeypatch):
    monkeypatch.setattr("sla_triggers.adapters.variables.variables_keep_their_team", lambda: True)
    storage, read = Storage(), UpdateBacklog("sales", BacklogChange().apply)
    assert (update_backlog(storage, read, on_worker=True), storage.variables) == (Backlog(), {})
    with pytest.raises(RuntimeError, match="only a triggerer may create it"):
        update_backlog(storage, ADD, on_worker=True)
    assert storage.variables == {}
    update_backlog(storage, read)
    assert update_backlog(storage, ADD, on_worker=True) == BACKLOG
    assert update_backlog(storage, UpdateBacklog("sales", lambda _: Backlog()), on_worker=True) == Backlog()
    assert storage.variables.keys() == {KEY, KEY + SECRETS_SUFFIX}


def test_a_damaged_backlog_is_removed_by_an_update_that_adds_nothing():
    storage = Storage()
    storage.variables[KEY] = WHOLE[:40]
    assert not update_backlog(storage, UpdateBacklog("sales", BacklogChange().apply))
    assert storage.variables == {}


def test_the_arguments_of_callbacks_are_only_in_a_variable_that_airflow_masks():
    rule = Rule("late", recipients={Event.RECOVERY: (Recipient("pager", "a.pager", {"key": "t0ken"}),)})
    incident = LeftIncident(
        Plan((rule,)), 0, a_run(), Deadline.of_run(a_run(), "late").replace(checks={"": Check(missed_at=T0)}), "1"
    )
    storage, backlog = Storage(), Backlog(incidents=(incident,))
    update_backlog(storage, UpdateBacklog("sales", BacklogChange(backlog).apply))
    assert [key for key, text in storage.variables.items() if "t0ken" in values_in(text)] == [KEY + SECRETS_SUFFIX]
    assert update_backlog(storage, ADD).incidents == (incident,)

    storage.variables = {KEY: dump_backlog(backlog)}  # Format 3 kept them in the backlog.
    assert update_backlog(storage, UpdateBacklog("sales", lambda stored: stored)) == backlog
    assert "t0ken" not in values_in(storage.variables[KEY])


def test_the_backlog_of_a_newer_release_is_not_overwritten():
    storage, newer = Storage(), json.dumps({"format": FORMAT + 1})
    storage.variables[KEY] = newer
    with pytest.raises(FormatError, match="Upgrade"):
        update_backlog(storage, ADD)
    assert storage.variables == {KEY: newer}


@pytest.mark.parametrize("text", ['["r0", "r', '{"r0": 1}', "7"])
def test_a_damaged_list_of_ended_runs_begins_again(text):
    storage = Storage()
    update_ended_runs(storage, WATCHER, lambda _: ["r0"])
    storage.variables = dict.fromkeys(storage.variables, text)
    assert update_ended_runs(storage, WATCHER, lambda run_ids: sorted({*run_ids, "r1"})) == ["r1"]


@pytest.fixture
def supervisor(monkeypatch):
    """Answers each kind of message with the listed replies, in turn. An exception is raised."""
    if not AIRFLOW_3:
        pytest.skip("Airflow 2 has no supervisor")
    comms, exceptions = import_module("airflow.sdk.execution_time.comms"), import_module("airflow.sdk.exceptions")
    replies = {}

    def send(msg):
        reply = replies[type(msg).__name__].pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply

    task_runner = import_module("airflow.sdk.execution_time.task_runner")
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", SimpleNamespace(send=send), raising=False)
    failure = comms.ErrorResponse(error=exceptions.ErrorType.API_SERVER_ERROR)
    return SimpleNamespace(
        replies=replies,
        error=exceptions.AirflowRuntimeError,
        returned_failure=failure,
        raised_failure=exceptions.AirflowRuntimeError(failure),
        not_found=comms.ErrorResponse(error=exceptions.ErrorType.VARIABLE_NOT_FOUND),
        found=comms.VariableResult(key=KEY, value="text"),
    )


@pytest.mark.parametrize("failure", ["returned_failure", "raised_failure"])
def test_a_failed_request_about_a_variable_raises(supervisor, failure):
    supervisor.replies |= {
        name: [getattr(supervisor, failure)] for name in ("GetVariable", "PutVariable", "DeleteVariable")
    }
    for request in (lambda: Variable.get(KEY, None), lambda: Variable.set(KEY, "", ""), lambda: Variable.delete(KEY)):
        with pytest.raises(supervisor.error):
            request()


def test_not_found_is_believed_only_if_the_database_answers_and_it_is_said_again(supervisor):
    supervisor.replies["GetVariable"] = [*[supervisor.not_found] * 4, supervisor.found]
    supervisor.replies["DeleteVariable"] = [supervisor.raised_failure, None, None]
    with pytest.raises(supervisor.error):
        Variable.get(KEY, None)
    assert (Variable.get(KEY, "absent"), Variable.get(KEY, "absent")) == ("absent", "text")


@pytest.mark.parametrize("value", [True, None])
def test_a_failed_save_or_delete_of_an_xcom_raises(supervisor, value):
    supervisor.replies |= {name: [supervisor.raised_failure] for name in ("SetXCom", "DeleteXCom")}
    supervisor.replies["GetXCom"] = [import_module("airflow.sdk.execution_time.comms").XComResult(key="k", value=1)]
    with pytest.raises(supervisor.error):
        state_reader().set_xcom(WATCHER, "sla_missed", value)
