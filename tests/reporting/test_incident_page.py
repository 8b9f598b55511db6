"""An incident's page has the lines of its message, less what the user may not read."""

import html
import re
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from sla_triggers.adapters.metadata.scope import Scope
from sla_triggers.facts import metadata
from sla_triggers.incidents.incident import Audience, Incident
from sla_triggers.judge.alert import AtRisk, SlaAlert
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.details import details_of
from sla_triggers.reporting.page import render
from sla_triggers.reporting.views import Views
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.spec.choices import CauseKind, Event, Reason
from tests.declare.helpers import chain_of_dags
from tests.reporting.test_due_next import BOARD_PACK, stored
from tests.reporting.test_explain import NOW

__all__ = ["stored"]

DAG_IDS = {"ingest", "model", "publish", "payroll", "monitor"}
EARLIER = NOW - timedelta(minutes=20)
LOG_URL = "https://airflow.example.com/dags/ingest/runs/night/tasks/load"
FAILED = Cause(CauseKind.FAILED, "ingest", "night", "load", url=LOG_URL, log_url=LOG_URL, since=EARLIER)
FAILED = replace(FAILED, tries=3, max_tries=3, error="IntegrityError", error_text="stored text")
WAITING = Cause(CauseKind.NO_RUN, "publish")
FAILURE = metadata.TaskFailure(3, 3, EARLIER, "IntegrityError", "key <b>4711</b>")


def miss(dag_id, cause=FAILED, **fields):
    ids = {"alert_id": dag_id, "incident_id": dag_id, "summary": f"{cause}", "url": cause.url or ""}
    alert = SlaAlert("ready", dag_id, None, Event.MISS, Reason.LATE, NOW, NOW, (), (), **ids)
    return replace(alert, cause=cause, chain=(cause, WAITING), **fields)


def user(dag_ids=None, *, hidden_assets=(), logs=True, failure=FAILURE, pause=None):
    def ask(query):
        match query:
            case metadata.GetRights():
                return "limited" if scope.is_limited else metadata.FULL_RIGHTS
            case metadata.FindHiddenAssets(names):
                return [name for name in names if name in hidden_assets]
        return {metadata.GetTaskFailure: failure, metadata.GetPause: pause}[type(query)]

    scope = Scope(dag_ids, {1} if hidden_assets else None, may_read_logs=lambda _: logs)
    return Visibility(dag_ids, DAG_IDS, lambda: SimpleNamespace(ask=ask, scope=scope))


@pytest.fixture
def page(stored):
    record = stored(BOARD_PACK, chain_of_dags()).record

    def show(visibility, *alerts):
        incident = record.incidents["open"] = Incident("open", Audience("", ""), alerts[0])
        for alert in alerts:
            incident.add_miss(alert, None) if alert.event == Event.MISS else incident.add_warning(alert)
        values = Views({"incident": "open"}, visibility, None, NOW).values_for("now")
        text = render("now", api_url="", nonce="", editable_dag_ids=set(), may_edit_all=False, **values)
        return re.search("<main>(.*)</main>", text, re.DOTALL)[1]

    return show


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


@pytest.mark.parametrize("event", [Event.MISS, Event.WARNING])
def test_the_page_has_each_line_of_the_message_as_text(page, event):
    labels = {"owner": "<i>finance</i>", "runbook": "https://wiki.example.com/a?b=1&c=2"}
    at_risk = (AtRisk("close", NOW + timedelta(hours=2), asset="close_report", owner="books"),)
    alert = miss("publish", labels=labels, at_risk=at_risk, at_risk_count=3, notes=("A note.",), event=event)
    other = miss("model", event=event)
    shown = page(user(), alert, other)
    details = details_of(replace(alert, related=(other,), cause=replace(FAILED, error_text=FAILURE.error_text)))
    assert len(details.lines) == 6
    for text in (details.title_and_owner, details.opening, *(f"{line.label} {line.text}" for line in details.lines)):
        assert text.strip() in words(shown)
    assert re.findall('href="(http[^"]*)"', html.unescape(shown)) == [LOG_URL, labels["runbook"], LOG_URL]
    assert not re.search("<[bi]>|stored text|is not open", shown)


def test_a_link_of_a_record_is_followed_only_if_it_is_a_web_address(page):
    assert "javascript" not in page(user(), miss("publish", replace(FAILED, log_url="javascript:alert(1)")))


@pytest.mark.parametrize(
    ("visibility", "ending"),
    [
        (user(), "on try 3 of 3, with IntegrityError: key <b>4711</b>."),
        (user(logs=False), "on try 3 of 3."),
        (user(failure=FAILURE._replace(error=None, error_text=None)), "on try 3 of 3, with IntegrityError."),
        (user(failure=FAILURE._replace(try_number=4, error="OSError")), "on try 3 of 3, with IntegrityError."),
        (user(failure=None), "on try 3 of 3, with IntegrityError."),
        (Visibility(None, DAG_IDS, lambda: None), "on try 3 of 3."),
    ],
)
def test_the_errors_text_comes_only_from_the_log_of_the_same_try(page, visibility, ending):
    shown = words(page(visibility, miss("publish")))
    assert f"{ending} That holds up publish." in shown
    assert "stored text" not in shown


@pytest.mark.parametrize(("by", "sentence"), [("ann", "ann paused it at"), (None, "That was done at")])
def test_who_paused_a_dag_is_read_with_the_users_own_rights(page, by, sentence):
    paused = Cause(CauseKind.PAUSED, "ingest", since=EARLIER, paused_by="ann")
    shown = words(page(user(pause=metadata.Pause(EARLIER, by)), miss("publish", paused)))
    assert sentence in shown
    assert ("ann " in shown) == bool(by)


@pytest.mark.parametrize(
    "cause",
    [
        FAILED,
        replace(FAILED, kind=CauseKind.SLOW, took=timedelta(hours=6), usually_takes=timedelta(hours=1)),
        Cause(CauseKind.PAUSED, "ingest", since=EARLIER, paused_by="ann", url=LOG_URL),
        Cause(CauseKind.NO_PRODUCER, asset="wages"),
    ],
)
def test_a_user_learns_nothing_of_what_they_may_not_read(page, cause):
    later = NOW + timedelta(hours=1)
    at_risk = AtRisk("a", later, "payroll"), AtRisk("b", later, asset="wages"), AtRisk("c", later, "model")
    fields = {"at_risk": at_risk, "at_risk_count": 77, "notes": ("Held by a silence of wages.",)}
    alerts = miss("payroll", cause, **fields), miss("publish", cause, **fields), miss("model", cause, **fields)
    visibility = user({"publish", "model"}, hidden_assets={"wages"})
    shown = page(visibility, *alerts)
    assert "Late: publish" in shown
    assert re.search(r"Also late model\. Also at risk model, due at [^;]*\. ", words(shown))
    assert not re.search(r"ingest|payroll|wages|load|night|Integrity|4711|\bann\b|more|6h|0s late", shown)
    assert "is not open now" in page(visibility, alerts[0])
