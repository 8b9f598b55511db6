"""Which of an SLA's callbacks get an alert, also after the SLA has been edited."""

from __future__ import annotations

from collections.abc import Collection

from sla_triggers.judge.alert import SlaAlert
from sla_triggers.spec.choices import Event, Reason
from sla_triggers.spec.edits import FormerSla, successor_of
from sla_triggers.spec.plan import Plan, Recipient, Rule


def event_for(rule: Rule, alert: SlaAlert) -> Event:
    """Return the event whose callbacks get this alert. An ``unverified`` alert falls back on other callbacks."""
    event = alert.event
    if alert.reason != Reason.UNVERIFIED:
        return event
    # A monitor's warning, which has no run id, is about a fault that lasts. Whoever heard it must hear of its end.
    if event == Event.RECOVERY and event in rule.unset and alert.run_id is None:
        event = Event.WARNING
    # That an SLA is not being watched must reach somebody.
    return Event.MISS if event == Event.WARNING and event in rule.unset else event


def recipients_of(rule: Rule, alert: SlaAlert) -> tuple[Recipient, ...]:
    return rule.callbacks(event_for(rule, alert))


def find_recipient(rule: Rule, alert: SlaAlert, label: str) -> Recipient | None:
    return next((recipient for recipient in recipients_of(rule, alert) if recipient.label == label), None)


def find_callback(plan: Plan, alert: SlaAlert, label: str, position: int) -> tuple[Rule, Recipient] | None:
    """
    Find the callback with this label, and the SLA that has it now.

    :param position: The place that the alert's SLA had in the list of SLAs.
    """
    rule = plan.by_name.get(alert.name)
    if rule is None:
        rule = successor_of(former_sla_of(alert, position), plan, lambda new: find_recipient(new, alert, label))
    recipient = find_recipient(rule, alert, label) if rule else None
    return (rule, recipient) if rule and recipient else None


def former_sla_of(alert: SlaAlert, position: int) -> FormerSla:
    return FormerSla(alert.labels, [task.task_id for task in alert.tasks], position)


def replacements_for_removed_callback(rule: Rule, alert: SlaAlert, addressed: Collection[str]) -> list[Recipient]:
    """
    A callback that is gone has probably been corrected, so the SLA's new callbacks get what it could not take.

    :param addressed: The labels of the callbacks that the alert was meant for.
    """
    return [recipient for recipient in recipients_of(rule, alert) if recipient.label not in addressed]
