"""What a watcher hands on to its backlog, when the Variable is out of reach for a while or damaged."""

from sla_triggers import Sla
from sla_triggers.adapters.variables import backlog_key, read_backlog, update_backlog
from sla_triggers.loop.requests import Start, StartReason
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import Place
from sla_triggers.watcher.backlog_keeper import BacklogKeeper
from tests.judge.helpers import Watch, at
from tests.simulation.platform import Storage


class KeeperRig:
    def __init__(self):
        self.watch, self.storage = Watch(Sla("100s", on_sla_miss_callback=print)), Storage()
        start = Start(Place.TRIGGERER, StartReason.DEFERRED)
        self.journal = Journal(self.watch.record, self.watch.plan, print)
        self.keeper = BacklogKeeper(self.journal, start)

    def play(self, seconds, *, is_done=False, is_down=False):
        """Return how many requests were made."""
        requests = 0
        for second in seconds:
            while request := self.keeper.next_request(at(second), is_done=is_done):
                result = ConnectionError() if is_down else update_backlog(self.storage, request)
                self.keeper.receive(request, result, at(second))
                requests += 1
        return requests

    def miss(self):
        self.watch.look(100, a="running")
        self.journal.begin_save()
        self.journal.mark_saved()


def test_an_outage_at_the_start_does_not_stop_a_later_alert_from_being_handed_on():
    rig = KeeperRig()
    assert rig.play(range(60), is_down=True) == 3
    rig.miss()
    rig.play([100])
    assert len(read_backlog(rig.storage, "sales").unfinished) == 1
    rig.play([200], is_done=True)
    assert len(read_backlog(rig.storage, "sales").undelivered) == 1


def test_an_outage_that_lasts_does_not_keep_the_watcher_from_ending():
    rig = KeeperRig()
    rig.miss()
    assert (rig.play(range(100, 160), is_down=True), rig.play(range(160, 220), is_done=True, is_down=True)) == (
        3,
        3,
    )
    assert not rig.keeper.has_work(is_done=True)
    assert rig.watch.record.warnings[0].startswith("The backlog could not be read or kept")


def test_a_damaged_backlog_is_warned_of_once_and_takes_the_next_alert():
    rig = KeeperRig()
    rig.storage.variables[backlog_key("sales")] = '{"format": 3, "pac'
    rig.play([0])
    rig.miss()
    rig.play([100], is_done=True)
    assert len(read_backlog(rig.storage, "sales").undelivered) == 1
    assert [warning[:23] for warning in rig.watch.record.warnings] == ["The backlog was damaged"]
