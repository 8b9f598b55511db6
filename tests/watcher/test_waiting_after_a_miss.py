"""How long a watcher waits after a miss, and what it sends meanwhile."""

from datetime import datetime, timedelta, timezone

import pendulum
import pytest

from sla_triggers import BusinessHours, Learned, Sla, TimeOfDay
from sla_triggers.testing import simulate
from tests.declare.helpers import new_dag, steps, watcher
from tests.judge.helpers import Watch, a_run

FRIDAY = datetime(2026, 1, 9, 15, tzinfo=timezone.utc)
MONDAY_OFF = ["2026-01-12"]
OFFICE = {"within": "1h", "during": "08:00-18:00"}


def heard(sla, ends_at, **options):
    """The run starts on Friday at 15:00, and is due at 16:00. Its task ends on this day of January, at this hour."""
    with new_dag():
        steps("load")
        task = watcher(sla=sla, **options)
    end = ends_at and FRIDAY.replace(day=ends_at[0], hour=ends_at[1])
    alerts = simulate(task, {"load": (0, end)}, run_start=FRIDAY)
    return [f"{'reminder' if alert.reminder else alert.event} {alert.noticed_at:%a %H:%M}" for alert in alerts]


@pytest.mark.parametrize(
    "clock",
    [{}, {"since": "task_start", "watch": "load"}, {"within": Learned(fallback="1h")}, {"within": "{{ '1h' }}"}],
)
def test_a_miss_on_friday_has_its_reminder_and_its_recovery_on_monday(clock):
    sla = Sla(**OFFICE | clock, remind_every="4h")
    assert heard(sla, (12, 10)) == ["miss Fri 16:00", "reminder Mon 08:00", "recovery Mon 10:00"]


@pytest.mark.parametrize(
    ("timing", "day", "name"),
    [
        (OFFICE, 12, "Mon"),
        ({"within": "1h", "during": BusinessHours("08:00-18:00", holidays=MONDAY_OFF)}, 13, "Tue"),
        ({"within": "1h", "days_off": "sat-sun"}, 12, "Mon"),
        ({"within": "1h", "days_off": ["sat-sun", *MONDAY_OFF]}, 13, "Tue"),
        ({**OFFICE, "days_off": MONDAY_OFF}, 13, "Tue"),
        ({"deadline": TimeOfDay("16:00", business_days="mon-fri")}, 12, "Mon"),
        ({"deadline": TimeOfDay("16:00", business_days="mon-fri", holidays=MONDAY_OFF)}, 13, "Tue"),
        ({"deadline": "16:00", "days_off": "sat-sun"}, 12, "Mon"),
    ],
)
def test_the_watcher_stays_until_the_same_time_on_the_next_working_day(timing, day, name):
    assert heard(Sla(**timing), (day, 15)) == ["miss Fri 16:00", f"recovery {name} 15:00"]
    assert heard(Sla(**timing), (day, 17)) == ["miss Fri 16:00"]
    _, reminder, recovery = heard(Sla(**timing, remind_every="20h"), (day, 15))
    assert (reminder[:12], recovery) == (f"reminder {name}", f"recovery {name} 15:00")


def test_a_recovery_on_a_day_off_is_sent_at_once():
    assert heard(Sla(**OFFICE), (11, 9)) == ["miss Fri 16:00", "recovery Sun 09:00"]


def test_a_timeout_that_is_shorter_than_the_night_still_allows_one_reminder():
    sla = Sla(**OFFICE, remind_every="4h")
    assert heard(sla, None, recovery_timeout="6h") == ["miss Fri 16:00", "reminder Mon 08:00"]


def test_with_no_days_off_the_timeout_is_a_day():
    assert heard(Sla("1h"), (10, 15)) == ["miss Fri 16:00", "recovery Sat 15:00"]
    assert heard(Sla("1h"), (10, 17)) == ["miss Fri 16:00"]


@pytest.mark.parametrize("zone", ["Europe/London", timezone(timedelta(0)), pendulum.timezone("Europe/London")])
def test_a_restarted_watcher_still_knows_its_working_days(zone):
    day, hour = 86_400, 3_600  # The judge's helper counts from a Monday at 02:00.
    deadline = TimeOfDay("16:00", timezone=zone, business_days="mon-fri", holidays=MONDAY_OFF)
    watch = Watch(Sla(deadline=deadline), run=a_run(4 * day, scheduled_start=FRIDAY.replace(hour=2)))
    assert watch.look(4 * day + 14 * hour, a="running") == [("miss", "late")]
    watch.restart()
    assert watch.next_look == FRIDAY.replace(day=13, hour=16)


def test_a_reminder_names_the_task_that_failed_while_another_is_still_running():
    with new_dag():
        steps("load", "slow")
        task = watcher(sla="2h", remind_every="1h")
    _, reminder = simulate(task, {"load": ("0m", "10m", "failed"), "slow": ("0m", "90m")})
    assert (reminder.reminder, reminder.reason, reminder.cause.task_id) == (1, "failed", "load")
    assert "load failed" in reminder.summary
