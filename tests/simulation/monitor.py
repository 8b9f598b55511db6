"""The fault simulation of a monitor, over several of its own runs. It is checked against the drawn timeline alone."""

import math
from collections import Counter

from sla_triggers.adapters.monitor_store import MonitorStore
from sla_triggers.model.callbacks import name_of
from sla_triggers.model.metadata import CannotRead
from sla_triggers.monitor.monitor import Monitor
from tests.judge.helpers import T0, a_run, at
from tests.simulation.monitor_scenario import END, POKE, MonitorScenario
from tests.simulation.platform import Platform, Process

#: With no fault, an alert can wait this long for a monitor that is moving between a worker and the triggerer.
PROMPT = 25
#: After the last fault, a monitor is back at work within this long.
SETTLED = 400


class MonitorPlatform(Platform):
    longest, kind = END, Monitor
    #: When a worker first had the edited DAG file.
    edit_seen_at = math.inf

    def new_process(self, start, store=None):
        if start.on_worker and self.scenario.edit and self.now >= self.scenario.edited_at:
            self.plan, self.edit_seen_at = self.scenario.edited_plan, min(self.now, self.edit_seen_at)
        return MonitorProcess(self, start, store or MonitorStore(self.storage, self.key, self.storage))

    def _set_state(self, state):
        super()._set_state(state)
        if state in ("success", "skipped"):
            self.later(2, self._next_run)

    def _next_run(self):
        self.run, self.tries, self.ended_at = a_run(self.now, run_id=f"r{self.now}"), 0, None
        self.key = self.key._replace(run_id=self.run.run_id)
        self._new_try()


class MonitorProcess(Process):
    def _ask(self, request):
        platform, airflow = self.platform, self.platform.scenario.airflow

        def effect():
            if platform.strikes("failed_read", 0.1):
                return CannotRead("no answer")
            airflow.now = at(platform.now)
            return list(map(airflow.answer, request.queries))

        before, after = (
            self.dice.uniform(1, 25) if platform.strikes(one, 0.1) else 0.01 for one in ("slow_read", "stale_read")
        )
        return before, after, effect

    def _updatehistory(self, request):
        """It keeps nothing, so that a learned limit stays the fallback that the truth is drawn with."""
        fails = self.platform.strikes("failed_history", 0.6)
        return 0.5, 0.02, lambda: ConnectionError("no answer") if fails else []


def broken_promises_of_a_monitor(seed):
    """Play one seed. Return what went wrong, and the platform as it ended."""
    platform = MonitorPlatform(MonitorScenario(seed)).play()
    broken = [] if platform.run.run_id != "r1" else ["HARM: the monitor's first run never ended"]
    for callback in map(name_of, platform.scenario.callbacks):
        calls = [one for one in platform.calls if one.callback == callback]
        for check in (_misses_are_true, _no_miss_is_lost, _silences_hold, _doubts_are_told):
            broken += (f"{callback}: {text}" for text in check(platform, calls))
    return broken, platform


def _deadlines(platform, work):
    """The first is as the SLA was written, and the last as it was edited."""
    scenario, deadline = platform.scenario, work.origin + work.limit
    return [deadline, deadline + 600] if scenario.edit == "loosened" and _is_edited(platform, work) else [deadline]


def _is_edited(platform, work):
    return work.sla == platform.scenario.edited["name"]


def _misses(calls):
    """Each miss in each call, with its subject and its deadline."""
    for call in calls:
        for alert in (call.alert, *call.alert.related):
            if alert.event == "miss" and not alert.reminder:
                yield call, alert, (alert.asset or alert.dag_id, (alert.deadline - T0).total_seconds())


def _is_about(platform, work, key):
    return key[0] == work.subject and key[1] in _deadlines(platform, work)


def _misses_are_true(platform, calls):
    scenario = platform.scenario
    for call, alert, key in _misses(calls):
        about = [work for work in scenario.work if _is_about(platform, work, key)]
        if not any(key[1] < min(one.end, call.at) or (one.has_failed and one.end < call.at) for one in about):
            yield f"FALSE: {key} at {call.at:.0f}"
        elif len(about) == 1 and _is_edited(platform, about[0]) and not platform.struck:
            is_void = scenario.edit == "removed" or key[1] != _deadlines(platform, about[0])[-1]
            if is_void and at(platform.edit_seen_at) < alert.noticed_at and platform.edit_seen_at < key[1]:
                yield f"FALSE: {key}, under an SLA that had been {scenario.edit}"


def _no_miss_is_lost(platform, calls):
    scenario, misses = platform.scenario, list(_misses(calls))
    recovered_at = {call.alert.incident_id: call.at for call in calls if call.alert.event == "recovery"}
    for work in scenario.work:
        heard = [(call, key) for call, _, key in misses if _is_about(platform, work, key)]
        deadline = _deadlines(platform, work)[-1]
        # A failure is found by a routine look.
        due_at = max(deadline, work.end + POKE) if work.end <= deadline else deadline
        can_look_at = max(due_at, scenario.faults_end + SETTLED + POKE) if platform.struck else due_at + PROMPT
        is_removed = scenario.edit == "removed" and _is_edited(platform, work) and platform.edit_seen_at < can_look_at
        is_silenced = scenario.silence and work.recovered_at < can_look_at
        is_owed = (work.has_failed or work.end > deadline) and not (is_removed or is_silenced)
        if is_owed and work.hidden_at > can_look_at and not heard:
            yield f"LOST: {work}"
        is_prompt = not (heard and is_owed and work.hidden_at > can_look_at) or heard[0][0].at <= can_look_at
        if not platform.struck and not (is_prompt and max(Counter(key for _, key in heard).values(), default=1) == 1):
            yield f"LATE or TWICE, with no fault: {work}"
        if heard and not scenario.only_miss_callback:
            yield from _recovers(platform, work, heard, recovered_at, misses)


def _recovers(platform, work, heard, recovered_at, misses):
    ids = {call.alert.incident_id for call, _ in heard}
    closed_at = [recovered_at[one] for one in ids if one in recovered_at]
    # With a crash, a miss can be sent and never saved. Nothing shows it afterwards if the SLA or the run has changed.
    is_changed = work.hidden_at < math.inf or (platform.scenario.edit and _is_edited(platform, work))
    if work.recovered_at < END - POKE - SETTLED and not closed_at and not (is_changed and _may_be_unsaved(platform)):
        yield f"LOST: the recovery of {work}"
    is_alone = all(_is_about(platform, work, key) for call, _, key in misses if call.alert.incident_id in ids)
    if closed_at and max(closed_at) < (work.recovered_at if is_alone else min(work.recovered_at, work.end)):
        yield f"FALSE: a recovery while this was still late: {work}"
    if closed_at and max(closed_at) < min(call.at for call, _ in heard):
        yield f"LOST: the recovery came before the miss of {work}"


def _may_be_unsaved(platform):
    return bool({"crash", "two_triggerers", "watcher_cleared", "failed_save"} & set(platform.struck))


def _silences_hold(platform, calls):
    start, end = platform.scenario.silence or (0, 0)
    for call in calls:
        if call.alert.event != "recovery" and start + 6 < call.at < end:
            yield f"NOISE: a {call.alert.event} at {call.at:.0f}, in a silence"


def _doubts_are_told(platform, calls):
    warned, closed = (
        {call.alert.incident_id for call in calls if (call.alert.event, call.alert.reason) == (event, "unverified")}
        for event in ("warning", "recovery")
    )
    # Nothing in Airflow shows afterwards that a monitor was blind, so a warning that was never saved cannot be closed.
    if closed - warned or (warned - closed and not _may_be_unsaved(platform)):
        yield "LOST: an unverified warning, or its recovery"
    if warned and not platform.struck:
        yield "NOISE: an unverified warning, with no fault"
