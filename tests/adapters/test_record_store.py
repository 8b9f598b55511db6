"""What the store keeps where. The end-to-end tests run it on Airflow's own XComs and Variables."""

import pytest

from sla_triggers import Sla
from sla_triggers.adapters.record_store import MirroredStore, XComStore
from sla_triggers.facts.snapshot import WatcherKey
from sla_triggers.record.stored_record import StoredRecord, dump_record
from sla_triggers.spec.choices import DeliveryStatus
from tests.judge.helpers import Watch, a_run
from tests.simulation.platform import Storage

KEY = WatcherKey("sales", "r1", "sla")


def store(storage, keep_spare=True):
    return XComStore(storage, KEY, storage, keep_spare=keep_spare)


def missed():
    watch = Watch(Sla("10s", on_sla_miss_callback=print))
    watch.look(10, a="running")
    return watch.record


def test_a_saved_record_loads_whole_and_sets_the_flag():
    storage, record = Storage(), missed()
    assert store(storage).load() is None
    store(storage).save(StoredRecord.of(record))
    assert (dump_record(store(storage).load()), storage.get_xcom(KEY, "sla_missed")) == (dump_record(record), True)


@pytest.mark.parametrize(
    ("keep_spare", "is_retry", "found"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_a_pending_alert_outlives_the_xcoms(keep_spare, is_retry, found):
    storage = Storage()
    store(storage, keep_spare).save(StoredRecord.of(missed()))
    storage.xcoms.clear()
    assert bool(store(storage, keep_spare).load(is_retry=is_retry)) == found


def test_the_spare_has_its_released_key_and_goes_once_the_alert_is_delivered():
    storage = Storage()
    store(storage).save(StoredRecord.of(missed()))
    assert list(storage.variables) == ["sla_triggers.undelivered.ce310253a3700df868789bb9"]
    later = store(storage)
    record = later.load()
    record.outbox.deliveries[0].status = DeliveryStatus.DELIVERED
    record.outbox.clear_cache()
    later.save(StoredRecord.of(record))
    assert storage.variables == {}


@pytest.mark.parametrize(("state", "flag"), [("success", None), ("running", True)])
def test_a_cleared_run_loses_the_flag_of_a_met_sla_and_keeps_that_of_a_miss(state, flag):
    storage, watch = Storage(), Watch("10s")
    watch.look(10, a=state)
    store(storage).save(StoredRecord.of(watch.record))
    again = store(storage)
    again.save(StoredRecord.of(Watch("10s", run=a_run(start=100), stored=again.load()).record))
    assert storage.get_xcom(KEY, "sla_missed") is flag


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:-20], lambda text: "", lambda text: "[]", lambda text: text.replace('"slas"', '"sals"')],
)
def test_a_damaged_spare_is_passed_over_and_then_removed(damage):
    storage = Storage()
    store(storage).save(StoredRecord.of(missed()))
    storage.xcoms.clear()
    storage.variables = {key: damage(text) for key, text in storage.variables.items()}
    assert MirroredStore(storage, KEY, storage, keep_spare=True).load_in_dag_callback(a_run()) is None
    retry = store(storage)
    assert retry.load(is_retry=True) is None
    retry.save(StoredRecord.of(Watch("10s").record))
    assert storage.variables == {}


def test_a_spare_whose_delete_failed_is_deleted_by_the_next_save(monkeypatch):
    def refuse(key):
        raise ConnectionError

    storage = Storage()
    writer = store(storage)
    writer.save(StoredRecord.of(missed()))
    with monkeypatch.context() as outage, pytest.raises(ConnectionError):
        outage.setattr(storage, "delete", refuse)
        writer.save(StoredRecord.of(Watch("10s").record))
    writer.save(StoredRecord.of(Watch("10s").record))
    assert storage.variables == {}
