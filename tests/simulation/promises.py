"""Checks a watcher against the true timeline, for late, false, lost and missing alerts, and for harm to the run."""

import itertools
from collections import Counter, defaultdict

from sla_triggers.judge.alert import id_in_run
from sla_triggers.record.stored_record import dump_record, load_record
from tests.judge.helpers import deadline_of
from tests.simulation.messages import acknowledgements_hold, ids_are_unique, is_unrecorded, warnings_come_first
from tests.simulation.platform import Platform
from tests.simulation.scenario import Scenario

#: With no fault, a miss can wait this long for a watcher that is moving between a worker and the triggerer.
PROMPT = 25
#: After the last fault, a watcher is back at work within this long.
SETTLED = 300
#: Lateness that can pass as met: the grace, and for a task's own limit the two polls that bracket its start and end.
GRACE = {"always": 0, "worker": 0, "durations": 2.1, "never": 2.1}
_STORE_FAULTS = {"failed_load", "failed_save", "store_down", "failed_variable"}


class Work:
    """What can be missed once: an SLA's tasks, or one task with its own limit."""

    def __init__(self, platform, calls, rule, key):
        scenario = platform.scenario
        self.rule, self.key, self.what = rule, key, f"{rule.name} {key}".strip()
        self.tasks = [scenario.tasks[task_id] for task_id in ([key] if key else rule.tasks)]
        self.end, self.succeeds = max(task.end for task in self.tasks), all(task.succeeds for task in self.tasks)
        self.ever_fails = any(task.ever_fails for task in self.tasks)
        limit = (rule.within or rule.learned.fallback).total_seconds()
        # A task's limit counts from its first start, or from its last if the watcher saw it cleared or never saw it.
        self.earliest_deadline = limit + (self.tasks[0].tries[0].start if key else 0)
        self.deadline = limit + (self.tasks[0].tries[-1].start if key else 0)
        incident = id_in_run(platform.run, rule.name, key)
        self.calls = [call for call in calls if call.alert.incident_id == incident]
        self.miss_id = id_in_run(platform.run, rule.name, key, "miss")
        self.callbacks = {recipient.label for recipient in rule.recipients["miss"]}

    def heard(self, event):
        return [call for call in self.calls if call.alert.event == event and not call.alert.reminder]

    @property
    def warned(self):
        """The callbacks that were told that this work could not be verified."""
        return {call.callback for call in self.heard("warning") if call.alert.reason == "unverified"}


def broken_promises(seed):
    """Play one seed. Return what went wrong, and the platform as it ended."""
    platform = Platform(Scenario(seed)).play()
    last = platform
    for has_faults in (True, False):  # The second of the later runs comes after all faults.
        if platform.storage.variables:
            last = Platform(platform.scenario, earlier=last, has_faults=has_faults).play()
            platform.log += last.log
    platform.later_runs = list(last.runs.values())[1:]
    calls = [call for run in last.runs.values() for call in run.calls]
    works = [
        Work(platform, calls, rule, key)
        for rule in platform.plan.rules
        for key in (rule.tasks if rule.since == "task_start" else [""])
    ]
    broken = list(_pipeline_is_unharmed(platform, works)) or [*_never_silent(platform), *_outages_are_retried(platform)]
    checks = _noticed_when_it_happens, _no_false_alarm, _no_lost_alert, _warnings_close, _silences_hold
    for check in () if broken else checks:
        broken += [f"{work.what}: {text}" for work in works for text in check(platform, work)]
    for callback in {call.callback for call in calls}:
        callback_calls = [call for call in calls if call.callback == callback]
        broken += *ids_are_unique(callback_calls), *acknowledgements_hold(platform, callback_calls)
        broken += warnings_come_first(callback_calls) if not _record_was_replaced(platform) else ()
    return broken, platform


def _noticed_when_it_happens(platform, work):
    slack = PROMPT * (2 if work.key else 1)
    expected = set() if platform.struck else work.callbacks
    if set(platform.struck) == {"no_slot"} and not platform.plan.options.starts_on_worker:
        expected = work.callbacks & {"pager"}  # The pager needs no slot, even while the watcher is waiting for one.
    if work.end > work.deadline + slack:
        notified = {call.callback for call in work.heard("miss") if call.at <= work.deadline + slack}
        if expected - notified:
            yield f"LATE: only {sorted(notified)} heard within {slack} s of the deadline"


def _no_false_alarm(platform, work):
    for call in work.heard("miss"):
        if not work.ever_fails and (work.end <= work.earliest_deadline or call.at < work.earliest_deadline):
            yield f"FALSE: a miss at {call.at:.2f}, for work that ended at {work.end:.2f}"
    for call in work.heard("recovery"):
        is_unverified = call.alert.reason == "unverified"
        if not (work.succeeds or is_unverified) or (call.at < work.end and not work.ever_fails):
            yield f"FALSE: a recovery at {call.at:.2f}, for work that had not succeeded"


def _no_lost_alert(platform, work):
    scenario, record = platform.scenario, platform.final_record
    check = deadline_of(record, work.rule.name).checks[work.key]
    # A callback that was given up on is no excuse: a later run's watcher has to reach it.
    records = [run.final_record for run in (platform, *platform.later_runs) if run.final_record]
    given_up = {
        delivery.key
        for record in records
        for delivery in record.outbox.with_status("silenced")
        if not delivery.alert.reminder
    }
    given_up |= {(alert_id, callback) for alert_id in platform.silenced for callback in work.callbacks}
    warned = work.warned | _warned_about_the_watcher(platform)
    if check.outcome == "unknown" and not given_up and warned != work.callbacks:
        yield "LOST: the outcome is unknown, and not everyone was warned"
    if check.outcome == "unknown" and scenario.has_connection and all(len(task.tries) == 1 for task in work.tasks):
        yield "SILENT: the outcome is unknown, though the Connection has the times"
    unreached = {callback for callback in work.callbacks if (work.miss_id, callback) not in given_up} - {
        call.callback for call in work.heard("miss")
    }
    grace = GRACE[scenario.times] + (platform.plan.options.poke_interval.total_seconds() if work.key else 0)
    still_late_afterwards = work.end > max(
        work.deadline, scenario.faults_end + SETTLED
    ) + PROMPT + work.deadline * bool(work.key)
    must_hear = (
        not work.succeeds
        or still_late_afterwards
        or (work.end > work.deadline + grace and (scenario.times in ("always", "worker") or check.outcome != "unknown"))
        or (work.miss_id in platform.known_misses - platform.silenced and not _record_was_replaced(platform))
    )
    if platform.was_cut_short and "failed_read" in platform.struck and check.outcome == "unknown":
        unreached -= warned  # The DAG's failure callback could read nothing, so a warning is all that can be true.
    if must_hear and unreached:
        yield f"LOST: {sorted(unreached)} never heard of work due at {work.deadline:.2f} that ended at {work.end:.2f}"
    if (
        check.outcome == "missed"
        and work.succeeds
        and not (given_up or scenario.only_miss_callback)
        and {call.callback for call in work.heard("recovery")} != work.callbacks
    ):
        yield "LOST: the recovery"
    for call in work.heard("recovery"):
        closes_a_miss = check.outcome == "missed" and call.alert.reason == check.reason
        # A retry that has lost the record of a recovered miss can only find that the work ended unseen.
        closes_a_miss |= check.outcome == "unknown" and call.alert.reason != "unverified" and bool(work.heard("miss"))
        openers = work.heard("miss" if closes_a_miss else "warning")
        if not given_up and not any(opener.callback == call.callback and opener.at <= call.at for opener in openers):
            yield f"LOST: {call.callback} heard the recovery before the miss"
    kinds = [
        (
            alert.event,
            alert.reminder,
            alert.event == "warning" and alert.reason in ("unverified", "predicted") and alert.reason,
        )
        for _, _, alert in work.calls
    ]
    counts = Counter(zip(kinds, (call.callback for call in work.calls), strict=True))
    if scenario.only_miss_callback and any(kind not in ("miss", "unverified") for kind in map(_kind, work.calls)):
        yield "NOISE: the miss callback got what is neither a miss nor an unverified warning"
    # A watcher that is cut short in the middle of a delivery has crashed, as far as that delivery goes.
    was_cut_midway = platform.was_cut_short and any(abs(call.at - scenario.cut_at) < 2 for call in work.calls)
    if not (was_cut_midway or any(run.struck for run in (platform, *platform.later_runs))) and set(counts.values()) - {
        1
    }:
        yield f"TWICE, with no fault: {dict(counts)}"
    apart = [(kind, call.alert.alert_id) for kind, call in zip(kinds, work.calls, strict=True) if not call.alert.digest]
    if len({alert_id for _, alert_id in apart}) != len({kind for kind, _ in apart}):
        yield "TWICE, with another alert_id"


def _record_was_replaced(platform):
    """Airflow deletes a cleared task's XComs, and the slower of two triggerers can overwrite a record."""
    return bool({"two_triggerers", "watcher_cleared"} & set(platform.struck))


def _warnings_close(platform, work):
    """Each warning needs a miss or a recovery after it. ``_no_lost_alert`` checks the recovery of a miss."""
    if platform.scenario.only_miss_callback or not work.heard("warning") or _record_was_replaced(platform):
        return
    followed = {call.callback for call in work.heard("miss") + work.heard("recovery")}
    followed |= _warned_about_the_watcher(platform)  # Then nothing is known of the work, and people are told so.
    is_lost = is_unrecorded(platform, work.calls[0].alert.incident_id)
    if not is_lost and (left := {call.callback for call in work.heard("warning")} - followed):
        yield f"LOST: {sorted(left)} heard a warning, and then no miss and no recovery"


def _kind(call):
    return "unverified" if (call.alert.event, call.alert.reason) == ("warning", "unverified") else call.alert.event


def _warned_about_the_watcher(platform):
    calls = (call for run in (platform, *platform.later_runs) for call in run.calls)
    return {call.callback for call in calls if "no longer watched" in call.alert.summary}


def _outages_are_retried(platform):
    scenario = platform.scenario
    if scenario.lasting == "channel_down":
        by_miss = defaultdict(list)
        for attempt in platform.attempts:
            if attempt.alert.event == "miss" and not attempt.alert.reminder:
                by_miss[attempt.alert.incident_id, attempt.callback].append(attempt.at)
        for key, times in by_miss.items():
            misses = (call for call in platform.calls if call.alert.event == "miss" and not call.alert.reminder)
            has_arrived = any((call.alert.incident_id, call.callback) == key for call in misses)
            times += [] if has_arrived else [platform.ended_at]
            if any(second - first > 300 for first, second in itertools.pairwise(times)):
                yield "LATE: a miss went five minutes with no attempt, while its watcher was there"
    was_warned = any("no triggerer is running" in call.alert.summary and call.at < 600 for call in platform.calls)
    if scenario.lasting == "no_triggerer" and not (was_warned or (platform.was_cut_short and platform.ended_at < 600)):
        yield "SILENT: no triggerer ran, and nobody was told within ten minutes"


def _silences_hold(platform, work):
    start, end = platform.scenario.silence or (0, 0)
    for call in work.calls:
        if call.alert.event != "recovery" and start + 6 < call.at < end:
            yield f"NOISE: a {call.alert.event} at {call.at:.2f}, in a silence"
    dropped = platform.silenced | {
        delivery.alert.alert_id for delivery in platform.final_record.outbox.with_status("silenced")
    }
    if work.miss_id in dropped and not (work.succeeds and work.end <= platform.scenario.faults_end + SETTLED):
        yield "LOST: a silence dropped a miss that was still true when it ended"


def _pipeline_is_unharmed(platform, works):
    scenario = platform.scenario
    # Failed work keeps a watcher until its deadline, in case of a repair.
    over_at = max(
        work.end if not work.ever_fails else max(work.end, work.deadline) + work.deadline * bool(work.key)
        for work in works
    )
    allowed = max(over_at, scenario.faults_end) + (SETTLED if platform.struck else PROMPT)
    if scenario.lasting == "no_triggerer":
        allowed = max(over_at, 600) + 300
    elif scenario.lasting:
        allowed = max(over_at, min(over_at + scenario.retry_for.total_seconds(), scenario.next_run_at)) + 60
    is_calm = set(platform.struck) <= {"channel_down"}
    if platform.was_cut_short and is_calm and scenario.cut_at > over_at + PROMPT:
        yield "HARM: the watcher held a finished run open until it timed out"
    if platform.ended_at is None or platform.ended_at > allowed:
        yield f"HARM: the watcher ended at {platform.ended_at}, and its work at {over_at:.2f}"
    if platform.state == "failed":
        yield "HARM: the watcher failed"
    if platform.idle_on_worker > 0 and not _STORE_FAULTS & set(platform.struck):
        yield f"HARM: a worker slot was held idle for {platform.idle_on_worker:.1f} s"


def _comparable(stored):
    """The packed state lists its sets in any order. The deliveries are in the part that is not packed."""
    return stored and (stored | {"state": vars(load_record(stored)) | {"outbox": load_record(stored).outbox.alerts}})


def _never_silent(platform):
    record = platform.final_record
    if record is None or not (record.closed or (platform.was_cut_short and record.ended)):
        yield "SILENT: the watcher ended, and its record does not say how"
        return
    # Airflow has no conditional write, so the slower of two triggerers can store an older state last.
    is_left_to_others = platform.was_cut_short or record.outbox.undelivered
    if (
        _comparable(platform.stored) != _comparable(dump_record(record))
        and not is_left_to_others
        and "two_triggerers" not in platform.struck
    ):
        yield "SILENT: the watcher ended with unsaved changes"
    if record.outbox.with_status("pending"):
        yield "SILENT: the watcher ended with an alert pending"
    if record.outbox.with_status("failed") and platform.state != "skipped":
        yield "SILENT: an alert is undelivered, and the watcher succeeded"
    is_calm = not {"two_triggerers", "watcher_cleared", "crash"} & {
        fault for run in platform.later_runs for fault in run.struck
    }
    is_calm &= "two_triggerers" not in platform.struck  # The slower triggerer can store an older state.
    if is_calm and any(
        delivery.alert.event == "miss" and not delivery.alert.reminder
        for delivery in load_record(platform.stored).outbox.undelivered
    ):
        yield "SILENT: a later watcher has sent a miss, and reports still show it as undelivered"
    for deadline in record.deadlines.values():
        name = deadline.sla
        if (
            deadline.worst.outcome == "unknown"
            and not record.errors
            and not any(name in warning for warning in record.warnings)
        ):
            yield f"SILENT: {name} is unknown, with no warning"
