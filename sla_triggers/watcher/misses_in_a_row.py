"""``alert_after`` in a watcher, which sees only one run. The streaks are kept in the DAG's backlog."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from sla_triggers.facts.snapshot import Run
from sla_triggers.incidents.streaks import StreakEvent, Streaks, depends_on_streak, with_streak
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.result import result_of
from sla_triggers.loop.requests import UpdateBacklog
from sla_triggers.record.backlog import BacklogChange
from sla_triggers.record.journal import Journal
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import Event
from sla_triggers.spec.plan import Plan


def _event(sla: str, run: Run, *, is_miss: bool) -> StreakEvent:
    """A cleared run keeps its scheduled start, and so counts only once."""
    return StreakEvent(sla, f"{run.dag_id}.{run.watcher_id}", run.scheduled_start, is_miss)


def streaks_ended_by(plan: Plan, record: Record) -> tuple[StreakEvent, ...]:
    counted = {rule.name for rule in plan.rules if rule.alert_after > 1}
    deadlines = (deadline for deadline in record.deadlines.values() if deadline.sla in counted)
    met = (deadline for deadline in deadlines if result_of(deadline, closed=True).counts_as_success)
    never_missed = (deadline for deadline in met if not record.result_of(deadline).has_raised_a_miss)
    return tuple(_event(deadline.sla, record.run, is_miss=False) for deadline in never_missed)


def any_depends_on_streak(alerts: Sequence[SlaAlert], plan: Plan) -> bool:
    return any(depends_on_streak(alert, plan.by_name[alert.name]) for alert in alerts)


async def with_streaks(journal: Journal, alerts: Sequence[SlaAlert], now: datetime) -> list[SlaAlert]:
    """The backlog is read afresh, because runs can overlap. If it cannot be read, every alert is sent."""
    record, rules = journal.record, journal.plan.by_name
    missed = (alert for alert in alerts if alert.event == Event.MISS and depends_on_streak(alert, rules[alert.name]))
    change = BacklogChange(streak_events=tuple(_event(alert.name, record.run, is_miss=True) for alert in missed))
    try:
        streaks = Streaks((await UpdateBacklog(record.watched_dag_id, change.apply)).streaks)
    except Exception as error:
        journal.warn_once("The misses in a row could not be counted, so alert_after held nothing back.", error)
        return list(alerts)

    warned_of = record.open_warnings()

    def counted(alert: SlaAlert) -> SlaAlert:
        if not depends_on_streak(alert, rules[alert.name]):
            return alert
        sla, subject, origin, _ = _event(alert.name, record.run, is_miss=True)
        length = streaks.length_with(sla, subject, origin)
        return with_streak(alert, rules[sla], length, was_warned_of=alert.incident_id in warned_of)

    return list(map(counted, alerts))
