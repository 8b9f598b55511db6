"""Before format 4, a warning had no incident. This opens one for each that is still out, so that it is closed."""

from __future__ import annotations

from collections.abc import Iterator

from sla_triggers.incidents.incident import Audience, Incident
from sla_triggers.judge.alert import SlaAlert, identify
from sla_triggers.record.monitor_record import MonitorRecord
from sla_triggers.record.watcher_record import WatcherRecord
from sla_triggers.spec.choices import Event, Outcome, Reason
from sla_triggers.text.ids import hashed

#: An audience that no SLA has stands for all the callbacks.
_ALL_CALLBACKS = Audience("all", "")


def open_incidents_for_warnings(record: WatcherRecord | MonitorRecord) -> None:
    if isinstance(record, MonitorRecord):
        warnings = list(_of_monitor(record))
        for key, problem in record.open_warnings.items():
            record.open_warnings[key] = problem._replace(told=(problem.sla,) if problem.sla else ())
    else:
        warnings = _of_watcher(record)
    for warning in warnings:
        own_id = warning.incident_id
        incident = Incident(own_id, _ALL_CALLBACKS, warning, at_risk={own_id: warning}, warned_at=warning.noticed_at)
        record.incidents.setdefault(own_id, incident)


def _of_watcher(record: WatcherRecord) -> list[SlaAlert]:
    undecided = {
        identify(record.run, name, key)
        for name, sla in record.progress.items()
        for key, check in sla.checks.items()
        if not (check.closed or check.missed_at)
    }
    sent = (delivery.alert for delivery in record.deliveries)
    return [alert for alert in sent if alert.event == Event.WARNING and alert.incident_id in undecided]


def _of_monitor(record: MonitorRecord) -> Iterator[SlaAlert]:
    """A monitor kept no alert of a warning from its earlier runs, so this makes one with the same incident id."""
    monitor_id = record.run.dag_id
    for (name, subject, _, _), owed in record.state.owed.items():
        rule = record.state.rules.get(name)
        if not (rule and rule.recipients.get(Event.WARNING)):
            continue
        for key, check in owed.progress.checks.items():
            if check.outcome == Outcome.PENDING and check.deadline and (check.warned or check.expected_at):
                own_id = hashed(*owed.identity(monitor_id), key)
                yield SlaAlert(
                    name=name,
                    dag_id=monitor_id if subject.is_asset else subject.name,
                    run_id=owed.run_id,
                    event=Event.WARNING,
                    reason=Reason.PREDICTED if check.expected_at else Reason.LATE,
                    deadline=check.deadline,
                    noticed_at=record.state.read_until or check.deadline,
                    tasks=(),
                    blocking=(),
                    alert_id=hashed(own_id, Event.WARNING),
                    incident_id=own_id,
                    summary=f"{subject} is at risk.",
                    url="",
                    asset=subject.name if subject.is_asset else None,
                    labels=owed.progress.labels,
                )
