"""What goes right with nothing set but `on_sla_miss_callback`, through `simulate`."""

from datetime import datetime, timedelta, timezone

import pendulum
import pytest

from sla_triggers import TriggererCallback, add_sla_watcher
from sla_triggers.adapters.timetables import next_cron_start
from sla_triggers.model.masking import CallbackError
from sla_triggers.testing import simulate
from tests.declare.helpers import Step, chain, new_dag, steps, watcher

NEVER_ENDS = {"extract": (0, None)}
HEARD = []


def post(context, team):
    HEARD.append((context["sla"].event, team))


def test_a_triggerer_callback_that_names_a_plain_function_is_called_once():
    HEARD.clear()
    callback = TriggererCallback(f"{__name__}.post", team="{{ dag_id }}")
    simulate(chain(sla="1h", on_sla_miss_callback=callback), NEVER_ENDS, deliver=True)
    assert HEARD == [("miss", "sales")]


def test_a_factory_that_was_not_called_is_an_error_that_says_to_call_it():
    def pager_for(team):
        return lambda context: None

    with pytest.raises(CallbackError, match=r"returned a callback and sent nothing\. Call it"):
        simulate(chain(sla="1h", on_sla_miss_callback=pager_for), NEVER_ENDS, deliver=True)


async def later(context):
    return "09:00"


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"sla": "{{ params.x"}, "sla='{{ params.x' is not valid Jinja"),
        ({"deadline": "{{ params.x | no_such }}"}, "is not valid Jinja .No filter named"),
        ({"deadline": later}, "is async, and nothing would await it"),
    ],
)
def test_a_deadline_that_could_never_be_worked_out_is_refused(keywords, error):
    with pytest.raises(ValueError, match=error):
        chain(**keywords)
    with new_dag() as dag:
        steps("load")
    with pytest.raises(ValueError, match=error):
        add_sla_watcher(dag, **keywords)
    assert dag.task_ids == ["load"]


def test_a_template_may_use_the_dags_own_filters():
    with new_dag(user_defined_filters={"hours": "{}h".format}):
        steps("extract")
        sla = watcher(sla="{{ 2 | hours }}")
    (miss,) = simulate(sla, NEVER_ENDS)
    assert miss.deadline.hour == 2


@pytest.mark.parametrize(
    ("cron", "time", "day", "due"),
    [
        ("0 2 * * *", "03:00", (3, 8), (3, 8, 7, 0)),
        ("0 2,14 * * *", "03:00", (3, 8), (3, 8, 7, 0)),
        ("30 2 * * 0", "03:15", (3, 8), (3, 8, 7, 15)),
        ("0 2 * * *", "02:30", (3, 8), (3, 8, 7, 30)),
        ("0 2 * * *", "01:00", (3, 8), (3, 9, 5, 0)),
        ("0 3 * * *", "03:00", (3, 8), (3, 9, 7, 0)),
        ("0 2 * * *", "03:00", (3, 9), (3, 9, 7, 0)),
        ("15 1 * * *", "01:45", (11, 1), (11, 1, 6, 45)),
        ("50 1 * * *", "01:45", (11, 1), (11, 2, 6, 45)),
    ],
)
def test_a_deadline_follows_its_tick_on_the_wall_clock_when_the_clocks_change(cron, time, day, due):
    zone = "America/New_York"
    tick = next_cron_start([cron], zone, pendulum.datetime(2026, *day, tz=zone))
    with new_dag(schedule=cron, start_date=pendulum.datetime(2026, 1, 1, tz=zone)):
        steps("load")
        sla = watcher(deadline=time)
    (miss,) = simulate(sla, {"load": (0, None)}, scheduled_start=tick)
    assert miss.deadline == datetime(2026, *due, tzinfo=timezone.utc)


@pytest.mark.parametrize("since", ["run_start", "task_start"])
def test_a_recovery_names_only_the_instances_that_were_late(since):
    with new_dag():
        Step.partial(task_id="load").expand(item=[1, 2, 3])
        sla = watcher(sla="10m", watch="load", since=since)
    _, recovery = simulate(sla, {"load": [("0m", "15m"), ("0m", "5m"), ("2m", "14m")]})
    assert recovery.summary.startswith("sales: load[0], load[2] finished 5m after the deadline.")


def test_a_recovery_names_a_late_teardown_and_not_the_work_that_was_in_time():
    with new_dag():
        load, clean = steps("load", "clean")
        load >> clean.as_teardown()
        sla = watcher(sla=timedelta(minutes=10))
    _, recovery = simulate(sla, {"load": ("0m", "5m"), "clean": ("5m", "15m")})
    assert recovery.summary.startswith("sales: clean finished 5m after the deadline.")
