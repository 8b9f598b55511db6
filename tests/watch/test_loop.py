"""Single stories through the real loop, on the fault simulation's platform with only the fault that they name."""

from datetime import timedelta
from functools import partial

import pytest

from sla_triggers import Sla
from sla_triggers.formats.record import REPORT_KEY, dump_record, load_record
from sla_triggers.model.choices import Place
from sla_triggers.model.plan import Options
from sla_triggers.model.planning import build_plan
from sla_triggers.model.sla import complete
from sla_triggers.watch.loop import WatchLoop
from sla_triggers.watch.messages import Deliver, End, HandOff, Load, Loaded, Save, SleepUntil, Start, StartReason
from tests.judge.helpers import T0, a_run, at, graph, names
from tests.simulation.platform import Platform, Process
from tests.simulation.scenario import PAGER, Scenario, Task, Try, team


def story(slas, *tries, fault=None, until=0, shape=None, retry_for=900, **options):
    scenario = Scenario(0)
    scenario.times, scenario.retry_for = "never", timedelta(seconds=retry_for)
    scenario.faults, scenario.faults_end = {fault}, until
    scenario.outages = {"pager": 0, "team": 0}
    scenario.tasks = {name: Task(name, [Try(*one)]) for name, one in zip("ab", tries, strict=False)}
    scenario.plan = build_plan(complete(slas, Sla()), shape or graph(*scenario.tasks), Options(**options))
    return Platform(scenario)


def told(callback, within="30s", **keywords):
    return Sla(within, on_sla_miss_callback=callback, on_sla_recovery_callback=callback, **keywords)


def visits(platform):
    return sum(line.endswith("is running") for line in platform.log)


@pytest.mark.parametrize(("callback", "most_visits"), [(PAGER, 4), (team, 14)])
def test_a_miss_outlasts_an_outage_and_its_recovery_follows_it(callback, most_visits):
    platform = story(told(callback), (1, 60, "success"), fault="channel_down", until=330).play()
    assert [call.alert.event for call in platform.calls] == ["miss", "recovery"]
    assert 330 < platform.calls[0].at < 395
    assert (platform.state, platform.idle_on_worker) == ("success", 0)
    assert visits(platform) <= most_visits


def redeliver(platform, **loaded):
    loop = WatchLoop(platform.plan, Start(Place.WORKER, StartReason.REDELIVERY))
    sent, now = [], at(platform.now)
    while not isinstance(request := loop.next_request(now), End):
        if isinstance(request, Load):
            loop.receive(request, Loaded(platform.run, load_record(platform.stored), **loaded), now)
        elif isinstance(request, (Deliver, Save)):
            loop.receive(request, None, now)
            sent += [(request.alert.event, request.alert.alert_id)] if isinstance(request, Deliver) else []
    platform.storage.set_xcom(platform.key, REPORT_KEY, dump_record(loop.record))
    return sent


def test_after_retry_for_both_stay_undelivered_until_they_are_redelivered_in_order():
    platform = story(told(team), (1, 60, "success"), fault="channel_down", until=9999, retry_for=100).play()
    miss, recovery = platform.final_record.deliveries
    assert (platform.calls, platform.state, 130 < platform.ended_at < 150) == ([], "skipped", True)
    assert (miss.status, recovery.status, recovery.attempts) == ("failed", "failed", 0)
    assert redeliver(platform) == [("miss", miss.alert.alert_id), ("recovery", recovery.alert.alert_id)]
    assert redeliver(platform) == []


def test_a_watcher_that_is_still_waiting_keeps_what_was_redelivered_and_sends_its_recovery():
    platform = story(told(PAGER, "30s"), (1, 900, "success"), fault="channel_down", until=300, retry_for=50)
    sent = []
    platform.later(400, lambda: sent.extend(redeliver(platform, is_still_watched=True)))
    platform.play()
    assert ([event for event, _ in sent], [call.alert.event for call in platform.calls]) == (["miss"], ["recovery"])
    assert platform.state == "success"


def test_a_miss_is_delivered_though_its_unnamed_sla_was_edited_while_it_waited_for_a_worker():
    other = partial(team)
    platform = story([told(team), told(other, "1h")], (1, 60, "success"))
    edited = story([told(team, "2h"), told(other, "3h")], (1, 60, "success")).plan
    found, deliver = [], Process._deliver
    platform.later(30.5, lambda: setattr(platform, "plan", edited))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Process, "_deliver", lambda self, one: found.append(one.sla_name) or deliver(self, one))
        platform.play()
    assert [(call.alert.name, call.alert.event) for call in platform.calls] == [
        ("run within 30s", "miss"),
        ("run within 30s", "recovery"),
    ]
    assert found == ["run within 2h"] * 2


def test_a_worker_that_cannot_read_the_record_leaves_and_comes_back():
    loop = WatchLoop(
        story(told(team), (1, 2, None)).plan, Start(Place.WORKER, StartReason.HANDED_OFF, run_started_at=T0)
    )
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
    platform = story(told(team, "2m", watch="a", since="task_start"), (6 * 3600, 6 * 3600 + 60, "success"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.simulation.platform._LONGEST", 10**5)
        platform.play()
    assert (platform.state, platform.calls) == ("success", [])
    assert visits(platform) <= 5


def test_a_failed_root_outside_the_watched_tasks_is_read_before_the_alert():
    tries = (1, 12, "failed"), (12, 12, "upstream_failed")
    (call,) = story(told(PAGER, "1h", watch="b"), *tries, shape=graph("a b")).play().calls
    assert (names(call.alert.tasks), names(call.alert.blocking)) == (["b"], ["a"])


def test_a_run_that_starts_after_its_deadline_gets_the_blame_for_the_late_alert():
    platform = story(told(PAGER, since="scheduled_start"), (1, 60, "success"))
    platform.run = a_run(scheduled_start=at(-630))
    assert platform.play().calls[0].alert.summary.endswith("because the run started only 10m after the deadline.")


def test_a_secret_in_the_error_of_a_deadline_is_masked():
    plan = story(Sla(deadline=print), (1, 2, None)).plan
    loop = WatchLoop(plan, Start(Place.WORKER, StartReason.NEW), lambda text: text.replace("hunter2", "***"))
    loop.receive(loop.next_request(T0), Loaded(a_run(), None), T0)
    loop.receive(loop.next_request(T0), ValueError("the password hunter2 is wrong"), T0)
    loop.next_request(T0)
    assert loop.record.errors[0].endswith("the password *** is wrong")
