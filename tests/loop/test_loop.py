"""Single stories through the real loop, on the fault simulation's platform with only the fault that they name."""

import math
import re
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from sla_triggers import Sla
from sla_triggers.adapters.variables import read_backlog, update_backlog
from sla_triggers.loop.loop import WatchLoop
from sla_triggers.loop.requests import (
    Deliver,
    End,
    HandOff,
    Load,
    Loaded,
    OwnTask,
    ReadSilences,
    Save,
    SleepUntil,
    Start,
    StartReason,
    UpdateBacklog,
)
from sla_triggers.loop.source import Redelivery
from sla_triggers.record.handover import after_redelivery
from sla_triggers.record.report import REPORT_KEY
from sla_triggers.record.stored_record import dump_record, load_record
from sla_triggers.spec.choices import Place
from sla_triggers.spec.plan import Options
from sla_triggers.spec.planning import build_plan
from sla_triggers.spec.sla import resolve_slas
from sla_triggers.watcher.watcher import Watcher
from tests.judge.helpers import T0, a_run, at, graph, names
from tests.simulation.platform import Platform, Process
from tests.simulation.scenario import PAGER, Scenario, Task, Try, team


def story(slas, *tries, fault=None, until=0, shape=None, retry_for=900, **options):
    scenario = Scenario(0)
    scenario.times, scenario.retry_for = "never", timedelta(seconds=retry_for)
    scenario.faults, scenario.faults_end = {fault}, until
    scenario.history = scenario.lasting = scenario.cut_at = None
    scenario.has_connection, scenario.shares_reads, scenario.next_run_at = False, False, math.inf
    scenario.outages, scenario.silence = {"pager": 0, "team": 0}, (0, until) if fault == "silenced" else None
    scenario.tasks = {name: Task(name, [Try(*task_try)]) for name, task_try in zip("ab", tries, strict=False)}
    scenario.plan = build_plan(resolve_slas(slas, Sla()), shape or graph(*scenario.tasks), Options(**options))
    return Platform(scenario)


def sla_calling(callback, within="30s", **keywords):
    return Sla(within, on_sla_miss_callback=callback, on_sla_recovery_callback=callback, **keywords)


def worker_visits(platform):
    return sum(line.endswith("is running") for line in platform.log)


@pytest.mark.parametrize(("callback", "most_visits"), [(PAGER, 4), (team, 14)])
def test_a_miss_outlasts_an_outage_and_its_recovery_follows_it(callback, most_visits):
    platform = story(sla_calling(callback), (1, 60, "success"), fault="channel_down", until=330).play()
    assert [call.alert.event for call in platform.calls] == ["miss", "recovery"]
    assert 330 < platform.calls[0].at < 395
    assert (platform.state, platform.idle_on_worker) == ("success", 0)
    assert worker_visits(platform) <= most_visits


def redeliver(platform):
    loop = WatchLoop(Redelivery, platform.plan, Start(Place.WORKER, StartReason.REDELIVERY))
    sent, now = [], at(platform.now)
    while not isinstance(request := loop.next_request(now), End):
        if isinstance(request, Load):
            loop.receive(request, Loaded(platform.run, load_record(platform.stored)), now)
        elif isinstance(request, ReadSilences):
            loop.receive(request, [], now)
        elif isinstance(request, (Deliver, Save)):
            loop.receive(request, None, now)
            sent += [(request.alert.event, request.alert.alert_id)] if isinstance(request, Deliver) else []
    platform.storage.set_xcom(platform.key, REPORT_KEY, dump_record(loop.record))
    update_backlog(platform.storage, UpdateBacklog("sales", after_redelivery(loop.record).apply))
    return sent


def test_after_retry_for_both_stay_undelivered_until_they_are_redelivered_in_order():
    platform = story(sla_calling(team), (1, 60, "success"), fault="channel_down", until=9999, retry_for=100).play()
    miss, recovery = platform.final_record.outbox.deliveries
    assert (platform.calls, platform.state, 160 < platform.ended_at < 175) == ([], "skipped", True)
    assert (miss.status, recovery.status, recovery.attempts) == ("failed", "failed", 0)
    assert redeliver(platform) == [("miss", miss.alert.alert_id), ("recovery", recovery.alert.alert_id)]
    assert redeliver(platform) == []
    assert Platform(platform.scenario, earlier=platform, has_faults=False).play().calls == []


@pytest.mark.parametrize("callback", [PAGER, team])
def test_a_miss_is_retried_for_as_long_as_its_watcher_is_there_and_says_that_it_is_late(callback):
    platform = story(sla_calling(callback), (1, 3 * 3600, "success"), fault="channel_down", until=1230).play()
    miss, _ = platform.calls
    assert 1230 < miss.at < 1530
    assert re.match(r"Delivered 2\dm(\d+s)? late: sales: a is still running", miss.alert.summary)


def test_a_channel_that_comes_back_gets_the_miss_and_only_the_latest_reminder():
    platform = story(
        sla_calling(PAGER, remind_every="10m"), (1, 4000, "success"), fault="channel_down", until=3700
    ).play()
    assert sorted(call.alert.reminder for call in platform.calls if call.alert.event == "miss") == [0, 6]


def attempt_times(run_id):
    platform = story(sla_calling(PAGER), (1, 600, "success"), fault="channel_down", until=500)
    platform.run = a_run(run_id=run_id)
    platform.key, platform.runs = platform.run.watcher, {run_id: platform}
    return [attempt.at for attempt in platform.play().attempts]


def test_watchers_that_miss_together_do_not_retry_in_step():
    attempts = [attempt_times(f"r{number}") for number in range(20)]
    assert max(times[0] for times in attempts) - min(times[0] for times in attempts) < 0.5
    assert len({round(times[8]) for times in attempts}) >= 12


@pytest.mark.parametrize("callback", [PAGER, team])
def test_a_warning_that_is_still_being_retried_is_dropped_once_its_miss_is_raised(callback):
    sla = sla_calling(callback, "60s", warn_before="30s", on_sla_warning_callback=callback)
    platform = story(sla, (1, 300, "success"), fault="channel_down", until=70).play()
    assert "warning" in {attempt.alert.event for attempt in platform.attempts}
    assert ([call.alert.event for call in platform.calls], platform.state) == (["miss", "recovery"], "success")


def test_a_warning_that_nobody_is_to_hear_has_no_recovery():
    platform = story(sla_calling(PAGER, "60s", warn_before="30s"), (1, 50, "success")).play()
    assert (platform.calls, [alert.event for alert in platform.final_record.outbox.alerts]) == ([], ["warning"])


def later_run(platform, **keywords):
    return Platform(platform.scenario, earlier=platform, **keywords).play()


@pytest.mark.parametrize("callback", [PAGER, team])
def test_a_watcher_gives_way_to_a_waiting_run_whose_watcher_then_sends_the_alert(callback):
    platform = story(Sla("10s", on_sla_miss_callback=callback), (1, 18, "success"), fault="channel_down", until=9999)
    platform.scenario.next_run_at = 5
    assert (platform.play().ended_at < 60, platform.state, platform.calls) == (True, "skipped", [])
    second = later_run(platform, has_faults=False)
    assert [(call.alert.run_id, call.alert.event) for call in second.calls] == [("r1", "miss")]
    assert (second.state, load_record(platform.stored).outbox.undelivered) == ("success", [])
    assert later_run(second, has_faults=False).calls == []


def test_a_healthy_run_is_not_held_open_for_an_earlier_runs_alert():
    platform = story(sla_calling(team), (1, 10, "failed"), fault="channel_down", until=9999).play()
    second = later_run(platform)
    assert (second.state, len(second.attempts), second.ended_at - second.began < 30) == ("success", 1, True)


def runs_every(days, first, count, **keywords):
    runs = [first]
    for _ in range(count):
        runs[-1].now += days * 86400
        runs.append(later_run(runs[-1], **keywords))
    return runs[1:]


@pytest.mark.parametrize("days", [7, 31, 366])
@pytest.mark.parametrize("fault", ["channel_down", "silenced"])
def test_an_undelivered_alert_reaches_the_next_run_however_far_away_that_is(fault, days):
    platform = story(Sla("1h", on_sla_miss_callback=PAGER), (1, 10, "failed"), fault=fault, until=9999).play()
    second, third = runs_every(days, platform, 2, has_faults=False)
    assert [[call.alert.run_id for call in run.calls] for run in (platform, second, third)] == [[], ["r1"], []]


@pytest.mark.parametrize(("days", "runs_that_try"), [(5, 4), (31, 3)])
def test_a_dead_channel_is_tried_for_a_week_and_then_by_three_more_runs(days, runs_that_try):
    platform = story(sla_calling(team), (1, 60, "success"), fault="channel_down", until=9999).play()
    runs = runs_every(days, platform, runs_that_try + 1)
    assert [bool(run.attempts) for run in runs] == [True] * runs_that_try + [False]
    assert read_backlog(platform.storage, "sales").undelivered == ()


@pytest.mark.parametrize("is_repaired", [False, True])
def test_a_monthly_dags_next_run_closes_an_incident_that_was_repaired_and_forgets_another(is_repaired):
    platform = story(sla_calling(PAGER), (1, 10, "failed"))
    if is_repaired:
        platform.tasks["a"].tries.append(Try(200, 220, "success"))
    (second,) = runs_every(31, platform.play(), 1, has_faults=False)
    assert [call.alert.event for call in second.calls] == ["recovery"] * is_repaired
    assert read_backlog(platform.storage, "sales").incidents == ()


def test_a_callback_that_was_corrected_since_gets_what_the_broken_one_did_not():
    platform = story(Sla("1h", on_sla_miss_callback=PAGER), (1, 10, "failed"), fault="channel_down", until=9999).play()
    platform.scenario.plan = story(Sla("1h", on_sla_miss_callback=team), (1, 2, None)).plan
    assert [(call.callback, call.alert.run_id) for call in later_run(platform, has_faults=False).calls] == [
        ("team", "r1")
    ]


@pytest.mark.parametrize(("count", "messages"), [(20, 20), (21, 1)])
def test_more_than_twenty_alerts_that_were_left_go_as_one_message(count, messages):
    slas = [sla_calling(PAGER, "1h", name=f"sla{number}") for number in range(count)]
    platform = story(slas, (1, 10, "failed"), fault="channel_down", until=9999, retry_for=0).play()
    calls = later_run(platform, has_faults=False).calls
    assert (len(calls), sum(1 + len(call.alert.related) for call in calls)) == (messages, count)
    assert ("21 alerts of sales could not be delivered" in calls[0].alert.summary) == (count == 21)
    assert load_record(platform.stored).outbox.undelivered == []


def test_what_a_watcher_owed_when_a_person_ended_it_is_sent_by_the_next():
    platform = story(sla_calling(PAGER), (1, 100, "success"), fault="channel_down", until=9999)
    platform.later(80, lambda: platform._set_state("success"))
    calls = later_run(platform.play(), has_faults=False).calls
    assert [(call.alert.run_id, call.alert.event) for call in calls] == [("r1", "miss"), ("r1", "recovery")]


@pytest.mark.parametrize("starts_on_worker", [False, True])
def test_a_miss_outlasts_a_clear_of_its_run_and_gets_its_recovery(starts_on_worker):
    platform = story(sla_calling(PAGER), (1, 10, "failed"), starts_on_worker=starts_on_worker).play()
    rerun = Platform(platform.scenario, earlier=platform)
    rerun.run, rerun.key, rerun.runs = a_run(rerun.began), platform.key, {"r1": rerun}
    (recovery,) = rerun.play().calls
    assert (recovery.alert.event, recovery.alert.incident_id) == ("recovery", platform.calls[0].alert.incident_id)
    assert (rerun.stored["slas"][0]["outcome"], rerun.storage.get_xcom(rerun.key, "sla_missed")) == ("missed", True)


@pytest.mark.parametrize(("seconds", "slots"), [(300, 0), (7000, 1)])
def test_the_check_for_a_triggerer_costs_a_long_run_one_slot_and_a_short_run_none(seconds, slots):
    platform = story(sla_calling(team, "2h"), (1, seconds, "success")).play()
    assert (worker_visits(platform), platform.calls) == (slots, [])


def test_with_no_triggerer_the_miss_callback_is_warned_and_a_finished_run_is_let_go():
    platform = story(Sla("2h", on_sla_miss_callback=team), (1, 3, "success"), fault="no_triggerer", until=9999)
    platform.scenario.lasting = "no_triggerer"
    (call,) = platform.play().calls
    assert (call.alert.reason, "Start `airflow triggerer`" in call.alert.summary) == ("unverified", True)
    assert platform.ended_at < 400


def test_a_trigger_whose_task_has_moved_on_never_yields_an_event_that_ends_a_task(monkeypatch):
    exits = []
    monkeypatch.setattr(Platform, "on_exit", lambda _, process, request: exits.append(request))
    for own_task in (OwnTask("deferred", True), OwnTask("deferred", False), OwnTask(None, True)):
        monkeypatch.setattr(Process, "_own_task", lambda _, own_task=own_task: own_task)
        platform = story(sla_calling(PAGER), (1, 10, "success"))
        platform.longest = 20
        platform.play()
    assert list(map(type, exits)) == [End, HandOff, HandOff]


def test_a_miss_is_delivered_though_its_unnamed_sla_was_edited_while_it_waited_for_a_worker():
    other = partial(team)
    platform = story([sla_calling(team), sla_calling(other, "1h")], (1, 60, "success"))
    edited = story([sla_calling(team, "2h"), sla_calling(other, "3h")], (1, 60, "success")).plan
    sla_names, deliver = [], Process._deliver

    def note_and_deliver(self, request):
        sla_names.append(request.sla_name)
        return deliver(self, request)

    platform.later(30.5, lambda: setattr(platform, "plan", edited))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Process, "_deliver", note_and_deliver)
        platform.play()
    assert [(call.alert.name, call.alert.event) for call in platform.calls] == [
        ("run within 30s", "miss"),
        ("run within 30s", "recovery"),
    ]
    assert sla_names == ["run within 2h"] * 2


def test_a_worker_that_cannot_read_the_record_leaves_and_comes_back():
    start = Start(Place.WORKER, StartReason.HANDED_OFF, run_started_at=T0)
    loop = WatchLoop(Watcher, story(sla_calling(team), (1, 2, None)).plan, start)
    now = at(40)
    while not isinstance(request := loop.next_request(now), HandOff):
        if isinstance(request, SleepUntil):
            now = request.moment
        elif isinstance(request, Load):
            loop.receive(request, ConnectionError(), now)
    assert (request.only_wait, request.trigger_fails, now < at(60), request.moment - now) == (
        True,
        False,
        True,
        timedelta(minutes=1),
    )


def test_a_short_limit_on_a_task_that_starts_hours_in_costs_a_handful_of_worker_visits():
    platform = story(sla_calling(team, "2m", watch="a", since="task_start"), (6 * 3600, 6 * 3600 + 60, "success"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Platform, "longest", 10**5)
        platform.play()
    assert (platform.state, platform.calls) == ("success", [])
    assert worker_visits(platform) <= 5


def test_a_failed_root_outside_the_watched_tasks_is_read_before_the_alert():
    tries = (1, 12, "failed"), (12, 12, "upstream_failed")
    (call,) = story(sla_calling(PAGER, "1h", watch="b"), *tries, shape=graph("a b")).play().calls
    assert (names(call.alert.tasks), names(call.alert.blocking)) == (["b"], ["a"])


def test_a_run_that_starts_after_its_deadline_gets_the_blame_for_the_late_alert():
    platform = story(sla_calling(PAGER, since="scheduled_start"), (1, 60, "success"))
    platform.run = a_run(scheduled_start=at(-630))
    assert platform.play().calls[0].alert.summary.endswith("because the run started only 10m after the deadline.")


def test_a_secret_in_the_error_of_a_deadline_is_masked():
    plan = story(Sla(deadline=print), (1, 2, None)).plan
    loop = WatchLoop(Watcher, plan, Start(Place.WORKER, StartReason.NEW), lambda text: text.replace("hunter2", "***"))
    loop.receive(loop.next_request(T0), Loaded(a_run(), None), T0)
    loop.receive(loop.next_request(T0), ValueError("the password hunter2 is wrong"), T0)
    loop.next_request(T0)
    assert loop.record.errors[0].endswith("the password *** is wrong")


@pytest.mark.parametrize("callback", [PAGER, team])
def test_what_is_still_late_when_a_silence_ends_alerts_then_and_what_recovered_sends_nothing(
    callback,
):  # healthchecks 451
    late = story(sla_calling(callback, remind_every="20m"), (1, 4000, "success"), fault="silenced", until=3600).play()
    assert [(call.alert.event, round(call.at, -1)) for call in late.calls] == [
        ("miss", 3600),
        ("recovery", pytest.approx(4000, abs=10)),
    ]
    assert late.calls[0].alert.summary.startswith("Held until now by a silence (maintenance): sales: a is still")

    recovered = story(sla_calling(callback), (1, 100, "success"), fault="silenced", until=3600).play()
    assert (recovered.calls, recovered.state, recovered.stored["slas"][0]["outcome"]) == ([], "success", "missed")
    assert recovered.ended_at < 120


@pytest.mark.parametrize("is_repaired", [False, True])
def test_a_failed_run_ends_in_a_silence_and_the_next_watcher_sends_its_miss_unless_it_was_repaired(is_repaired):
    failed = story(sla_calling(PAGER), (1, 10, "failed"), fault="silenced", until=600)
    if is_repaired:
        failed.tasks["a"].tries.append(Try(200, 220, "success"))
    assert (failed.play().calls, failed.ended_at < 30) == ([], True)
    heard = [call.alert for call in Platform(failed.scenario, earlier=failed).play().calls]
    expected = [] if is_repaired else [("failed", "Held until now")]
    assert [(alert.reason, alert.summary[:14]) for alert in heard] == expected


@pytest.mark.parametrize("callback", [PAGER, team])
def test_the_silences_that_were_last_read_hold_while_they_cannot_be_read(monkeypatch, callback):
    read = Process._readsilences

    def read_until_the_miss(self, request):
        return read(self, request) if self.platform.now < 50 else (5, 0, TimeoutError)

    monkeypatch.setattr(Process, "_readsilences", read_until_the_miss)
    platform = story(sla_calling(callback), (1, 900, "success"), fault="silenced", until=600).play()
    assert ([call.alert.event for call in platform.calls], 600 <= platform.calls[0].at < 620) == (
        ["miss", "recovery"],
        True,
    )


def test_silences_that_cannot_be_read_hold_nothing(monkeypatch):
    monkeypatch.setattr(Process, "_readsilences", lambda *_: (5, 0, TimeoutError))
    platform = story(sla_calling(PAGER), (1, 100, "success")).play()
    assert [call.alert.event for call in platform.calls] == ["miss", "recovery"]
    assert platform.stored["warnings"][0].startswith("Silences could not be read")


def test_a_history_that_hangs_or_fails_never_costs_the_deadlines_own_alert(monkeypatch):
    monkeypatch.setattr(Process, "_updatehistory", lambda *_: (120, 0, TimeoutError))
    platform = story([sla_calling(PAGER, predict=True), sla_calling(PAGER, "auto")], (1, 500, "success")).play()
    assert [(call.alert.event, round(call.at, -1)) for call in platform.calls] == [("miss", 30), ("recovery", 500)]
    assert platform.stored["warnings"][0].startswith("The history could not be read")


def test_a_watcher_that_is_learning_stays_to_add_its_run_to_the_history():
    platform = story(sla_calling(PAGER, "auto"), (20, 120, "success")).play()
    (run,), (sla,) = platform.history, platform.stored["slas"]
    assert (sla["outcome"], sla["reason"][:8], worker_visits(platform)) == ("void", "learning", 0)
    assert run.tasks["a"].longest == pytest.approx(100, abs=5)
    assert story(sla_calling(PAGER, "auto"), (20, 120, "failed")).play().history == []


def test_a_record_keeps_only_its_latest_reminders():
    platform = story(sla_calling(PAGER, remind_every="10s"), (1, 600, "success")).play()
    assert [call.alert.reminder for call in platform.calls[:-1]] == list(range(57))
    assert len(platform.stored["slas"][0]["alerts"]) == 5


@pytest.mark.parametrize("since", ["run_start", "task_start"])
def test_a_held_failure_is_not_judged_by_a_read_that_left_its_task_out(since):
    slas = [sla_calling(PAGER, "1h", watch="a", since=since, if_failed="miss"), sla_calling(PAGER, "1h", watch="b")]
    platform = story(slas, (1, 20, "failed"), (1, 300, "success"), fault="silenced", until=100).play()
    assert [(call.alert.event, call.alert.reason, call.at >= 100) for call in platform.calls] == [
        ("miss", "failed", True)
    ]


def test_silences_are_read_just_before_a_deadline_so_that_the_miss_does_not_wait_for_them(monkeypatch):
    reads, read = [], Process._readsilences

    def note_and_read(self, request):
        reads.append(self.platform.now)
        return read(self, request)

    monkeypatch.setattr(Process, "_readsilences", note_and_read)
    miss, _ = story(sla_calling(PAGER), (1, 60, "success")).play().calls
    assert [round(moment) for moment in reads if moment < miss.at] == [28]
    reads.clear()
    assert (story(sla_calling(PAGER), (1, 15, "success")).play().calls, reads) == ([], [])


@pytest.mark.parametrize(("deaths", "heard"), [(3, ["miss"]), (9, [])])
def test_an_alert_in_whose_callback_three_workers_died_gets_one_more_try(monkeypatch, deaths, heard):
    deliver, died = Process._deliver, []

    def die_or_deliver(self, request):
        if len(died) == deaths:
            return deliver(self, request)
        died.append(request)
        self.kill()
        self.platform.on_crash(self)
        return 0, 0, lambda: None

    monkeypatch.setattr(Process, "_deliver", die_or_deliver)
    runs = [story(Sla("30s", on_sla_miss_callback=team), (1, 60, "success")).play()]
    for _ in range(2):
        runs.append(Platform(runs[0].scenario, earlier=runs[-1]).play())
    assert ([call.alert.event for run in runs for call in run.calls], len(died)) == (heard, min(deaths, 4))


@pytest.mark.parametrize("is_killed", [False, True])
def test_where_a_killed_task_is_not_retried_the_next_watcher_sends_its_miss(monkeypatch, is_killed):
    def die(self, _):
        self.kill()
        self.platform._set_state("failed")
        return 0, 0, lambda: None

    platform = story(Sla("30s", on_sla_miss_callback=team), (1, 60, "success"), starts_on_worker=True)
    platform.new_process = lambda start, store=None: Process(
        platform, replace(start, is_retried_if_killed=not start.on_worker), store
    )
    with monkeypatch.context() as patch:
        if is_killed:
            patch.setattr(Process, "_deliver", die)
        platform.play()
    assert [len(run.calls) for run in (platform, later_run(platform))] == ([0, 1] if is_killed else [1, 0])
    assert read_backlog(platform.storage, "sales").unfinished == ()


def test_workers_that_die_far_apart_in_an_outage_do_not_end_the_retries(monkeypatch):
    deliver, attempts = Process._deliver, iter(["dies", "fails"] * 4)

    def die_fail_or_deliver(self, request):
        if (attempt := next(attempts, None)) is None:
            return deliver(self, request)
        if attempt == "dies":
            self.kill()
            self.platform.on_crash(self)
        return 0, 0, lambda: ConnectionError("503")

    monkeypatch.setattr(Process, "_deliver", die_fail_or_deliver)
    run = story(Sla("30s", on_sla_miss_callback=team), (1, 600, "success")).play()
    assert [call.alert.event for call in run.calls] == ["miss"]
