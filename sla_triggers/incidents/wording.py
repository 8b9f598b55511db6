"""What is added to a summary on its way out, and the limit on its length."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.summary import rounded
from sla_triggers.spec.labels import DEFAULT_OWNER, Labels
from sla_triggers.text.names import short_list

#: PagerDuty takes 1,024.
LONGEST_SUMMARY = 1_000
_LONGEST_ADDITION = 400
#: An alert that arrives later than this after it was raised says so.
_PROMPT = timedelta(minutes=2)


def with_labels(alert: SlaAlert, labels: Labels) -> SlaAlert:
    """The last touch to an alert, wherever it was raised."""
    return reworded(replace(alert, labels=dict(labels)), before=f"Reminder {alert.reminder}: " * bool(alert.reminder))


def reworded(alert: SlaAlert, *, before: str = "", after: str = "") -> SlaAlert:
    """Add to the summary. The owner and the runbook stay at its end, and its middle gives way if it is too long."""
    owner, runbook = alert.labels.get("owner", DEFAULT_OWNER), alert.labels.get("runbook")
    tail = f" Owner: {_cut(owner, 100)}." * (owner not in ("", DEFAULT_OWNER)) + f" Runbook: {runbook}" * bool(runbook)
    after = _cut(after, min(_LONGEST_ADDITION, 700 - len(tail)))
    text = _cut(before + alert.summary.removesuffix(tail), LONGEST_SUMMARY - len(after) - len(tail))
    return replace(alert, summary=text + after + tail)


def as_sent(delivery: Delivery, now: datetime) -> SlaAlert:
    alert, delay = delivery.alert, now - delivery.alert.noticed_at
    before = f"Delivered {rounded(delay)} late: " if delay > _PROMPT else ""
    before = f"Held until now by a silence ({_cut(delivery.silence.reason, 100)}): " if delivery.silence else before
    others = list(dict.fromkeys(_subject(one) for one in alert.related if _subject(one) != _subject(alert)))
    named = next((count for count in range(20, 1, -1) if len(short_list(others, count)) < _LONGEST_ADDITION - 20), 1)
    after = f" With it: {short_list(others, named)}." if others else ""
    return reworded(alert, before=before, after=after) if before or after else alert


def _subject(alert: SlaAlert) -> str:
    """The messages of a watcher are all about one DAG, so there the tasks say more."""
    is_one_task = alert.cause is None and len({task.task_id for task in alert.tasks}) == 1
    return alert.asset or (f"{alert.dag_id}.{alert.tasks[0].task_id}" if is_one_task else alert.dag_id)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
