"""When an asset was updated, or when a run did the work that an SLA watches."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sla_triggers.facts.metadata import ACTIVE, GetRun, RunInfo
from sla_triggers.facts.snapshot import LONG_AGO, Instance
from sla_triggers.judge.work import SKIP_CONFIRMATION, WHOLE, Work, WorkState
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.read_work import read_work
from sla_triggers.spec.choices import IfSkipped
from sla_triggers.spec.plan import Rule


class Arrival(NamedTuple):
    """An update of an asset, or a run's doing of the watched work."""

    at: datetime
    #: The run that made it, where that is known.
    run: RunInfo | None = None
    #: The work was skipped, and with ``if_skipped="ignore"`` that excuses the deadline.
    is_skipped: bool = False
    #: Set if a task was skipped a moment ago. Until then, that skip could be part of marking the run failed.
    in_doubt_until: datetime | None = None


def work_done_at(moment: datetime) -> Instance:
    """Return the evidence of work that was done, as one piece."""
    return Instance(WHOLE, state="success", end=moment)


async def arrivals_in(look: Look, rule: Rule, runs: Iterable[RunInfo], *, fresh: bool = False) -> list[Arrival]:
    """Return when each of these runs did the watched work, if it has."""
    arrivals = []
    for run in runs:
        if run.state in ACTIVE and not rule.watch:  # The run is not over, so its tasks are not worth a request.
            continue
        work = await read_work(look.catalog, rule, run, fresh=fresh)
        if work.done_at and run.state in ACTIVE and _skips_in(work):
            # A timeout may have skipped the tasks since the run was read.
            reread = await look.catalog.ask(GetRun(*run.key))
            run = reread or run
            work = await read_work(look.catalog, rule, run, fresh=fresh)
        is_skipped = work.state == WorkState.SKIPPED
        if work.done_at is None or (is_skipped and rule.if_skipped == IfSkipped.MISS):
            continue
        confirmed_at = max((skip.end + SKIP_CONFIRMATION for skip in _skips_in(work) if skip.end), default=LONG_AGO)
        is_in_doubt = run.state in ACTIVE and confirmed_at > look.now
        arrivals.append(Arrival(work.done_at, run, is_skipped, confirmed_at if is_in_doubt else None))
    return arrivals


def _skips_in(work: Work) -> list[Instance]:
    return [instance for instance in work.completed if instance.state == "skipped"]
