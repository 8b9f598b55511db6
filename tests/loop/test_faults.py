"""The real loop under the fault simulation, and proof that the simulation notices a broken loop."""

import pytest

from sla_triggers.adapters.monitor_store import MonitorStore
from sla_triggers.incidents import grouping, joining, recipients
from sla_triggers.incidents.audiences import Audiences, Message
from sla_triggers.incidents.grouping import Grouping
from sla_triggers.incidents.incident import Incident
from sla_triggers.incidents.joining import OpenIncidents
from sla_triggers.judge.evidence import Evidence
from sla_triggers.loop.deliveries import Deliveries
from sla_triggers.loop.requests import Read
from sla_triggers.monitor import edits, run_deadlines
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.rights import RightsGuard
from sla_triggers.record import handover
from sla_triggers.record.daily_results import DailyResults
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import DeliveryStatus
from sla_triggers.watcher import reading
from sla_triggers.watcher.reading import Reading
from sla_triggers.watcher.retry_period import RetryPeriod
from tests.simulation.monitor import broken_promises_of_a_monitor
from tests.simulation.promises import broken_promises
from tests.simulation.scenario import FAULTS, MONITOR_FAULTS

#: The higher ones have each found a fault that none of the first does.
SEEDS = [*range(500), 832, 1819, 2110, 2757, 5186, 6073, 6209, 6272, 6676, 7188]
MONITOR_SEEDS = [*range(100), 353, 794, 1301, 1400, 1683, 1647, 2414, 2586, 2899, 4954, 5244, 5323, 5389, 6967, 8019]
MONITOR_SEEDS += [7239, 9060]


def test_the_promises_hold_under_every_fault():
    struck = set()
    for seed in SEEDS:
        broken, platform = broken_promises(seed)
        assert not broken, f'For its log, run: make faults ARGS="--seed {seed}"'
        struck.update(platform.struck)
    assert struck == set(FAULTS)


def mark_sent_before_sending(monkeypatch):
    begin = Deliveries._begin

    def begin_and_mark(self, delivery, *arguments, **keywords):
        delivery.status = DeliveryStatus.DELIVERED
        self._record.outbox.clear_cache()
        begin(self, delivery, *arguments, **keywords)

    monkeypatch.setattr(Deliveries, "_begin", begin_and_mark)


def skip_the_save_after_a_look(monkeypatch):
    enter_verdict = reading.enter_verdict

    def enter_and_forget(journal, *arguments):
        enter_verdict(journal, *arguments)
        journal.unsaved = False

    monkeypatch.setattr(reading, "enter_verdict", enter_and_forget)


def trust_a_stale_read(monkeypatch):
    monkeypatch.setattr(Evidence, "reached", lambda self, moment: self.snapshot.received_at >= moment)


def forget_open_incidents(monkeypatch):
    monkeypatch.setattr(handover, "left_open", lambda *_: [])


def forget_undelivered_alerts(monkeypatch):
    monkeypatch.setattr(handover, "_is_still_news", lambda _: False)


def warn_only_warning_callbacks(monkeypatch):
    for module in (recipients, grouping, joining):
        monkeypatch.setattr(module, "event_for", lambda _, alert: alert.event)


def take_a_timeouts_skips_for_finished_work(monkeypatch):
    monkeypatch.setattr(Reading, "_on_states", Reading._judge)


def never_wake_for_a_change(monkeypatch):
    monkeypatch.setattr(Read, "is_news", lambda self, _: self.last_seen is None)


def stay_in_the_next_runs_way(monkeypatch):
    receive = RetryPeriod.receive
    monkeypatch.setattr(RetryPeriod, "receive", lambda self, _, now: receive(self, (1, 0), now))


@pytest.mark.parametrize(
    ("sabotage", "harm"),
    [
        (mark_sent_before_sending, "LOST"),
        (skip_the_save_after_a_look, "LOST"),
        (trust_a_stale_read, "FALSE"),
        (forget_open_incidents, "LOST: the recovery"),
        (forget_undelivered_alerts, "never heard"),
        (warn_only_warning_callbacks, "not everyone was warned"),
        (take_a_timeouts_skips_for_finished_work, "never heard"),
        (stay_in_the_next_runs_way, "HARM"),
        (never_wake_for_a_change, "HARM"),
    ],
)
def test_the_simulation_catches_a_broken_loop(monkeypatch, sabotage, harm):
    sabotage(monkeypatch)
    assert any(harm in text for seed in SEEDS for text in broken_promises(seed)[0])


def test_the_promises_hold_for_a_monitor():
    struck, edits = set(), set()
    for seed in MONITOR_SEEDS:
        broken, platform = broken_promises_of_a_monitor(seed)
        assert not broken, f'For its log, run: make faults ARGS="--monitor --seed {seed}"'
        struck.update(platform.struck), edits.add(platform.scenario.edit)
    assert (struck, edits) == ({*MONITOR_FAULTS, "storm"}, {None, "renamed", "loosened", "removed"})


def forget_how_far_it_has_read(monkeypatch):
    refresh = Catalog.refresh
    monkeypatch.setattr(Catalog, "refresh", lambda self, now, _, *rest, **more: refresh(self, now, now, *rest, **more))


def take_a_reruns_times_for_the_first_gos(monkeypatch):
    monkeypatch.setattr(run_deadlines, "_has_lost_its_times", lambda *_: False)


def drop_what_is_pending_between_its_runs(monkeypatch):
    monkeypatch.setattr(handover, "_deliveries_to_keep", lambda _: [])


def keep_deadlines_through_an_edit(monkeypatch):
    monkeypatch.setattr(edits, "timing_of", lambda _: ())


def take_all_teams_for_one(monkeypatch):
    monkeypatch.setattr(Audiences, "labels_as_text", lambda *_: "")


def send_every_repeat(monkeypatch):
    add = Incident.add_miss
    monkeypatch.setattr(Incident, "add_miss", lambda self, miss, *_, **__: add(self, miss, None))


def wait_for_every_failed_run(monkeypatch):
    monkeypatch.setattr(Look, "_give_up_on_failed_runs", lambda _: None)


def keep_what_has_recovered_in_its_incident(monkeypatch):
    add, forget, index = Incident.add_miss, Incident.forget_what_has_ended, OpenIncidents._index

    def forget_only_warnings(self):
        topics = set(self.topics)
        forget(self)
        self.topics = topics

    def index_every_topic(self, incident, alert):
        index(self, incident, alert)
        for topic in incident.topics:
            self._by_topic[incident.audience, topic][incident.incident_id] = incident

    monkeypatch.setattr(Incident, "forget_what_has_ended", forget_only_warnings)
    monkeypatch.setattr(Incident, "add_miss", lambda self, miss, repeat_after, **_: add(self, miss, repeat_after))
    monkeypatch.setattr(OpenIncidents, "_index", index_every_topic)


def send_warnings_outside_incidents(monkeypatch):
    messages = Grouping.messages_in_turns

    def with_plain_warnings(self, alerts):
        warnings = [alert for alert in alerts if alert.event == "warning"]
        plain = [Message(alert, recipients.recipients_of(self._rules[alert.name], alert)) for alert in warnings]
        yield plain
        yield from messages(self, [alert for alert in alerts if alert not in warnings])

    monkeypatch.setattr(Grouping, "messages_in_turns", with_plain_warnings)


def trust_a_shrunken_answer(monkeypatch):
    monkeypatch.setattr(RightsGuard, "guard", lambda _, steps: steps)


def forget_which_batches_are_filed(monkeypatch):
    monkeypatch.setattr(DailyResults, "has", lambda *_: False)


def send_before_saving(monkeypatch):
    monkeypatch.setattr(Journal, "_is_saved_first", lambda *_: False)


def overwrite_another_triggerers_record(monkeypatch):
    monkeypatch.setattr(MonitorStore, "_check_for_other_writers", lambda _: None)


@pytest.mark.parametrize(
    ("sabotage", "harm", "first_seed"),
    [
        (keep_what_has_recovered_in_its_incident, "LOST: Work", 1),
        (send_warnings_outside_incidents, "LOST: the warning", 1),
        (trust_a_shrunken_answer, "FALSE", 6),
        (send_before_saving, "LOST", 99),
        (overwrite_another_triggerers_record, "LOST", 26),
        (forget_which_batches_are_filed, "results for", 5),
        (take_all_teams_for_one, "FALSE", 1),
        (send_every_repeat, "before repeat_after", 91),
        (wait_for_every_failed_run, "LOST: the recovery", 4),
        (forget_how_far_it_has_read, "FALSE", 0),
        (take_a_reruns_times_for_the_first_gos, "FALSE", 39),
        (drop_what_is_pending_between_its_runs, "LOST", 2),
        (keep_deadlines_through_an_edit, "had been loosened", 91),
    ],
)
def test_the_simulation_catches_a_broken_monitor(monkeypatch, sabotage, harm, first_seed):
    """A seed takes a second, so the search begins at one that is known to show the harm."""
    sabotage(monkeypatch)
    assert any(harm in text for seed in SEEDS[first_seed:] for text in broken_promises_of_a_monitor(seed)[0])
