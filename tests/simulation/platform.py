"""Just enough of Airflow to run a watcher: its task's states, workers, triggers, XComs, and their faults."""

import copy
import heapq
import itertools
import json
import math
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

from sla_triggers.adapters import clock
from sla_triggers.adapters.record_store import DagCallbackStore, XComStore, update_record
from sla_triggers.adapters.results_store import file_results
from sla_triggers.adapters.variables import backlog_key, read_backlog, update_backlog
from sla_triggers.facts.metadata import CannotRead, GetTaskFailure, ListTasks, Misconfigured, Page, TaskFailure
from sla_triggers.facts.snapshot import ENDED, Instance, Snapshot, Times, WatcherKey
from sla_triggers.incidents.silence import Silence
from sla_triggers.incidents.streaks import Streak
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import (
    Ask,
    End,
    HandOff,
    Loaded,
    Overtaken,
    OwnTask,
    SleepUntil,
    Start,
    StartReason,
)
from sla_triggers.record.backlog import Backlog
from sla_triggers.record.journal import Log
from sla_triggers.record.metric_series import Metric
from sla_triggers.record.report import REPORT_KEY
from sla_triggers.record.stored_plan import pack_plan, unpack_plan
from sla_triggers.record.stored_record import load_record
from sla_triggers.record.stored_variables import dump_backlog
from sla_triggers.spec.choices import FinalState, Place
from sla_triggers.watcher.start import open_record
from sla_triggers.watcher.timeouts import deferral_timeout
from sla_triggers.watcher.watcher import Watcher
from tests.judge.helpers import a_run, at
from tests.simulation.messages import as_if_sent_apart
from tests.simulation.scenario import Task, Try

CALLBACK_TIMEOUT = 30
LONGEST_WAIT_FOR_A_SAVE = 7
_MOST_TRIGGERERS = 10
#: The result of a routine read that has no news, and so does not wake the watcher.
_KEPT_BACK = object()
_TIMES = {"worker": Times.EXACT, "durations": Times.DURATIONS}


class Call(NamedTuple):
    at: float
    callback: str
    alert: SlaAlert


class Storage:
    """XComs and Variables, as ``XComStore`` asks for them. Values go through JSON, as they do in Airflow."""

    def __init__(self):
        self.xcoms, self.variables = {}, {}

    def get_xcom(self, watcher, key):
        return json.loads(self.xcoms.get((watcher, key), "null"))

    def set_xcom(self, watcher, key, value):
        self.xcoms[watcher, key] = json.dumps(value)

    def get(self, key, default):
        return self.variables.get(key, default)

    def set(self, key, value, description):
        self.variables[key] = value

    def delete(self, key):
        self.variables.pop(key, None)


class Platform:
    """:param earlier: The platform of the run before. This run is then a healthy one, a while after it."""

    longest, kind = 30_000, Watcher

    def __init__(self, scenario, earlier=None, *, has_faults=True):
        self.has_faults = has_faults
        self.scenario, self.dice, self.plan, self.earlier = scenario, scenario.dice, scenario.plan, earlier
        self.began, self.tasks, self.run, self.storage = 0.0, scenario.tasks, a_run(), Storage()
        if earlier:
            # The run that comes after all faults also comes after every repair.
            repairs = [] if has_faults else [task.end for task in scenario.tasks.values()]
            self.began = began = max([earlier.now, *repairs]) + 2000
            self.tasks = {name: Task(name, [Try(began + 1, began + 5, "success")]) for name in scenario.tasks}
            self.run, self.storage = a_run(began, run_id=f"r{len(earlier.runs) + 1}"), earlier.storage
        self.runs = {**(earlier.runs if earlier else {}), self.run.run_id: self}
        self.history = earlier.history if earlier else scenario.past_runs()
        self.key = WatcherKey(self.run.dag_id, self.run.run_id, self.run.watcher_id)
        self.now, self._agenda, self._order = self.began, [], itertools.count()
        self.state, self.tries, self.ended_at, self.final_record = "scheduled", 0, None, None
        self.was_cut_short, self.attempts = False, []
        #: The generation changes with the task's state, so that what was meant for an earlier state is ignored.
        self.generation = 0
        self.processes, self.calls, self.log, self.struck = [], [], [], []
        self.metrics, self.standbys = [], []
        #: Seconds for which a worker slot was held with nothing to do, and the ids of the misses that a loop passed on.
        self.idle_on_worker, self.known_misses = 0.0, set()
        #: The alerts that a saved record shows as dropped by a silence. A retry can lose it, as it owes nothing.
        self.silenced = set()
        #: The messages that no record can show: they were sent while the store refused every save, and their process
        #: died before it took one. Or all copies of the record that had them were destroyed.
        self.unrecorded = set()
        self.acknowledgement = None

    def play(self):
        self._new_try()
        if self.strikes("watcher_cleared", 0.7):
            self.later(self.dice.uniform(0, self.scenario.faults_end), self._clear)
        if "acknowledged" in self.scenario.faults and not self.earlier:
            self.later(self.scenario.acknowledged_at, self._acknowledge)
        if self.kind is Watcher and not self.earlier and self.scenario.has_missed_before:
            streaks = tuple(Streak(rule.name, "sales.sla", ((at(-86400), True),)) for rule in self.plan.rules)
            self.storage.variables[backlog_key(self.run.dag_id)] = dump_backlog(Backlog(streaks=streaks))
        if self.kind is Watcher and not self.earlier and self.strikes("damaged_store", 1):
            self.storage.variables[backlog_key(self.run.dag_id)] = '{"format": 4, "packed": "eJw'
        if self.scenario.cut_at and not self.earlier:
            self.later(self.scenario.cut_at, self._cut_short)
        while self._agenda and self.now < self.began + self.longest:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        return self

    def later(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + max(seconds, 0), next(self._order), action))

    def strikes(self, fault, chance):
        if struck := self.has_faults and self.scenario.strikes(fault, self.now - self.began, chance):
            self.struck.append(fault)
            self.log.append(f"{self.now:8.2f} FAULT {fault}")
        return struck

    @property
    def stored(self):
        return self.storage.get_xcom(self.key, REPORT_KEY)

    def _set_state(self, state):
        self.state, self.generation = state, self.generation + 1
        self.log.append(f"{self.now:8.2f} the watcher is {state}")
        for process in self.processes:  # A triggerer takes a moment to learn that its trigger is gone.
            self.later(0 if process.start.on_worker else self.dice.uniform(0, 1), process.kill)
        self.processes = []

    def _unless_changed(self, seconds, action):
        generation = self.generation
        self.later(seconds, lambda: generation == self.generation and action())

    def _new_try(self):
        self.tries += 1
        if self.plan.options.starts_on_worker:
            self._schedule(StartReason.NEW)
        else:
            timeout = deferral_timeout(self.plan, open_record(self.plan, self.run, None), self.run.started_at)
            self._defer(timeout, deferred_at=None)

    def _clear(self):
        if self.ended_at is None:
            self._set_state("cleared")
            self._unless_changed(2, self._new_try)

    def _acknowledge(self):
        """Someone on call acknowledges every incident of which they have heard a miss."""
        if incident_ids := sorted({call.alert.incident_id for call in self.calls if call.alert.event == "miss"}):
            self.strikes("acknowledged", 1)
            self.acknowledged_at = self.now
            self.acknowledgement = Silence("2", "*", None, at(30 * 86400), "", False, tuple(incident_ids))

    def _cut_short(self):
        """Airflow skips the watcher, and then calls the DAG's failure callback, which can write no XCom."""
        if self.ended_at is None:
            self.was_cut_short, self.ended_at = True, self.now
            self._set_state("skipped")
        elif all(task.succeeds for task in self.tasks.values()):
            return
        self.later(self.dice.uniform(3, 20), FailureCallback(self, Start(Place.WORKER, StartReason.RUN_FAILED)).step)

    def _schedule(self, reason):
        def run():
            self._set_state("running")
            if reason == StartReason.NEW:
                self.storage.xcoms = {key: value for key, value in self.storage.xcoms.items() if key[0] != self.key}
            self._spawn(Start(Place.WORKER, reason, run_started_at=self.run.started_at))

        self._set_state("scheduled")
        self._unless_changed(
            self.dice.uniform(20, 200) if self.strikes("no_slot", 0.4) else self.dice.uniform(1, 3), run
        )

    def _defer(self, timeout, deferred_at):
        self._set_state("deferred")
        start = Start(Place.TRIGGERER, StartReason.DEFERRED, deferred_at=deferred_at, timeout_at=at(self.now) + timeout)
        self._assign(start)
        self._unless_changed(
            timeout.total_seconds() + self.dice.uniform(0, 15), lambda: self._schedule(StartReason.TIMED_OUT)
        )

    def _assign(self, start, after=0):
        def begin():
            self._spawn(start)
            # Each triggerer that crashes can be followed by two, so without a limit they could multiply for good.
            has_room = sum(process.alive for process in self.processes) < _MOST_TRIGGERERS
            if has_room and self.strikes("two_triggerers", 0.5):
                self._unless_changed(self.dice.uniform(0, 60), lambda: self._spawn(start))

        if self.scenario.lasting == "no_triggerer" and self.strikes("no_triggerer", 1):
            after = self.began + self.scenario.faults_end - self.now
        self._unless_changed(after + (self.dice.uniform(20, 200) if self.strikes("no_triggerer", 0.3) else 1), begin)

    def _spawn(self, start):
        self.processes.append(self.new_process(replace(start, retry_for=self.scenario.retry_for)))
        self.processes[-1].step()

    def new_process(self, start, store=None):
        return Process(self, start, store)

    def on_crash(self, process):
        if process not in self.processes:
            return
        if process.start.on_worker:
            self._set_state("up_for_retry")
            self._unless_changed(10, self._new_try)
        else:
            self._assign(process.start, after=self.dice.uniform(0, 40))

    def on_exit(self, process, request):
        def act():
            if isinstance(request, End):
                self._set_state(request.state)
                self.ended_at, self.final_record = self.now, process.loop.record
            elif request.to == Place.WORKER:
                self.known_misses |= {alert.alert_id for alert in process.loop.record.outbox.alerts}
                self._schedule(StartReason.HANDED_OFF)
            elif request.only_wait:
                self._set_state("deferred")
                wait = (request.moment - at(self.now)).total_seconds()
                self._unless_changed(wait, lambda: self._schedule(StartReason.HANDED_OFF))
            else:
                self._defer(request.timeout, at(self.now))

        if request.stand_by and not process.start.on_worker and process.start.reason != StartReason.STANDBY:
            # Airflow does not know of a standby, so nothing but a crash or its own decision ends it.
            self.standbys.append(self.new_process(process.start.standby_after(request), process.store))
            self.standbys[-1].step()
        if process in self.processes:  # The first event wins.
            self._unless_changed(0 if process.start.on_worker else self.dice.uniform(0, 1), act)


class Process:
    """A simulated driver of the loop. It can die between any two steps, and in the middle of a request."""

    def __init__(self, platform, start, store=None):
        self.platform, self.start, self.dice = platform, start, platform.dice
        self.loop = WatchLoop(platform.kind, unpack_plan(pack_plan(platform.plan)), start)
        storage = platform.storage
        self.store = store or XComStore(
            storage, platform.key, storage, keep_spare=platform.plan.options.starts_on_worker
        )
        self.alive, self._sleeps, self.was_refused = True, 0, False
        self._saves_fail_since, self._sent_unsaved = math.inf, set()
        #: The read whose answers have been kept back, and the time of the last of them.
        self._kept_back = None, None

    def kill(self):
        self.alive = False

    def _crashes(self):
        platform = self.platform
        # A task has five retries, and a callback may kill the process twice.
        if (not self.start.on_worker or platform.tries < 3) and platform.strikes("crash", 0.015):
            self.kill()
            platform.on_crash(self)
        return not self.alive

    def _later(self, seconds, action):
        self.platform.later(seconds, lambda: self.alive and action())

    def step(self):
        platform = self.platform
        self._sleeps += 1
        while not self._crashes():
            match request := self.loop.next_request(at(platform.now)):
                case Log(_, text):
                    platform.log.append(f"{platform.now:8.2f} {self.start.place}: {text}")
                case Metric():
                    platform.metrics.append((platform.now, request))
                case HandOff() | End():
                    self.kill()
                    return platform.on_exit(self, request)
                case SleepUntil(moment):
                    return self._sleep(moment)
                case _:
                    self._begin(request)
                    if self.start.on_worker:
                        return None

    def _sleep(self, moment):
        if moment:
            seconds, this_sleep = (moment - at(self.platform.now)).total_seconds(), self._sleeps
            self.platform.idle_on_worker += max(seconds, 0) * self.start.on_worker
            self._later(seconds + 1e-5, lambda: this_sleep == self._sleeps and self.step())

    def _begin(self, request):
        """The method named after the request returns the delay before its effect, the delay after, and the effect."""
        before, after, effect = getattr(self, f"_{type(request).__name__.lower()}")(request)

        if isinstance(request, Ask) and request.within and before + after > request.within.total_seconds():
            before, after, effect = request.within.total_seconds(), 0, TimeoutError

        def answer(result):
            if result is _KEPT_BACK:
                self._begin(request)
            elif not self._crashes():
                try:
                    self.loop.receive(request, result, at(self.platform.now))
                except ConnectionError as error:  # The operator's last resort.
                    self.kill()
                    self.platform.on_exit(self, End(FinalState.SKIPPED, str(error)))
                else:
                    self.step()

        def take_effect():
            result = effect()
            self._later(after, lambda: answer(result))

        self._later(before, take_effect)

    def _load(self, _):
        platform = self.platform

        def effect():
            if platform.strikes("failed_load", 0.5):
                return ConnectionError("no answer")
            stored = self.store.load(is_retry=self.start.on_worker and platform.tries > 1)
            return Loaded(platform.run, stored, _TIMES.get(platform.scenario.times, Times.NOTHING))

        return 0.02, 0.02, effect

    def _importcallback(self, _):
        return 0.1, 0, lambda: None

    def _read(self, request):
        platform, wait = self.platform, request.after.total_seconds()
        if not self.start.on_worker and self.dice.random() < 0.2:  # This watcher shares another watcher's read.
            wait *= self.dice.random()
        to_deadline = (request.deadline - at(platform.now)).total_seconds() + 1e-5 if request.deadline else wait + 1
        is_routine = wait < to_deadline
        wait, task_ids = (wait, request.routine_tasks) if is_routine else (max(to_deadline, 0), request.all_tasks)
        requested_at = platform.now + wait
        slow = self.dice.uniform(1, 25) if platform.strikes("slow_read", 0.15) else 0.01
        # The states are read at once, and have long changed when the answer comes.
        stale = self.dice.uniform(1, 25) if platform.strikes("stale_read", 0.25) else 0.01

        def effect():
            unchanged_until = self._kept_back[1] if self._kept_back[0] is request else None
            if platform.strikes("failed_read", 0.3):
                return request.unchanged_at(unchanged_until) if unchanged_until else ConnectionError("no answer")
            can_share = platform.scenario.shares_reads and not self.start.on_worker
            is_shared = can_share and not platform.strikes("failed_read", 0.5)
            has_times = is_shared or platform.scenario.times == "always"
            tasks = self._instances(task_ids, with_times=has_times)
            snapshot = Snapshot(at(requested_at), at(platform.now + stale), tasks, None, has_times, unchanged_until)
            if is_shared and is_routine and not request.is_news(snapshot):
                self._kept_back = request, snapshot.requested_at
                return _KEPT_BACK
            return snapshot

        return wait + slow, stale, effect

    def _readtimes(self, request):
        def effect():
            tasks = dict(request.snapshot.tasks)
            for task_id, (exact,) in self._instances(request.task_ids, with_times=True).items():
                (seen,) = tasks[task_id]
                if self.platform.scenario.times == "durations":
                    if seen.state in ENDED and seen.state == exact.state and exact.end:
                        is_single = len(self.platform.tasks[task_id].tries) == 1
                        tasks[task_id] = [seen._replace(duration=exact.end - exact.start, start_is_first=is_single)]
                elif seen.state and (seen.state not in ENDED or seen.state == exact.state):
                    tasks[task_id] = [exact._replace(state=seen.state)]
            return replace(request.snapshot, tasks=tasks)

        return 0.05, 0.05, effect

    def _readruns(self, request):
        platform = self.platform

        def snapshot(run_id):
            run_platform = platform.runs[run_id]
            instances = self._instances(
                request.task_ids, with_times=platform.scenario.times == "always", run_platform=run_platform
            )
            has_failed = request.with_run_state and not all(task.succeeds for task in run_platform.tasks.values())
            return Snapshot(
                at(platform.now),
                at(platform.now),
                instances,
                "failed" if has_failed and run_platform.scenario.cut_at else None,
            )

        return 0.05, 0.05, lambda: {run_id: snapshot(run_id) for run_id in request.run_ids}

    def _countruns(self, _):
        return (
            0.05,
            0.05,
            lambda: (1, int(self.platform.now - self.platform.began >= self.platform.scenario.next_run_at)),
        )

    def _updaterecord(self, request):
        return 0.05, 0.05, lambda: update_record(self.platform.storage, request)

    def _updatebacklog(self, request):
        platform = self.platform

        def effect():
            if platform.struck.count("failed_variable") < 2 and platform.strikes("failed_variable", 0.5):
                return ConnectionError("no answer")
            before, had_note = (
                dict(platform.storage.variables),
                self._has_note(read_backlog(platform.storage, request.dag_id)),
            )
            backlog = update_backlog(platform.storage, request)
            # A slower watcher, which had read the backlog just before this one's last write, overwrites that.
            if had_note and not self._has_note(backlog) and platform.strikes("failed_variable", 0.5):
                platform.storage.variables = before
            return backlog

        return 0.2, 0.05, effect

    def _has_note(self, backlog):
        return any(note.watcher == self.platform.key for note in backlog.unfinished)

    def _readsilences(self, _):
        def effect():
            silence, silences = self.platform.scenario.silence, list(filter(None, [self.platform.acknowledgement]))
            if silence and silence[0] <= self.platform.now < silence[1] and self.platform.strikes("silenced", 1):
                silences.append(Silence("1", "*", None, at(silence[1]), "maintenance"))
            return silences

        return 0.02, 0.02, effect

    def _fileresults(self, request):
        platform = self.platform

        def effect():
            if platform.strikes("failed_variable", 0.3):
                return ConnectionError("no answer")
            file_results(platform.storage, request)
            return ConnectionError("the answer was lost") if platform.strikes("failed_variable", 0.3) else None

        return 0.05, 0.05, effect

    def _updatehistory(self, request):
        platform = self.platform

        def effect():
            if platform.strikes("failed_history", 0.6):
                return ConnectionError("no answer")
            platform.history = request.change(platform.history)
            return platform.history

        return self.dice.uniform(0.01, 1), 0.02, effect

    def _ask(self, request):
        if request.within:
            return self._ask_for_details(request)

        def effect():
            if not isinstance(request.queries[0], ListTasks) or not self.platform.scenario.has_connection:
                return Misconfigured("there is no Connection")
            if not self.was_refused and self.platform.strikes("failed_read", 0.5):
                self.was_refused = True
                return CannotRead("no answer")
            instances = self._instances([*self.platform.tasks, "sla"], with_times=True)
            return [Page([instance for (instance,) in instances.values()])]

        return 0.02, 0.1, effect

    def _ask_for_details(self, request):
        def effect():
            if not self.platform.scenario.has_connection:
                return Misconfigured("there is no Connection")
            if self.platform.strikes("failed_read", 0.5):
                return CannotRead("no answer")
            failure = TaskFailure(1, 1, error="ValueError")
            return [failure if isinstance(query, GetTaskFailure) else Page([]) for query in request.queries]

        return 0.02, 25 if self.platform.strikes("slow_read", 0.5) else 0.1, effect

    def _compute(self, request):
        return 0, self.dice.uniform(0, 0.5), request.call

    def _awaitlook(self, request):
        to_deadline = (
            (request.deadline - at(self.platform.now)).total_seconds() + 1e-5 if request.deadline else math.inf
        )
        return min(request.after.total_seconds(), to_deadline), 0, lambda: None

    def _readowntask(self, _):
        return 0.02, 0.02, self._own_task

    def _own_task(self):
        return OwnTask(self.platform.state, self.store.is_unchanged())

    def _instances(self, task_ids, *, with_times, run_platform=None):
        run_platform, now = run_platform or self.platform, self.platform.now
        watcher = Instance("sla", state=None if run_platform.state == "cleared" else str(run_platform.state))
        return {
            task_id: [watcher if task_id == "sla" else run_platform.tasks[task_id].at(now, with_times=with_times)]
            for task_id in task_ids
        }

    def _save(self, request):
        platform, sent_unsaved = self.platform, set(self._sent_unsaved)

        def effect():
            begins, ends = platform.scenario.store_outage
            is_down = begins <= platform.now - platform.began < ends and platform.strikes("store_down", 1)
            if is_down or platform.strikes("failed_save", 0.4):
                self._saves_fail_since = min(platform.now, self._saves_fail_since)
                return ConnectionError("no answer")
            if request.only_if_awaiting_worker and not self._own_task().awaits_worker(self.start):
                return self._own_task()
            try:
                self.store.save(request.record)
            except Overtaken as error:
                self._sent_unsaved = set()
                return error
            self._saves_fail_since = math.inf
            platform.unrecorded -= sent_unsaved
            alerts = [alert for sla in request.record.report["slas"] for alert in sla["alerts"]]
            platform.silenced |= {
                alert["alert_id"]
                for alert in alerts
                if {delivery["status"] for delivery in alert["deliveries"]} == {"silenced"}
            }
            platform.known_misses |= {alert["alert_id"] for alert in alerts if alert["event"] == "miss"}

        return self.dice.uniform(0.01, 0.5), 0.02, effect

    def _deliver(self, request):
        platform = self.platform
        is_down = platform.now - platform.began >= platform.scenario.outages[request.recipient.label]
        label = request.recipient.label
        alerts = as_if_sent_apart(request.alert, with_recoveries=not platform.scenario.only_miss_callback)
        platform.attempts += (Call(platform.now, label, alert) for alert in alerts)
        if is_down and platform.strikes("channel_down", 1):
            return 0.1, 0.1, lambda: ConnectionError("503")
        if platform.strikes("hung_callback", 0.3):
            return CALLBACK_TIMEOUT, 0, lambda: TimeoutError("it hung")
        message = request.alert.incident_id, request.alert.alert_id
        if platform.now - self._saves_fail_since >= LONGEST_WAIT_FOR_A_SAVE:
            self._sent_unsaved.add(message)
            platform.unrecorded.add(message)
        return 0.1, 0.1, lambda: platform.calls.extend(Call(platform.now, label, alert) for alert in alerts)


class FailureCallback(Process):
    """The DAG's failure callback. Airflow calls it once, so there is nothing to learn from killing it."""

    def _crashes(self):
        return False

    def _load(self, _):
        times = Times.EXACT if self.platform.scenario.times == "worker" else Times.NOTHING

        def effect():
            stored = self.store.load(is_retry=True)
            if stored and stored.ended:  # The run can be cut short between the watcher's last save and its event.
                self.platform.final_record = self.platform.final_record or copy.deepcopy(stored)
            return Loaded(self.platform.run, stored, times)

        return 0.02, 0.02, effect

    def _save(self, request):
        platform = self.platform

        def effect():
            with mock.patch.object(clock, "now", lambda: at(platform.now)):
                DagCallbackStore(self.store, platform.run, platform.storage).save(request.record)
            platform.final_record = load_record(request.record.report)

        return 0.05, 0.05, effect
