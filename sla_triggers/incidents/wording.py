"""What is added to a summary on its way out, and the limit on its length."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

from sla_triggers.incidents.delivery import Delivery
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.spec.labels import Labels, owner_and_runbook
from sla_triggers.text.durations import format_rounded
from sla_triggers.text.names import short_list, shorten

#: PagerDuty takes 1,024 characters.
LONGEST_SUMMARY = 1_000
#: What is added after a summary leaves at least this much room for the summary itself.
_ROOM_FOR_SUMMARY = 300
_LONGEST_ADDITION = 400
_LONGEST_SILENCE_REASON = 100
_MOST_RELATED_NAMED = 20
#: An alert that arrives later than this after it was raised says so.
_DELAY_WORTH_TELLING = timedelta(minutes=2)


def with_labels(alert: SlaAlert, labels: Labels) -> SlaAlert:
    """Give an alert its labels, and put its owner, its runbook and a reminder's number in its summary."""
    before = f"Reminder {alert.reminder}: " if alert.reminder else ""
    return reworded(replace(alert, labels=dict(labels)), before=before)


def reworded(alert: SlaAlert, *, before: str = "", after: str = "") -> SlaAlert:
    """Add to the summary. The owner and the runbook stay at its end, and its middle is cut if it is too long."""
    tail = owner_and_runbook(alert.labels)
    room = LONGEST_SUMMARY - len(tail)
    after = shorten(after, min(_LONGEST_ADDITION, room - _ROOM_FOR_SUMMARY))
    text = shorten(before + alert.summary.removesuffix(tail), room - len(after))
    return replace(alert, summary=text + after + tail)


def as_sent(delivery: Delivery, now: datetime) -> SlaAlert:
    """Return the alert as its callback gets it. The summary says why it comes late, and what else it is about."""
    alert = delivery.alert
    before = ""
    if delivery.silence:
        before = f"Held until now by a silence ({shorten(delivery.silence.reason, _LONGEST_SILENCE_REASON)}): "
    elif now - alert.noticed_at > _DELAY_WORTH_TELLING:
        before = f"Delivered {format_rounded(now - alert.noticed_at)} late: "
    after = _related_text(alert)
    return reworded(alert, before=before, after=after) if before or after else alert


def _related_text(alert: SlaAlert) -> str:
    """Name as many of the related DAGs, tasks and assets as there is room for."""
    subjects = [subject for subject in dict.fromkeys(map(_subject, alert.related)) if subject != _subject(alert)]
    if not subjects:
        return ""
    count = _MOST_RELATED_NAMED
    while count > 1 and len(short_list(subjects, count)) >= _LONGEST_ADDITION - 20:  # The words around it take some.
        count -= 1
    return f" With it: {short_list(subjects, count)}."


def _subject(alert: SlaAlert) -> str:
    """Return the late asset, task or DAG. A watcher's alerts are all about one DAG, so there the task says more."""
    is_one_task = alert.cause is None and len({task.task_id for task in alert.tasks}) == 1
    return alert.asset or (f"{alert.dag_id}.{alert.tasks[0].task_id}" if is_one_task else alert.dag_id)
