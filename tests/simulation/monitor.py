"""The fault simulation of a monitor, over several of its own runs. It is checked against the drawn timeline alone."""

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import timedelta
from unittest import mock

from sla_triggers.adapters.monitor_store import MonitorStore, monitor_key
from sla_triggers.facts.metadata import CannotRead
from sla_triggers.incidents.flapping import OUTAGE_NOTE
from sla_triggers.loop.requests import Loaded
from sla_triggers.monitor.monitor import Monitor
from sla_triggers.spec.callbacks import callback_name
from tests.judge.helpers import T0, a_run, at
from tests.simulation.messages import acknowledgements_hold, ids_are_unique, is_unrecorded, warnings_come_first
from tests.simulation.monitor_results import results_are_true
from tests.simulation.monitor_scenario import END, LAST_CHANGE, POKE, MonitorScenario
from tests.simulation.platform import Platform, Process

#: With no fault, an alert can wait this long for a monitor that is moving between a worker and the triggerer.
PROMPT = 25
#: After the last fault, a monitor is back at work within this long.
SETTLED = 400


class MonitorPlatform(Platform):
    longest, kind = END, Monitor
    #: The moment at which a worker first had the edited DAG file.
    edit_seen_at = math.inf
    #: The monitor can know nothing from before this moment. It had lost its Variable, and also either the run's XCom
    #: or the right to read what it had been watching.
    forgot_at = None

    def play(self):
        #: The ids of the incidents that have been taken to be flapping.
        self.flapping = set()
        if "damaged_store" in self.scenario.faults:
            self.later(self.scenario.damaged_at, self._damage_store)
        return super().play()

    def _damage_store(self):
        """The monitor's Variable is cut short or deleted, and perhaps whatever is running the monitor dies."""
        key = monitor_key(self.run.dag_id)
        if key not in self.storage.variables or not self.strikes("damaged_store", 1):
            return
        self.storage.variables[key] = self.storage.variables[key][: self.dice.choice([0, 200])]
        self.damaged_at = self.now
        if self.dice.random() < 0.7:
            for process in [process for process in self.processes if not process.start.on_worker]:
                process.kill()
                self.on_crash(process)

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
    def __init__(self, platform, start, store):
        super().__init__(platform, start, store)
        self.run = platform.run

    def _own_task(self):
        """A standby can outlast its run."""
        own_task = super()._own_task()
        return own_task if self.run is self.platform.run else replace(own_task, state="success")

    def _load(self, request):
        platform, (before, after, load) = self.platform, super()._load(request)

        def effect():
            result = load()
            if isinstance(result, Loaded) and self.start.after_end and result.stored:
                result = replace(result, run=result.stored.run)
            has_nothing = isinstance(result, Loaded) and not (result.stored and result.stored.run.run_id)
            if has_nothing and "damaged_store" in platform.struck:
                platform.forgot_at = max(platform.now, platform.forgot_at or 0)
                platform.unrecorded |= {(call.alert.incident_id, call.alert.alert_id) for call in platform.calls}
            return result

        return before, after, effect

    def _save(self, request):
        self.platform.flapping |= {key for key, incident in self.loop.record.incidents.items() if incident.flapping}
        return super()._save(request)

    def _ask(self, request):
        platform, airflow, record = self.platform, self.platform.scenario.airflow, self.loop.record

        def effect():
            if platform.strikes("failed_read", 0.1):
                return CannotRead("no answer")
            begins, ends = platform.scenario.rights_outage
            has_lost_rights = begins <= platform.now < ends and platform.strikes("lost_rights", 1)
            if has_lost_rights and "damaged_store" in platform.struck and not record.monitor.first_seen:
                platform.forgot_at = ends + POKE + SETTLED
            airflow.now, airflow.lost_rights = at(platform.now), [platform.scenario.lost_rights] * has_lost_rights
            return list(map(airflow.answer, request.queries))

        before, after = (
            self.dice.uniform(1, 25) if platform.strikes(fault, 0.1) else 0.01 for fault in ("slow_read", "stale_read")
        )
        return before, after, effect

    def _updatehistory(self, request):
        """The history is never stored, so that a learned limit stays the fallback that the truth is drawn with."""
        fails = self.platform.strikes("failed_history", 0.6)
        return 0.5, 0.02, lambda: ConnectionError("no answer") if fails else []


@contextlib.contextmanager
def as_if_large():
    """Have a small monitor look part of the way, save only its changes, and write its results in batches."""
    with (
        mock.patch("sla_triggers.monitor.monitor._AT_ONCE", 1),
        mock.patch("sla_triggers.monitor.monitor._TIME_FOR_OTHERS", timedelta(-1)),
        mock.patch("sla_triggers.record.source_state._FEW_RESULTS", 1),
        mock.patch("sla_triggers.monitor.filing._LARGE_BATCH", 1),
        mock.patch("sla_triggers.adapters.results_store._MISSES_PER_PAGE", 1),
        mock.patch(
            "sla_triggers.record.stored_changes.BaseRecord.is_worth_keeping",
            lambda base: base.written_since < 4 * base.size,
        ),
        mock.patch("sla_triggers.record.stored_changes.BaseRecord.is_large", True),
    ):
        yield


def broken_promises_of_a_monitor(seed):
    """Play one seed. Return what went wrong, and the platform as it ended."""
    platform = MonitorPlatform(MonitorScenario(seed))
    with contextlib.ExitStack() as patches:
        if seed % 3 == 0:
            patches.enter_context(as_if_large())
        if seed % 7 == 1 and platform.scenario.faults:  # Two messages then make a storm.
            patches.enter_context(mock.patch("sla_triggers.incidents.storms.MOST_MESSAGES", 1))
            platform.struck.append("storm")
        platform.play()
    broken = [] if platform.run.run_id != "r1" else ["HARM: the monitor's first run never ended"]
    scenario = platform.scenario
    audiences = {
        name: {(team, callback_name(callback)) for callback in callbacks}
        for name, (team, callbacks) in scenario.audiences.items()
    }
    for audience in sorted(set().union(*audiences.values())):
        calls = [call for call in platform.calls if (call.alert.labels.get("team"), call.callback) == audience]
        covered_work = [work for work in scenario.work if audience in audiences[work.sla]]
        checks = _misses_are_true, _no_miss_is_lost, _incidents_close, _nothing_is_sent_twice, _silences_hold
        checks += _warnings_close, _warnings_are_not_redundant, _only_what_flaps_is_damped, _first_misses_are_withheld
        broken += (f"{audience}: {text}" for check in checks for text in check(platform, calls, covered_work))
    for callback in map(callback_name, scenario.callbacks):
        calls = [call for call in platform.calls if call.callback == callback]
        broken += (
            *_unverified_warnings_close(platform, calls),
            *ids_are_unique(calls),
            *acknowledgements_hold(platform, calls),
        )
        broken += warnings_come_first(calls) if "two_triggerers" not in platform.struck else ()
    broken += results_are_true(platform)
    return broken, platform


def _deadlines(platform, work):
    """Return the deadline as the SLA was written and, if an edit moved it, as it was edited."""
    scenario, deadline = platform.scenario, work.origin + work.limit
    return [deadline, deadline + 600] if scenario.edit == "loosened" and _is_edited(platform, work) else [deadline]


def _is_edited(platform, work):
    return work.sla == platform.scenario.edited["name"]


def _misses(platform, calls):
    """Yield each miss with its call and its key, which is (the SLA's original name, subject, deadline)."""
    for call in calls:
        for alert in (call.alert, *call.alert.related):
            if alert.event == "miss" and not alert.reminder:
                name = platform.scenario.edited["name"] if alert.name == "renamed" else alert.name
                yield call, alert, (name, alert.asset or alert.dag_id, (alert.deadline - T0).total_seconds())


def _is_about(platform, work, key):
    """The first two fields of a miss's key, and of a ``Work``, are the SLA and the subject."""
    return key[:2] == work[:2] and key[2] in _deadlines(platform, work)


def _removed_at(platform, work):
    return platform.edit_seen_at if platform.scenario.edit == "removed" and _is_edited(platform, work) else math.inf


def _misses_are_true(platform, calls, covered_work):
    scenario = platform.scenario
    for call, alert, key in _misses(platform, calls):
        matching = [work for work in covered_work if _is_about(platform, work, key)]
        if not any(key[2] < min(work.end, call.at) or (work.has_failed and work.end < call.at) for work in matching):
            yield f"FALSE: {key} at {call.at:.0f}"
        elif len(matching) == 1 and _is_edited(platform, matching[0]) and not platform.struck:
            is_void = scenario.edit == "removed" or key[2] != _deadlines(platform, matching[0])[-1]
            if is_void and at(platform.edit_seen_at) < alert.noticed_at and platform.edit_seen_at < key[2]:
                yield f"FALSE: {key}, under an SLA that had been {scenario.edit}"


def _no_miss_is_lost(platform, calls, covered_work):
    scenario, misses = platform.scenario, list(_misses(platform, calls))
    for work in covered_work:
        heard = [call for call, _, key in misses if _is_about(platform, work, key)]
        deadline = _deadlines(platform, work)[-1]
        # A failure is found by a routine look.
        due_at = max(deadline, work.end + POKE) if work.end <= deadline else deadline
        can_look_at = max(due_at + PROMPT, scenario.faults_end + SETTLED + POKE if platform.struck else 0)
        is_silenced = scenario.silence and _earliest_recovery(platform, work) < can_look_at
        is_late = (work.has_failed or work.end > deadline) and min(
            work.hidden_at, _removed_at(platform, work)
        ) > can_look_at
        is_forgotten = platform.forgot_at and work.origin < platform.forgot_at
        if not is_late or is_silenced or is_forgotten or _is_a_repeat(platform, work, calls, can_look_at):
            continue
        if _counts_misses(platform, work):
            before = _tick_before(platform, work)
            if before is None or not _is_late(before) or before.origin < (platform.forgot_at or 0):
                continue
        if not heard:
            yield f"LOST: {work}"
        elif not platform.struck and heard[0].at > can_look_at:
            yield f"LATE, with no fault: {work}"


def _counts_misses(platform, work):
    return platform.scenario.tells_only_second_miss and work.sla == "ticks"


def _tick_before(platform, work):
    earlier = (peer for peer in platform.scenario.work if peer[:2] == work[:2] and peer.origin < work.origin)
    return max(earlier, key=lambda peer: peer.origin, default=None)


def _first_misses_are_withheld(platform, calls, covered_work):
    heard = [key for *_, key in _misses(platform, calls)]
    for work in covered_work:
        if _counts_misses(platform, work) and any(_is_about(platform, work, key) for key in heard):
            before = _tick_before(platform, work)
            if before is None or not _is_late(before):
                yield f"NOISE: the first miss in a row was sent, of {work}"


def _only_what_flaps_is_damped(platform, calls, covered_work):
    """Without a fault or an edit, a deadline opens at most one incident. So flapping takes three that went wrong."""
    if platform.struck or platform.scenario.edit:
        return
    for alert in (call.alert for call in calls if call.alert.flapping):
        topics = {(part.name, part.asset or part.dag_id) for part in (alert, *alert.related)}
        near_misses = (work for work in covered_work if work.has_failed or work.end >= work.origin + work.limit - 95)
        if max(Counter(work[:2] for work in near_misses if work[:2] in topics).values(), default=0) < 3:
            yield f"FALSE: {topics} is said to flap"


def _is_a_repeat(platform, work, calls, until):
    """True if this SLA was still late on this subject, in an incident that was heard of lately or acknowledged."""
    missed_at, quiet = min(work.end, work.origin + work.limit), platform.scenario.repeat_after
    earlier = [peer for peer in platform.scenario.work if peer[:2] == work[:2] and peer != work and _is_late(peer)]
    is_still_late = any(
        _seen_by(platform, _latest_recovery(platform, peer)) >= missed_at for peer in earlier if peer.origin < until
    )
    acknowledged = platform.acknowledgement.incident_ids if platform.acknowledgement else ()
    incident_ids = {
        call.alert.incident_id
        for call, alert, key in _misses(platform, calls)
        if key[:2] == work[:2] and not _is_about(platform, work, key)
    }
    for incident_id in incident_ids if is_still_late else incident_ids & platform.flapping:
        incident_calls = [call for call in calls if call.alert.incident_id == incident_id]
        is_open = all(call.at > missed_at for call in incident_calls if call.alert.event == "recovery")
        was_heard = quiet and any(
            call.alert.event == "miss" and missed_at - quiet < call.at < until for call in incident_calls
        )
        if (is_open or is_unrecorded(platform, incident_id)) and (was_heard or incident_id in acknowledged):
            return True
    return False


def _is_late(work):
    return work.has_failed or work.recovered_at > min(work.end, work.origin + work.limit)


def _seen_by(platform, moment):
    """Return the time by which the monitor has surely seen what happened at this moment."""
    is_hindered = set(platform.struck) - {"acknowledged", "silenced", "channel_down", "hung_callback", "failed_history"}
    return max(moment, platform.scenario.faults_end + SETTLED if is_hindered else 0) + POKE + PROMPT


def _later_runs_that_meet(platform, work, limit):
    """Return the ends of the later runs that meet the limit. The rerun of a cleared run is a run too."""
    peers = [peer for peer in platform.scenario.work if peer[:2] == work[:2]]
    ends = [
        peer.end for peer in peers if peer.origin > work.origin and peer.end == peer.recovered_at <= peer.origin + limit
    ]
    return ends + [peer.hidden_at + 20 for peer in peers if work.origin < peer.hidden_at < math.inf]


def _earliest_recovery(platform, work):
    """Return the first moment at which the miss can stop being outstanding."""
    met = _later_runs_that_meet(platform, work, _deadlines(platform, work)[-1] - work.origin)
    superseded = [max(work.end, met_at) for met_at in met] if work.recovered_at > work.end else []
    return min(work.recovered_at, _removed_at(platform, work), *superseded)


def _latest_recovery(platform, work):
    peers = [peer for peer in platform.scenario.work if peer[:2] == work[:2] and peer.hidden_at == math.inf]
    failed_at = max(work.end, _deadlines(platform, work)[-1]) + POKE
    met = [
        peer.end
        for peer in peers
        if peer.origin > failed_at and peer.end == peer.recovered_at <= peer.origin + peer.limit
    ]
    return min(work.recovered_at, _removed_at(platform, work), *met)


def _incidents_close(platform, calls, covered_work):
    scenario, incidents = platform.scenario, defaultdict(list)
    for call, _, key in _misses(platform, calls):
        incidents[call.alert.incident_id] += [(call, work) for work in covered_work if _is_about(platform, work, key)]
    closed_at = {call.alert.incident_id: call.at for call in calls if call.alert.event == "recovery"}
    for incident_id, reported in (
        incidents.items() if not (scenario.only_miss_callback or _callback_was_removed(platform, calls)) else ()
    ):
        works = [work for _, work in reported]
        # Later misses of the same SLAs may have joined the incident.
        joined = [candidate for candidate in covered_work if candidate[:2] in {work[:2] for work in works}]
        late = [work for work in joined if work.recovered_at > min(work.end, work.origin + work.limit)]
        is_over = all(
            _latest_recovery(platform, work) < END - POKE - SETTLED or work.origin > LAST_CHANGE for work in late
        )
        # A monitor that has lost its state can open a closed incident anew, and keep it open because it flaps.
        if incident_id in closed_at and incident_id in platform.flapping and "damaged_store" in platform.struck:
            works = [work for call, work in reported if call.at <= closed_at[incident_id]]
        if incident_id not in closed_at:
            # A flapping incident stays open for an hour after the last change, which is past the simulation's end.
            if is_over and not (is_unrecorded(platform, incident_id) or incident_id in platform.flapping):
                yield f"LOST: the recovery of {works}"
        elif closed_at[incident_id] < min(call.at for call, _ in reported):
            yield f"LOST: the recovery came before the miss of {works}"
        elif not is_unrecorded(platform, incident_id) and (
            late := [
                work
                for work in works
                if closed_at[incident_id] < _earliest_recovery(platform, work)
                and not _has_left_its_storm(platform, incidents, work)
            ]
        ):
            yield f"FALSE: a recovery while this was still late: {late}"
    opened = {call.alert.incident_id for call in calls if call.alert.event != "recovery"}
    if closed_at.keys() - opened:
        yield "LOST: a recovery of an incident that it was never told of"


def _has_left_its_storm(platform, incidents, work):
    """When a storm closes for what has recovered, what is still late is told again in a new incident."""
    calls_on_subject = [
        call for reported in incidents.values() for call, reported_work in reported if reported_work[:2] == work[:2]
    ]
    return "storm" in platform.struck and any(
        "This one is still late" in call.alert.summary for call in calls_on_subject
    )


def _callback_was_removed(platform, calls):
    """A plain callback that has left the DAG file together with its SLA cannot be called any more."""
    remaining = {"pager", *(recipient.label for recipient in platform.scenario.edited_plan.recipients)}
    return calls and calls[0].callback not in remaining


def _early_warnings(calls):
    return [call for call in calls if call.alert.event == "warning" and call.alert.reason != "unverified"]


def _warnings_close(platform, calls, covered_work):
    """Check the incidents that have had only warnings. ``_incidents_close`` checks those with a miss."""
    if _callback_was_removed(platform, calls):
        return
    followed_up = {call.alert.incident_id for call in calls if call.alert.event != "warning"}
    for call in _early_warnings(calls):
        incident_id, deadline = call.alert.incident_id, (call.alert.deadline - T0).total_seconds()
        if (
            incident_id not in followed_up | platform.flapping
            and deadline < END - POKE - SETTLED
            and not is_unrecorded(platform, incident_id)
        ):
            yield f"LOST: the warning at {call.at:.0f} was followed by no miss and no recovery"


def _warnings_are_not_redundant(platform, calls, covered_work):
    if platform.struck or platform.scenario.edit:
        return
    warnings, quiet = _early_warnings(calls), platform.scenario.repeat_after or 0
    for first, second in itertools.combinations(warnings, 2):
        if first.alert.asset and abs(first.at - second.at) < 1:
            yield f"NOISE: two warnings for one cause at {second.at:.0f}"
    for warning in warnings:
        topic = warning.alert.name, warning.alert.asset or warning.alert.dag_id
        for miss, _, key in _misses(platform, calls):
            works = [work for work in covered_work if _is_about(platform, work, key)]
            is_late = any(_earliest_recovery(platform, work) > warning.at for work in works)
            if key[:2] == topic and is_late and miss.at < warning.at < miss.at + quiet - PROMPT:
                yield f"NOISE: a warning of {topic} at {warning.at:.0f}, while its incident was open"


def _nothing_is_sent_twice(platform, calls, covered_work):
    if platform.struck:
        return
    # The end of flapping in an outage is told with a miss that may have been sent before: once, and an hour later.
    outages = [call for call in calls if OUTAGE_NOTE in call.alert.summary]
    misses = list(_misses(platform, [call for call in calls if call not in outages]))
    outage_keys = [key for *_, key in _misses(platform, outages)]
    if len(set(outage_keys)) < len(outage_keys):
        yield "TWICE, an outage"
    for outage in outages:
        first = next(call for call in calls if call.alert.incident_id == outage.alert.incident_id)
        if first is not outage and outage.at - first.at < 3600 - PROMPT:
            yield f"NOISE: an outage at {outage.at:.0f}, within an hour of its incident's first message"
    recoveries = [call for call in calls if call.alert.event == "recovery"]
    if len({key for *_, key in misses}) < len(misses) or len({call.alert.incident_id for call in recoveries}) < len(
        recoveries
    ):
        yield "TWICE, with no fault"
    for (first, miss, key), (second, later_miss, later_key) in itertools.combinations(misses, 2):
        is_closed = any(
            call.alert.incident_id == first.alert.incident_id and call.at < second.at + PROMPT for call in recoveries
        )
        works = [work for work in covered_work if _is_about(platform, work, key)]
        is_soon = second.at - first.at < (platform.scenario.repeat_after or 0) - PROMPT
        is_still_late = any(_earliest_recovery(platform, work) > second.at for work in works)
        if key[:2] == later_key[:2] and first is not second and not (is_closed or platform.scenario.only_miss_callback):
            if first.alert.incident_id != second.alert.incident_id and is_still_late:
                yield f"NOISE: two open incidents of {key[:2]}"
            elif is_soon and is_still_late and _cause_kind(miss) == _cause_kind(later_miss):
                yield f"NOISE: {key[:2]} again, before repeat_after"
        elif (
            key[1:] == later_key[1:]
            and key[1].startswith("asset")
            and first is not second
            and not platform.scenario.edit
        ):
            yield f"NOISE: two messages for one cause of {key[1]}"


def _cause_kind(miss):
    return miss.cause and miss.cause.kind


def _silences_hold(platform, calls, covered_work):
    start, end = platform.scenario.silence or (0, 0)
    for call in calls:
        if call.alert.event != "recovery" and start + 6 < call.at < end:
            yield f"NOISE: a {call.alert.event} at {call.at:.0f}, in a silence"


def _unverified_warnings_close(platform, calls):
    warned, closed = (
        {call.alert.incident_id for call in calls if (call.alert.event, call.alert.reason) == (event, "unverified")}
        for event in ("warning", "recovery")
    )
    still_open = [incident_id for incident_id in warned - closed if not is_unrecorded(platform, incident_id)]
    if closed - warned or (still_open and not _callback_was_removed(platform, calls)):
        yield "LOST: an unverified warning, or its recovery"
    if warned and not set(platform.struck) - {"acknowledged", "silenced", "channel_down", "hung_callback"}:
        yield "NOISE: an unverified warning, with no fault"
