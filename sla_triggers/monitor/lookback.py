"""Warns of a ``lookback`` that is too short for its sources' schedules, so that the deadline is bound to be missed."""

from __future__ import annotations

from sla_triggers.judge.deadline import Deadline, Subject
from sla_triggers.monitor.look import Look
from sla_triggers.record.problems import Problem
from sla_triggers.text.names import short_list

#: The keys of the problems with a lookback begin with this.
EMPTY_LOOKBACK = "lookback "


def empty_lookback_key(sla: str, subject: Subject) -> str:
    return f"{EMPTY_LOOKBACK}{sla} {subject}"


def check_lookback(look: Look, deadline: Deadline) -> None:
    needs, due_at, subject = deadline.needs, deadline.worst.due_at, deadline.key.subject
    if not (needs and due_at and deadline.is_pending):
        return
    idle = sorted(dag_id for dag_id, need in needs.sources.items() if need.tick >= due_at)
    cannot_be_met = bool(idle) and (needs.sources_needed == "all" or len(idle) == len(needs.sources))
    text = (
        f'SLA "{deadline.sla}" will miss the next deadline of {subject}, since no run of {short_list(idle, 3)} is '
        "scheduled within its lookback. Lengthen the lookback, remove it, or leave such days out with business_days."
    )
    look.problems[empty_lookback_key(deadline.sla, subject)] = Problem(deadline.sla, text) if cannot_be_met else None
