"""
All that a watcher knows before a run, in a form that can travel to the triggerer.

A packed plan is a stored format: it sits in serialised DAGs and in the kwargs of triggers in flight.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from sla_triggers.core.callbacks import TriggererCallback
from sla_triggers.core.durations import dump_duration, load_duration
from sla_triggers.core.graph import Edges, Graph, reachable
from sla_triggers.core.sla import Sla, callbacks_of
from sla_triggers.core.words import Event, IfFailed, Since, Until

FORMAT = 1
MAX_INSTANCES = 20_000
COMPANION_SUFFIX = "__sla"


class FormatError(ValueError):
    """Stored data that this release cannot read."""


class TooMuchToWatch(ValueError):
    """Past ``MAX_INSTANCES``."""


def check_format(kind: str, stored: Any) -> None:
    found = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(found, int):
        raise FormatError(f"This is not a {kind} of sla_triggers: it has no format number")
    if found > FORMAT:
        raise FormatError(f"This {kind} has format {found}, from a newer sla_triggers. Upgrade it here too")


def check_size(instances: int) -> None:
    if instances > MAX_INSTANCES:
        raise TooMuchToWatch(
            f"watch= covers {instances:,} task instances, counting each once per SLA, and one watcher takes at most "
            f"{MAX_INSTANCES:,}. Split the SLAs over several watchers, or watch a task downstream of the many."
        )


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
    decisive: frozenset[str]
    within: timedelta | None = None
    since: Since = Since.RUN_START
    until: Until = Until.FINISHED
    if_failed: IfFailed = IfFailed.MISS
    warn_before: timedelta | None = None
    recipients: Mapping[Event, tuple[Recipient, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Outside:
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


_DURATION_OPTIONS = ("poke_interval", "stale_after", "recovery_timeout")


@dataclass(frozen=True)
class Plan:
    rules: tuple[Rule, ...]
    #: Covers the watched tasks and their ancestors.
    upstream: Edges
    options: Options = Options()
    outside: Outside | None = None

    @classmethod
    def build(cls, slas: Sequence[Sla], graph: Graph, options: Options, outside: Outside | None = None) -> Plan:
        rules, size = [], 0
        for sla in slas:
            rules.append(_rule_for(sla, graph))
            size += len(rules[-1].tasks)
            check_size(size)
        if outside and outside.fail_fast:
            return cls(tuple(rules), graph.upstream, options, outside)
        relevant = reachable((task_id for rule in rules for task_id in rule.tasks), graph.upstream)
        return cls(tuple(rules), {task_id: graph.upstream[task_id] for task_id in relevant}, options, outside)

    @cached_property
    def by_name(self) -> dict[str, Rule]:
        return {rule.name: rule for rule in self.rules}

    @property
    def recipients(self) -> list[Recipient]:
        return [recipient for rule in self.rules for group in rule.recipients.values() for recipient in group]

    @cached_property
    def packed(self) -> str:
        """Compressed, so that a watcher adds little to a large DAG. Sorted, so that the DAG's hash holds still."""
        ids = sorted(self.upstream)
        index = {task_id: position for position, task_id in enumerate(ids)}
        options = vars(self.options)
        stored = {
            "format": FORMAT,
            "tasks": ids,
            "upstream": [sorted(map(index.__getitem__, self.upstream[task_id])) for task_id in ids],
            "options": options | {name: dump_duration(options[name]) for name in _DURATION_OPTIONS},
            "outside": self.outside and asdict(self.outside),
            "rules": [
                {
                    "name": rule.name,
                    "tasks": [index[task_id] for task_id in rule.tasks],
                    "decisive": sorted(map(index.__getitem__, rule.decisive)),
                    "within": dump_duration(rule.within),
                    "since": rule.since,
                    "until": rule.until,
                    "if_failed": rule.if_failed,
                    "warn_before": dump_duration(rule.warn_before),
                    "recipients": {event: list(map(vars, group)) for event, group in rule.recipients.items()},
                }
                for rule in self.rules
            ],
        }
        return base64.b64encode(zlib.compress(json.dumps(stored, separators=(",", ":")).encode())).decode()

    @classmethod
    def unpack(cls, packed: str) -> Plan:
        """The runs of one DAG share one plan, which can be far larger than all else that a watcher holds."""
        return _in_use.get(packed) or _in_use.setdefault(packed, cls._decode(packed))

    @classmethod
    def _decode(cls, packed: str) -> Plan:
        stored = json.loads(zlib.decompress(base64.b64decode(packed)))
        check_format("plan", stored)
        ids, options = stored["tasks"], stored["options"]
        return cls(
            rules=tuple(
                Rule(
                    name=rule["name"],
                    tasks=tuple(ids[position] for position in rule["tasks"]),
                    decisive=frozenset(ids[position] for position in rule["decisive"]),
                    within=load_duration(rule["within"]),
                    since=Since(rule["since"]),
                    until=Until(rule["until"]),
                    if_failed=IfFailed(rule["if_failed"]),
                    warn_before=load_duration(rule["warn_before"]),
                    recipients={
                        Event(event): tuple(Recipient(**recipient) for recipient in group)
                        for event, group in rule["recipients"].items()
                    },
                )
                for rule in stored["rules"]
            ),
            upstream={
                task_id: {ids[position] for position in parents}
                for task_id, parents in zip(ids, stored["upstream"], strict=True)
            },
            options=Options(**options | {name: load_duration(options[name]) for name in _DURATION_OPTIONS}),
            outside=stored["outside"] and Outside(**stored["outside"]),
        )


_in_use: WeakValueDictionary[str, Plan] = WeakValueDictionary()


def _rule_for(sla: Sla, graph: Graph) -> Rule:
    tasks, decisive = graph.select(sla.watch)
    return Rule(
        name=str(sla.name),
        tasks=tuple(sorted(tasks)),
        decisive=frozenset(decisive),
        within=sla.within if isinstance(sla.within, timedelta) else None,
        since=Since(sla.since or Since.SCHEDULED_START),
        until=Until(sla.until),
        if_failed=IfFailed(sla.if_failed),
        warn_before=sla.warn_before if isinstance(sla.warn_before, timedelta) else None,
        recipients={
            event: tuple(
                Recipient(label, callback.path, callback.kwargs)
                if isinstance(callback, TriggererCallback)
                else Recipient(label)
                for label, callback in callbacks_of(sla, event).items()
            )
            for event in Event
        },
    )
