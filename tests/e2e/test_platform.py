"""Settings and faults of Airflow that the shared stack cannot have: a cache, a mail backend, and broken Variables."""

import hashlib
import json

import pytest

from sla_triggers.record.stored_variables import load_backlog
from tests.harness.deployment import DEPLOYED, Deployment
from tests.harness.servers import Listeners
from tests.harness.versions import VERSION

pytestmark = pytest.mark.stress

MAIL_BACKEND = """
from probes import write_down


def send(to, subject, html_content, conn_id=None, from_email=None, **_):
    write_down(mail=True, subject=subject, to=to, conn_id=conn_id, sender=from_email)
"""


@pytest.fixture(scope="module")
def stack(request):
    deployment = Deployment(
        {
            "secrets.use_cache": True,
            "email.email_backend": "company_mail.send",
            "sla_triggers.retry_for": 0,
            "workers.execution_api_retry_wait_max": 1,
            "workers.execution_api_timeout": 60,
        }
    )
    deployment.listeners = Listeners()
    try:
        deployment.extra_env |= deployment.listeners.env
        (deployment.home / "config" / "company_mail.py").write_text(MAIL_BACKEND)
        # The failure mail of 3.0 cannot render its own default template.
        (deployment.home / "failure.html").write_text("It failed.")
        deployment.settings["email.html_content_template"] = deployment.home / "failure.html"
        deployment.deploy(DEPLOYED / "platform_faults.py")
        deployment.boot()
        yield deployment
    finally:
        deployment.close(keep_files=request.session.testsfailed > 0)
        deployment.listeners.remove()


def backlog_key(dag_id):
    return "sla_triggers.open_incidents." + hashlib.sha256(dag_id.encode()).hexdigest()[:24]


def backlog_of(stack, dag_id):
    variable = stack.api("GET", f"/variables/{backlog_key(dag_id)}")
    return variable and load_backlog(variable["value"])


def test_the_dag_processors_cache_does_not_bring_back_a_delivered_alert(stack):
    def runs_with_undelivered_alerts():
        backlog = backlog_of(stack, "times_out")
        return {undelivered.ref.run_id for undelivered in backlog.undelivered} if backlog else set()

    first = stack.trigger("times_out")
    first.wait("its alert in the backlog", runs_with_undelivered_alerts)
    (stack.home / "times_out.fixed").touch()
    second = stack.trigger("times_out")
    first.wait_heard()
    second.wait("the delivery to be noted", lambda: not runs_with_undelivered_alerts())
    second.wait_heard()
    assert runs_with_undelivered_alerts() == set()


def test_runs_that_update_one_backlog_at_once_all_keep_their_updates(stack):
    runs = [stack.trigger("writers") for _ in range(4)]
    for run in runs:
        run.wait_heard()
    for run in runs:
        run.release("add_misses")
    assert [run.finish() for run in runs] == ["success"] * 4
    kept = {(miss.watcher.run_id, miss.sla) for miss in backlog_of(stack, "writers").misses}
    assert kept == {(run.run_id, str(number)) for run in runs for number in range(10)}


@pytest.mark.skipif((3, 0) <= VERSION < (3, 2), reason="their supervisor exits if the failing API server is slow")
def test_reads_and_writes_of_variables_raise_while_the_database_cannot_serve_them(stack):
    run = stack.trigger("variable_outage")
    assert run.wait_heard()[0]["found"] == ["before", None]
    stack.sql("ALTER TABLE variable RENAME TO variable_away")
    try:
        run.release("use_variables")
        raised = run.wait_heard(2)[1]["raised"]
    finally:
        stack.sql("ALTER TABLE variable_away RENAME TO variable")
    assert raised == ["get", "set", "delete"]


def test_a_damaged_backlog_and_damaged_silences_lose_no_later_alert(stack):
    stack.api("POST", "/variables", {"key": backlog_key("damaged"), "value": '{"format": 3, "packed": "eJy'})
    stack.api("POST", "/variables", {"key": "sla_triggers.silences", "value": '{"format": 3, "silences": [{"i'})
    late = stack.trigger("damaged")
    late.release("work", fail=True)
    late.finish()
    assert [call["event"] for call in late.heard()] == ["miss"]
    assert "The backlog was damaged" in json.dumps(late.record()["warnings"])

    (stack.home / "damaged.fixed").touch()
    assert stack.trigger("damaged").finish("work") == "success"
    assert [call["event"] for call in late.heard()] == ["miss", "miss"]

    added = stack.command("silence", "writers", "--for", "1h", "--reason", "Moving racks")
    assert added.returncode == 0, added.stderr
    assert "Moving racks" in stack.command("silence", "--list").stdout


def test_a_migrated_slas_mail_takes_the_route_and_sender_of_the_failure_mail(stack):
    def mails():
        by_smtp = [
            {"subject": mail["Subject"], "route": ("smtp", mail["To"], mail["From"])} for mail in stack.listeners.mails
        ]
        by_backend = [
            {"subject": call["subject"], "route": ("backend", call["conn_id"], call["sender"])}
            for call in stack.heard(mail=True)
        ]
        return sorted(by_smtp + by_backend, key=lambda mail: mail["subject"])

    run = stack.trigger("mailed")
    run.release("work", fail=True)
    run.wait("both mails", lambda: len(mails()) == 2)
    failure, miss = mails()
    assert (failure["subject"][:13], miss["subject"]) == ("Airflow alert", "[airflow] SLA miss on DAG=mailed")
    assert miss["route"] == failure["route"]
    assert miss["route"][0] == ("smtp" if VERSION == (3, 2) else "backend")


def test_check_tries_the_mails_route_and_sends_nothing(stack):
    def finding(env):
        lines = stack.command("check", env=env).stdout.splitlines()
        return [line[:4].strip() for line in lines if "e-mail" in line.partition("Fix:")[0]]

    sent_before = len(stack.listeners.mails) + len(stack.heard(mail=True))
    smtp = {"AIRFLOW__EMAIL__EMAIL_BACKEND": "airflow.utils.email.send_email_smtp"}
    no_server = {"AIRFLOW__SMTP__SMTP_PORT": str(stack.port), "AIRFLOW__SMTP__SMTP_SSL": "True"}
    no_server |= {"AIRFLOW_CONN_SMTP_DEFAULT": f"smtp://127.0.0.1:{stack.port}"}
    assert (finding({}), finding(smtp), finding(smtp | no_server)) == (["ok"], ["ok"], ["FAIL"])
    assert finding({"AIRFLOW__EMAIL__EMAIL_BACKEND": "company_mail.sned"}) == ["ok" if VERSION == (3, 2) else "FAIL"]
    assert len(stack.listeners.mails) + len(stack.heard(mail=True)) == sent_before
