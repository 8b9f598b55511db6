"""Finds an SLA again after an edit. The name of an unnamed SLA is made from its settings, so an edit renames it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from sla_triggers.spec.labels import Labels
from sla_triggers.spec.plan import Plan, Rule


class FormerSla(NamedTuple):
    """What is still known of an SLA whose name is no longer in the plan."""

    labels: Labels
    tasks: Collection[str] = ()
    #: The SLA's place in the list of SLAs.
    position: int = 0
    #: The result of ``timing_of``. Only a monitor has the former rule to take it from.
    timing: tuple[object, ...] = ()


def successor_of(former: FormerSla, plan: Plan, is_candidate: Callable[[Rule], object] = lambda _: True) -> Rule | None:
    """Return the candidate that is most like the former SLA: by its tasks, then its timing, labels and position."""
    tasks = set(former.tasks)

    def difference(position: int) -> tuple[bool, bool, bool, int]:
        rule = plan.rules[position]
        has_other_labels = not rule.labels.items() <= former.labels.items()
        distance = abs(position - former.position)
        return tasks.isdisjoint(rule.tasks), timing_of(rule) != former.timing, has_other_labels, distance

    candidates = [position for position, rule in enumerate(plan.rules) if is_candidate(rule)]
    return plan.rules[min(candidates, key=difference)] if candidates else None


def timing_of(rule: Rule) -> tuple[object, ...]:
    return rule.within, rule.learned, rule.time_of_day, rule.during, rule.warn_before, rule.lookback, rule.every_run
