"""The loop's reading and judging: which states to ask for and when, and what to do with the answer."""

from __future__ import annotations

from datetime import datetime, timedelta

from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.verdict import judge, tasks_to_read
from sla_triggers.model.plan import Plan
from sla_triggers.model.snapshot import Snapshot
from sla_triggers.watch.journal import Journal
from sla_triggers.watch.messages import Read, ReadTimes, Start

_PAUSE_AFTER_FAILED_READ = timedelta(seconds=2)
#: While a worker is awaited for exact times. That deadline has passed, and would be looked at without a pause.
_PAUSE_WHILE_UNDECIDED = timedelta(seconds=1)


class Looks:
    def __init__(self, plan: Plan, journal: Journal, start: Start, can_get_times: bool) -> None:
        self._plan, self._journal, self._record = plan, journal, journal.record
        self._on_worker, self._can_get_times = start.on_worker, can_get_times
        self._keeps_looking = not start.on_worker or start.stays
        self._wanted = True
        self._under_way = False
        self._after = timedelta(0)
        self._not_before: datetime | None = None
        self._times_request: ReadTimes | None = None
        self._delay_cause = start.reason.value
        #: Only exact times can decide an SLA, and only a worker can get them.
        self.needs_times = False

    def look_again(self) -> None:
        """A callback can take long, and on a worker nothing was looking meanwhile."""
        self._wanted = True

    def next_request(self, now: datetime) -> Read | ReadTimes | None:
        record = self._record
        if self._times_request:
            request, self._times_request = self._times_request, None
            return request
        if record.closed or self._under_way or not (self._wanted or self._keeps_looking):
            return None
        self._under_way, self._wanted = True, False
        routine_tasks, all_tasks = tasks_to_read(self._plan, record.progress)
        deadline = next_look(self._plan, record.progress)
        return Read(
            record.watched_dag_id,
            record.run.run_id,
            routine_tasks,
            all_tasks,
            with_run_state=self._plan.companion_of is not None,
            after=self._after,
            deadline=deadline and max(deadline, self._not_before or deadline),
        )

    def receive(self, request: Read | ReadTimes, result: Snapshot | BaseException, now: datetime) -> None:
        self._under_way, self._not_before = False, None
        self._after = self._plan.options.poke_interval if self._keeps_looking else timedelta(0)
        if isinstance(result, Snapshot):
            self._judge(result, self._can_get_times and isinstance(request, Read), now)
        elif isinstance(request, ReadTimes):
            self._journal.warn_once("Exact times could not be read.", result)
            self._judge(request.snapshot, False, now)
        else:
            self._journal.warn_once("Task states could not be read; trying until they can.", result)
            self._delay_cause = "task states could not be read"
            self._not_before = now + _PAUSE_AFTER_FAILED_READ

    def _judge(self, snapshot: Snapshot, can_get_times: bool, now: datetime) -> None:
        record = self._record
        try:
            verdict = judge(self._plan, record.run, record.progress, snapshot, can_get_times=can_get_times)
        except Exception as error:
            self._journal.abandon(error)
            return
        if self._on_worker and can_get_times:
            # An exact start also moves a running task's deadline to where it truly is.
            running = {key for sla in verdict.progress.values() for key, case in sla.cases.items() if case.starts}
            if task_ids := verdict.needs_times_of | (running & snapshot.tasks.keys()):
                self._times_request = ReadTimes(record.watched_dag_id, record.run, snapshot, task_ids)
                return
        self._journal.apply(verdict, self._delay_cause)
        self.needs_times = bool(verdict.needs_times_of)
        if self.needs_times:
            self._not_before = now + _PAUSE_WHILE_UNDECIDED
        if not self._on_worker:
            self._delay_cause = "the triggerer was too busy to look at the deadline"
