"""All that a watcher knows before a run, in plain values that can be sent to the triggerer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from sla_triggers.model.alert import SlaAlert
from sla_triggers.model.choices import Event, FinalState, IfFailed, Since, Until
from sla_triggers.model.graph import Edges

COMPANION_SUFFIX = "__sla"


@dataclass(frozen=True)
class Recipient:
    """One callback. Only a ``TriggererCallback`` has a path; the others exist only where the DAG file is parsed."""

    label: str
    path: str | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    """An SLA with its tasks spelled out. ``within`` is None where a worker has to work out the deadline."""

    name: str
    tasks: tuple[str, ...]
    #: The tasks whose failure is a failure of the work.
    decisive: frozenset[str]
    within: timedelta | None = None
    since: Since = Since.RUN_START
    until: Until = Until.FINISHED
    if_failed: IfFailed = IfFailed.MISS
    warn_before: timedelta | None = None
    recipients: Mapping[Event, tuple[Recipient, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class WatchedDag:
    """The DAG that a companion watches."""

    dag_id: str
    crons: Sequence[str]
    timezone: str | int
    fail_fast: bool = False


@dataclass(frozen=True)
class Options:
    poke_interval: timedelta = timedelta(seconds=5)
    stale_after: timedelta | None = timedelta(days=1)
    recovery_timeout: timedelta = timedelta(days=1)
    fail_on_miss: bool = False
    fail_on_error: bool = False
    enabled: bool = True
    #: An ``@once`` DAG is scheduled for its ``start_date``, which is no promise about time.
    runs_once: bool = False
    starts_on_worker: bool = False
    ends_on_worker: bool = False

    @property
    def state_after_error(self) -> FinalState:
        return FinalState.FAILED if self.fail_on_error else FinalState.SKIPPED


@dataclass(frozen=True)
class Plan:
    rules: tuple[Rule, ...]
    #: Covers the watched tasks and their ancestors.
    upstream: Edges
    options: Options = Options()
    companion_of: WatchedDag | None = None

    @cached_property
    def by_name(self) -> dict[str, Rule]:
        return {rule.name: rule for rule in self.rules}

    def recipient_for(self, alert: SlaAlert, label: str) -> Recipient | None:
        rule = self.by_name.get(alert.name)
        return next((one for one in rule.recipients.get(alert.event, ()) if one.label == label), None) if rule else None

    @property
    def recipients(self) -> list[Recipient]:
        return [recipient for rule in self.rules for group in rule.recipients.values() for recipient in group]
