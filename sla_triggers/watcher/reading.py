"""A watcher's reading and judging: which states to ask for and when, and what to do with the answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sla_triggers.facts.metadata import CannotRead, ListTasks, Misconfigured
from sla_triggers.facts.snapshot import CUT_SHORT, ENDED, LONG_AGO, NO_RUN, Instance, Snapshot, Times, by_task
from sla_triggers.judge.next_look import next_look
from sla_triggers.judge.runs import judge_run, tasks_to_read, with_ancestors
from sla_triggers.loop.requests import Ask, Read, ReadTimes, Start, StartReason, Work
from sla_triggers.spec.plan import Plan
from sla_triggers.text.names import some_of
from sla_triggers.watcher.forecasting import Learning
from sla_triggers.watcher.journal import WatcherJournal

_PAUSE_AFTER_FAILED_READ = timedelta(seconds=2)
#: A busy API server gets this many chances to give exact times, before an outcome is given up as unknown.
_MOST_ASKS = 3


class Reading:
    def __init__(self, plan: Plan, journal: WatcherJournal, start: Start, times: Times) -> None:
        self._plan, self._journal, self._record = plan, journal, journal.record
        self._on_worker, self._times = start.on_worker, times
        self._wanted = True
        self._under_way: Read | None = None
        self._after = timedelta(0)
        self._not_before: datetime | None = None
        self._times_request: ReadTimes | Ask | None = None
        #: Deadlines up to here have had their look, even if their SLA is still waiting for exact times.
        self._looked_until = LONG_AGO
        self._reads_ancestors = False
        #: The open SLAs, and what ``with_ancestors`` gave for them. That walks every edge.
        self._ancestors: tuple[list[str], frozenset[str]] = [], frozenset()
        self._delay_cause = start.reason.value
        #: Only exact times can decide an SLA, and only a worker can get them.
        self.needs_times = False
        #: This loop is not, or no longer, the one in charge of the watcher's task.
        self.is_replaced = False
        self.has_looked = False
        #: The request through the Connection that is under way, and the snapshot that it is to add times to.
        self._asking: tuple[Ask, Snapshot | None] | None = None
        self._failed_asks = 0
        #: This Airflow tells the DAG's failure callback no states at all, which is not the same as a failed read.
        self._can_never_read = False
        self._own_id = "" if plan.companion_of else journal.record.run.watcher_id
        self._after_the_run = start.reason == StartReason.RUN_FAILED
        self._learning = Learning(plan, journal, start, self._read_anew)

    @property
    def awaited_deadline(self) -> datetime | None:
        return self._under_way.deadline if self._under_way else None

    def look_again(self) -> None:
        self._wanted = True

    def _read_anew(self) -> None:
        """The read that is under way would wait past a deadline that has only now been set."""
        self.has_looked = False
        self._under_way, self._wanted, self._after = None, True, timedelta(0)

    def next_request(self, now: datetime) -> Work | None:
        record = self._record
        if not self._times_request and (other := self._learning.next_request(now)):
            return other
        if self._times_request:
            request, self._times_request = self._times_request, None
            return request
        is_done = self.has_looked if self._after_the_run else record.closed
        if is_done or self.is_replaced or self._under_way or self._asking or (self._on_worker and not self._wanted):
            return None
        self._wanted = False
        names = [rule.name for rule in self._plan.rules if not record.progress[rule.name].closed]
        if names != self._ancestors[0]:
            self._ancestors = names, with_ancestors(self._plan, names)
        routine_tasks = tasks_to_read(self._plan, record.progress)
        all_tasks = self._ancestors[1] | routine_tasks
        if record.run_times:
            routine_tasks, all_tasks = routine_tasks | self._plan.learned_tasks, all_tasks | self._plan.learned_tasks
        if self._own_id:
            routine_tasks, all_tasks = routine_tasks | {self._own_id}, all_tasks | {self._own_id}
        deadline = next_look(self._plan.options.recovery_timeout, record.progress, self._looked_until)
        self._under_way = Read(
            record.watched_dag_id,
            record.run.run_id,
            all_tasks if self._reads_ancestors else routine_tasks,
            all_tasks,
            with_run_state=self._plan.companion_of is not None,
            after=self._after,
            deadline=deadline and max(deadline, self._not_before or deadline),
            useful_at=self._learning.next_forecast_at(),
        )
        return self._under_way

    def receive(self, request: Work, result: Any, now: datetime) -> None:
        if isinstance(request, ReadTimes) or (isinstance(request, Read) and request is self._under_way):
            self._on_read(request, result, now)
        elif self._asking and request is self._asking[0]:
            snapshot, self._asking = self._asking[1], None
            is_passing = isinstance(result, CannotRead) and not isinstance(result, Misconfigured)
            self._failed_asks += is_passing
            if is_passing and self._failed_asks < _MOST_ASKS:
                self._ask_connection(snapshot)
            else:
                is_whole = isinstance(result, list) and result[0].next_offset is None
                self._on_answer(snapshot, result[0].items if is_whole else [], now)
        else:
            self._learning.receive(request, result, now)

    def _on_read(self, request: Read | ReadTimes, result: Snapshot | BaseException, now: datetime) -> None:
        self._under_way, self._not_before = None, None
        self._after = timedelta(0) if self._on_worker else self._plan.options.poke_interval
        if isinstance(result, Snapshot):
            if isinstance(request, ReadTimes):
                self._judge(result, Times.NOTHING)
            elif self._lacks_failed_root(request, result):
                self._reads_ancestors, self._wanted, self._after = True, True, timedelta(0)
            else:
                self._on_states(result, self._times)
        elif isinstance(request, ReadTimes):
            self._journal.warn_once("Exact times could not be read.", result)
            self._judge(request.snapshot, Times.NOTHING)
        elif self._after_the_run:
            self._can_never_read = isinstance(result, CannotRead)
            self._ask_connection(None)
        else:
            self._journal.warn_once("Task states could not be read; trying until they can.", result)
            self._delay_cause = "task states could not be read"
            self._not_before = now + _PAUSE_AFTER_FAILED_READ

    def _on_states(self, snapshot: Snapshot, times: Times) -> None:
        """A run that is cut short skips its tasks and its watcher alike, and those skips are no finished work."""
        own = next((one.state for one in snapshot.tasks.get(self._own_id, ())), "unknown")
        if not self._after_the_run:
            self.is_replaced = own in ENDED
        else:
            self.is_replaced = own not in ("skipped", "failed", "upstream_failed", "unknown")
            snapshot = replace(snapshot, run_state=None if own == "upstream_failed" else CUT_SHORT)
        if not self.is_replaced:
            self._judge(snapshot, times)

    def _ask_connection(self, snapshot: Snapshot | None) -> None:
        record = self._record
        self._times_request = Ask((ListTasks(record.watched_dag_id, record.run.run_id),))
        self._asking = self._times_request, snapshot

    def _on_answer(self, snapshot: Snapshot | None, instances: Sequence[Instance], now: datetime) -> None:
        """:param instances: Empty if there is no Connection, or it does not work."""
        timed = {
            one[:3]: one._replace(start_is_first=one.start_is_first and one.task_id not in self._plan.rescheduling)
            for one in instances
        }
        if snapshot:
            tasks = {name: [timed.get(one[:3], one) for one in found] for name, found in snapshot.tasks.items()}
            self._judge(replace(snapshot, tasks=tasks), Times.NOTHING, has_asked=True)
        elif timed or (self._can_never_read and self._record.has_had_triggerer and not self._record.unwatched_since):
            # With no states at all, the triggerer's last look stands: the work of an open SLA was unfinished.
            unfinished = map(Instance, {name for rule in self._plan.rules for name in rule.decisive})
            self._on_states(Snapshot(now, now, by_task(timed.values() or unfinished)), Times.NOTHING)
        else:
            self.has_looked = True
            if not self._record.closed:
                self._journal.abandon("the run failed while nobody was looking, and its tasks cannot be read", now)

    def _lacks_failed_root(self, request: Read, snapshot: Snapshot) -> bool:
        """A routine read leaves out the ancestors, and an alert about an ``upstream_failed`` has to name one."""
        if self._reads_ancestors or request.all_tasks <= snapshot.tasks.keys():
            return False
        return any(one.state == "upstream_failed" for instances in snapshot.tasks.values() for one in instances)

    def _judge(self, snapshot: Snapshot, times: Times, *, has_asked: bool = False) -> None:
        record = self._record
        try:
            verdict = judge_run(self._plan, record.run, record.progress, snapshot, times=times)
        except Exception as error:
            self._journal.abandon(error, snapshot.received_at)
            self.has_looked = True
            return
        if verdict.lacks_times and not has_asked:
            self._ask_connection(snapshot)
            return
        if self._on_worker and times != Times.NOTHING:
            # An exact start also moves a running task's deadline to where it truly is.
            running = {key for sla in verdict.progress.values() for key, check in sla.checks.items() if check.starts}
            running = running if times == Times.EXACT else set()
            if task_ids := verdict.needs_times_of | (running & snapshot.tasks.keys()):
                self._times_request = ReadTimes(record.watched_dag_id, record.run, snapshot, task_ids)
                return
        self.has_looked = True
        self._warn_of_absent_tasks(snapshot)
        self._journal.apply(verdict, snapshot.received_at, self._delay_cause, keep_starts=times == Times.DURATIONS)
        self._learning.observe(snapshot)
        self.needs_times = bool(verdict.needs_times_of)
        self._looked_until = snapshot.requested_at if self.needs_times else LONG_AGO
        if not self._on_worker:
            self._delay_cause = "the triggerer was too busy to look at the deadline"

    def _warn_of_absent_tasks(self, snapshot: Snapshot) -> None:
        if self._plan.companion_of and snapshot.run_state != NO_RUN:
            watched = tasks_to_read(self._plan, self._record.progress)
            if absent := sorted(watched - snapshot.tasks.keys()):
                self._journal.warn(f"The run has no instance of {some_of(absent)}, which therefore counts as finished.")
