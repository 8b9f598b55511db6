"""Decides what a watcher does on a worker, from why it came, and where it goes next."""

from __future__ import annotations

from datetime import timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from sla_triggers import compat
from sla_triggers.compat import AirflowFailException, AirflowSkipException, DateTimeTrigger
from sla_triggers.core.durations import dump_instant
from sla_triggers.core.opening import open_record
from sla_triggers.core.record import Ending
from sla_triggers.core.schedule import (
    SHORTEST_DEFERRAL,
    TIMEOUT_SLACK,
    UNATTENDED_INTERVAL,
    deferral_timeout,
    next_look,
)
from sla_triggers.core.words import describe_error
from sla_triggers.declare.shape import rescheduling_tasks
from sla_triggers.states import state_reader
from sla_triggers.states.base import WatcherKey
from sla_triggers.states.store import RecordStore
from sla_triggers.triggers import SlaDeadlineTrigger
from sla_triggers.watching.journal import Journal
from sla_triggers.watching.stint import Stint, patiently

if TYPE_CHECKING:
    from sla_triggers.operators import SlaWatchOperator


class Arrival(Enum):
    """Why the watcher is on a worker. The value says why a miss that it only finds there is late."""

    START = "the watcher could not start until now"
    EVENT = "nothing was watching at the deadline"
    TIMEOUT = "no triggerer was running the watcher"
    TRIGGER_FAILED = "the watcher's trigger failed"
    NAP_OVER = "the watcher's trigger had failed"


class _Deferral(NamedTuple):
    trigger: Any
    method_name: str
    timeout: timedelta


def visit(watcher: SlaWatchOperator, context: Any, arrival: Arrival, trigger_error: str | None = None) -> None:
    try:
        result = _work(watcher, context, arrival, trigger_error)
    except Exception as error:
        watcher.log.exception("The watcher cannot go on, and could not record why.")
        compat.count("error", watcher.dag_id)
        result = Ending.FAILED if watcher.options.fail_on_error else Ending.SKIPPED, describe_error(error)
    if isinstance(result, _Deferral):
        watcher.defer(**result._asdict())
    ending, why = result
    if ending == Ending.FAILED:
        raise AirflowFailException(why)
    if ending == Ending.SKIPPED:
        raise AirflowSkipException(why)


def _work(
    watcher: SlaWatchOperator, context: Any, arrival: Arrival, trigger_error: str | None
) -> _Deferral | tuple[Ending, str]:
    plan, ti = watcher.plan, context["ti"]
    run = compat.run_facts(context["dag_run"], watcher.task_id, plan.outside)
    if compat.is_local_test(context):
        record = open_record(plan, run, None, lambda rule: watcher.due(rule, context))
        Journal(plan, record, watcher.log, metrics=False).introduce("in a local test, so it neither waits nor alerts")
        return record.ending(plan.options)

    reader = state_reader()
    key = WatcherKey(run.dag_id, run.run_id, run.watcher_id)
    store = RecordStore(reader, key, keep_spare=plan.options.starts_on_worker)
    stored = patiently(lambda: store.load(is_retry=ti.try_number > 1))
    record = open_record(plan, run, stored, lambda rule: watcher.due(rule, context))
    journal = Journal(plan, record, watcher.log)
    if record is not stored:
        journal.introduce(f"on a worker, because {watcher.why_on_worker or Arrival.TIMEOUT.value}")
    if arrival == Arrival.TIMEOUT:
        journal.warn("No triggerer was running this watcher, so its alerts can be late. Start `airflow triggerer`.")
    elif arrival == Arrival.TRIGGER_FAILED:
        journal.warn(f"The trigger failed, so the watcher looks from a worker every few minutes. {trigger_error}")

    rescheduling = rescheduling_tasks(watcher.watched_dag or watcher.dag)
    stint = Stint(journal, reader, store, context, watcher.callback_for, rescheduling)
    stint.work(arrival.value)
    ending = journal.end() if record.closed else None
    stint.save()
    return ending or _deferral(journal, arrival)


def _deferral(journal: Journal, arrival: Arrival) -> _Deferral:
    plan, progress, now = journal.plan, journal.record.progress, compat.now()
    moment = next_look(plan, progress)
    if arrival in (Arrival.TRIGGER_FAILED, Arrival.NAP_OVER):
        # Ours would fail again at once, perhaps because the triggerer lacks this package. Airflow's own will not.
        nap = max(min((moment or now + UNATTENDED_INTERVAL) - now, UNATTENDED_INTERVAL), SHORTEST_DEFERRAL)
        return _Deferral(DateTimeTrigger(now + nap), "execute_after_nap", nap + TIMEOUT_SLACK)
    timeout = deferral_timeout(plan, progress, now)
    if arrival == Arrival.TIMEOUT:
        timeout = min(timeout, UNATTENDED_INTERVAL, max((moment or now + timeout) - now, timedelta(0)) + TIMEOUT_SLACK)
    trigger = SlaDeadlineTrigger(moment or now + timeout, plan=plan.packed, deferred_at=dump_instant(now))
    return _Deferral(trigger, "execute_complete", timeout)
