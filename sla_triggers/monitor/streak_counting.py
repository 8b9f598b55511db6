"""``alert_after`` in a monitor: counts the outcomes of one look, and marks the alerts that nobody is to hear of."""

from __future__ import annotations

from sla_triggers.facts.snapshot import LONG_AGO, NEVER
from sla_triggers.incidents.streaks import Streak, StreakEvent, Streaks, depends_on_streak, with_streak
from sla_triggers.judge.deadline import Subject
from sla_triggers.monitor.look import Look
from sla_triggers.record.record import Record
from sla_triggers.spec.choices import Event


def count_streaks(look: Look, record: Record) -> tuple[Streak, ...]:
    """Change the look's alerts, and return the streaks as they now stand."""
    counted_slas = {name for name, rule in look.rules.items() if rule.alert_after > 1}
    if not (counted_slas and (look.alerts or look.results.judged)):
        return record.monitor.streaks
    streaks = Streaks(streak for streak in record.monitor.streaks if streak.sla in counted_slas)
    for result in look.results.judged:
        if result.name in counted_slas and result.counts_as_success:
            subject = Subject(str(result.asset or result.dag_id), is_asset=result.asset is not None)
            streaks.note(StreakEvent(result.name, str(subject), result.counted_from or LONG_AGO, is_miss=False))

    # After a gap, one look raises many alerts. The first two of three misses in a row are then still withheld.
    warned_of = record.open_warnings()
    for position, alert in sorted(enumerate(look.alerts), key=lambda pair: pair[1].deadline):
        rule, deadline = look.origin_of(alert)
        if depends_on_streak(alert, rule):
            miss = StreakEvent(rule.name, str(deadline.key.subject), deadline.key.origin, is_miss=True)
            length = streaks.length_with(miss.sla, miss.subject, miss.origin)
            look.alerts[position] = with_streak(alert, rule, length, was_warned_of=alert.incident_id in warned_of)
            if alert.event == Event.MISS:
                streaks.note(miss)

    oldest_undecided = {(streak.sla, streak.subject): NEVER for streak in streaks.stored()}
    for key, deadline in look.deadlines.items():
        topic = key.sla, str(key.subject)
        if topic in oldest_undecided and deadline.is_pending:
            oldest_undecided[topic] = min(key.origin, oldest_undecided[topic])
    for (sla, subject_name), moment in oldest_undecided.items():
        streaks.forget_until(sla, subject_name, moment)
    return streaks.stored()
