"""What the journal writes to the record, the log and the metrics."""

from datetime import timedelta
from logging import ERROR, WARNING

import pytest

from sla_triggers import Sla
from sla_triggers.facts.snapshot import Instance, Snapshot
from sla_triggers.judge.runs import judge_run
from sla_triggers.loop.requests import Log, Metric, Start, StartReason
from sla_triggers.spec.choices import Place
from sla_triggers.watcher.journal import WatcherJournal
from tests.judge.helpers import Watch, at

SLA = Sla("10s", name="daily", on_sla_miss_callback=print)


class Recorded:
    def __init__(self, sla=SLA, reason=StartReason.DEFERRED, place=Place.TRIGGERER, **keywords):
        self.watch, self.requests = Watch(sla, **keywords), []
        self.record = self.watch.record
        start = Start(place, reason)
        self.journal = WatcherJournal(self.record, self.watch.plan, start, self.requests.append, self.redact)

    @staticmethod
    def redact(text):
        return text.replace("hunter2", "***")

    def look(self, seconds, state):
        snapshot = Snapshot(at(seconds), at(seconds), {"a": [Instance("a", state=state)]})
        self.journal.apply(
            judge_run(self.watch.plan, self.record.run, self.record.progress, snapshot),
            snapshot.received_at,
            "nobody looked",
        )

    def lines(self, level=0):
        return [one.text for one in self.requests if isinstance(one, Log) and one.level >= level]

    @property
    def metrics(self):
        return [one.name for one in self.requests if isinstance(one, Metric)]


def test_a_new_watcher_says_what_is_due_and_who_hears():
    recorded = Recorded()
    recorded.journal.begin(is_new=True)
    assert recorded.lines() == [
        "The watcher started in the triggerer, with no worker.",
        'SLA "daily": a must have finished by 2026-01-05 02:00:10 UTC. A miss goes to print.',
    ]


def test_a_look_that_changes_nothing_is_neither_logged_nor_saved():
    recorded = Recorded()
    recorded.look(1, "running")
    assert (recorded.requests, recorded.journal.unsaved) == ([], False)


def test_an_outcome_is_counted_once_and_saved():
    recorded = Recorded()
    recorded.look(10, "running"), recorded.look(20, "success")
    assert (recorded.metrics, recorded.journal.unsaved) == (["outcome.missed"], True)
    assert (recorded.journal.save().record.missed, recorded.journal.unsaved) == (True, False)


@pytest.mark.parametrize(("seen", "says_why"), [(30, False), (30.1, True)])
def test_a_miss_that_is_noticed_late_says_why(seen, says_why):
    recorded = Recorded()
    recorded.look(seen, "running")
    assert recorded.record.alerts[0].summary.endswith("late because nobody looked.") == says_why


def test_the_lag_of_a_miss_counts_from_its_deadline_and_of_a_failure_from_when_it_was_seen():
    late, failed = Recorded(), Recorded()
    late.look(11, "running"), failed.look(3, "failed")
    for recorded in (late, failed):
        recorded.journal.delivered(recorded.record.deliveries[0], at(12))
    assert [one.requests[-1].duration for one in (late, failed)] == [timedelta(seconds=2), timedelta(seconds=9)]


def test_a_fault_that_repeats_gives_one_warning():
    recorded = Recorded()
    for number in range(50):
        recorded.journal.warn_once("No states.", ConnectionError(number))
    assert recorded.record.warnings == recorded.lines(WARNING) == ["No states. ConnectionError: 0"]


def test_no_error_reaches_the_record_or_the_logs_text_unmasked():
    recorded, error = Recorded(), ValueError("the password is hunter2")
    recorded.look(10, "running")
    recorded.journal.attempt_failed(recorded.record.deliveries[0], error)
    recorded.journal.give_up(recorded.record.deliveries[0])
    (
        recorded.journal.warn_once("No states.", error),
        recorded.journal.save_failed(error, at(11)),
        recorded.journal.abandon(error, at(11)),
    )
    assert "hunter2" not in str([recorded.journal.save(), recorded.lines()])
    assert recorded.record.deliveries[0].error == "ValueError"
    assert "failed: ValueError: the password is ***" in recorded.lines(WARNING)[1]
    assert recorded.lines(ERROR)[1].endswith("the password is ***")


def test_a_local_test_sends_no_metric():
    real, local = (Recorded(reason=reason, enabled=False) for reason in (StartReason.NEW, StartReason.LOCAL_TEST))
    real.journal.begin(is_new=True), local.journal.begin(is_new=True)
    assert (real.metrics, local.metrics) == (["outcome.void"], [])
