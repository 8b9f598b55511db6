from dataclasses import replace
from datetime import datetime, timedelta, timezone

from sla_triggers.judge.alert import AtRisk, SlaAlert, TaskState
from sla_triggers.judge.cause import Cause
from sla_triggers.spec.choices import CauseKind, Event, Reason

SEVEN = datetime(2026, 1, 5, 7, tzinfo=timezone.utc)
MISS = SlaAlert(
    name="board pack",
    dag_id="sla_finance",
    run_id=None,
    event=Event.MISS,
    reason=Reason.LATE,
    deadline=SEVEN,
    noticed_at=SEVEN,
    tasks=(TaskState("publish", -1, None),),
    blocking=(),
    alert_id="5d0c1f",
    incident_id="9b27e4",
    summary="ledger failed at task reconcile, so asset board_pack is not ready.",
    url="https://airflow.example.com/assets/7",
    incident_url="https://airflow.example.com/incident",
    asset="board_pack",
    cause=Cause(
        CauseKind.FAILED,
        "ledger",
        "r1",
        "reconcile",
        error="IntegrityError",
        tries=3,
        max_tries=3,
        log_url="https://airflow.example.com/log",
    ),
    labels={"owner": "finance"},
    at_risk=(AtRisk("close", SEVEN + timedelta(hours=2), asset="close_report", owner="finance"),),
    at_risk_count=1,
)
WARNING = replace(MISS, event=Event.WARNING, alert_id="warning")
RECOVERY = replace(MISS, event=Event.RECOVERY, alert_id="recovery", cause=None, at_risk=(), at_risk_count=0)


def named(text):
    """Return a miss that has this text wherever a user's text can be."""
    cause = replace(MISS.cause, task_id=text, error_text=text)
    return replace(MISS, name=text, asset=text, summary=text, cause=cause, labels={"owner": text, "runbook": text})
