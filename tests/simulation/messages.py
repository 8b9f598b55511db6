"""What must hold for the messages that one callback gets, from a watcher and from a monitor alike."""

from collections import defaultdict
from dataclasses import replace

from tests.judge.helpers import at


def parts_of(alert):
    return alert, *alert.related


def as_if_sent_apart(alert, *, with_recoveries):
    """Return the messages that a digest stands for. It says that their incidents are over, and so is their recovery."""
    if not alert.digest:
        return [alert]
    parts = [replace(part, related=(), digest=1) for part in (*alert.related, alert)]
    closed = {part.incident_id: part for part in parts if part.incident_id != alert.incident_id and with_recoveries}
    return parts + [replace(part, event="recovery", reminder=0, alert_id=f"over {key}") for key, part in closed.items()]


def is_unrecorded(platform, incident_id):
    """No program can close an incident of which no record could be kept, or know that it has closed one."""
    return any(incident_id == unrecorded for unrecorded, _ in platform.unrecorded)


def ids_are_unique(calls):
    """A crash can repeat a message. It may then leave out work that has recovered, and tell of a later moment."""
    by_id = defaultdict(list)
    for call in calls:
        by_id[call.alert.alert_id].append(call.alert)
    for first, *repeats in by_id.values():
        for repeat in repeats:
            work, repeated_work = ({(part.dag_id, part.asset) for part in parts_of(alert)} for alert in (first, repeat))
            if _meaning(repeat) != _meaning(first) or not work & repeated_work:
                yield f"LOST: one alert_id stands for {first.summary!r} and for {repeat.summary!r}"


def _meaning(alert):
    # A monitor's warning of its own trouble is about the moment at which it was raised.
    moment = alert.noticed_at if (alert.event, alert.reason, alert.run_id) == ("warning", "unverified", None) else None
    return alert.incident_id, alert.event, alert.reminder, moment


def warnings_come_first(calls):
    """A receiver drops a repeated message, so only the first call of each counts."""
    seen, missed = set(), set()
    for call in calls:
        alert = call.alert
        work = {(part.incident_id, part.name, part.dag_id, part.asset, part.deadline) for part in parts_of(alert)}
        is_early_warning = alert.event == "warning" and alert.reason != "unverified"
        if alert.event == "miss":
            missed |= work
        elif is_early_warning and alert.alert_id not in seen and work <= missed:
            yield f"NOISE: a warning at {call.at:.0f}, after its miss"
        seen.add(alert.alert_id)


def acknowledgements_hold(platform, calls):
    acknowledged = platform.acknowledgement.incident_ids if platform.acknowledgement else ()
    for call in calls:
        alert = call.alert
        is_stopped = alert.incident_id in acknowledged and (alert.reminder or alert.repeat)
        if is_stopped and alert.noticed_at > at(platform.acknowledged_at + 6):
            yield f"NOISE: a reminder or a repeat at {call.at:.0f}, after its acknowledgement"
