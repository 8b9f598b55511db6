"""Checks that the e-mail of a migrated ``sla=`` can get out."""

from __future__ import annotations

from collections.abc import Iterator

from sla_triggers.adapters.mail import describe_mail_route, try_mail_route
from sla_triggers.adapters.secrets import redact
from sla_triggers.declare.task_slas import task_email
from sla_triggers.operators import SlaWatchOperator
from sla_triggers.reporting.health import FAIL, OK, CheckResult
from sla_triggers.spec.choices import Event
from sla_triggers.spec.sla import callbacks_of
from sla_triggers.text.masking import describe_error
from sla_triggers.text.names import some_of


def mail_route(watchers: list[SlaWatchOperator]) -> Iterator[CheckResult]:
    dag_ids = {
        watcher.dag_id
        for watcher in watchers
        for sla in watcher.slas
        if task_email in callbacks_of(sla, Event.MISS).values()
    }
    if not dag_ids:
        return
    route = describe_mail_route()
    try:
        try_mail_route()
    except Exception as error:
        cause = describe_error(error, redact)
        text = f"The SLA e-mail of {some_of(sorted(dag_ids))} cannot go through {route}: {cause}"
        yield CheckResult(FAIL, text, "Correct that route, which Airflow's failure mail also takes.")
    else:
        yield CheckResult(OK, f"SLA e-mail goes through {route}. `sla-triggers test-alert` sends a sample.")
