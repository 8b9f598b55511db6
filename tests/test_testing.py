from datetime import datetime, timedelta, timezone

import pendulum
import pytest

from sla_triggers import Sla, TriggererCallback
from sla_triggers.adapters.classes import BaseNotifier
from sla_triggers.testing import simulate
from tests.declare.helpers import new_dag, steps, watcher
from tests.judge.helpers import names


def watcher_of_two_tasks(dag_keywords=None, **keywords):
    with new_dag(**dag_keywords or {}):
        first, second = steps("a", "b")
        first >> second
        return watcher(**keywords)


def test_a_time_can_be_text_a_timedelta_seconds_or_a_datetime():
    start = datetime(2026, 3, 1, tzinfo=timezone.utc)
    sla = watcher_of_two_tasks(sla="1h", warn_before="10m")
    timeline = {sla.dag.get_task("a"): ("0m", timedelta(minutes=55)), "b": (3300, start + timedelta(hours=2))}
    alerts = simulate(sla, timeline, run_start=start)
    assert [(alert.event, (alert.noticed_at - start).seconds // 60) for alert in alerts] == [
        ("warning", 50),
        ("miss", 60),
        ("recovery", 120),
    ]
    assert (names(alerts[0].blocking), names(alerts[1].tasks)) == (["a"], ["b"])


@pytest.mark.parametrize(
    ("timeline", "late"), [([(0, 2), (0, 2), (0, 20)], [["a[2]"]]), ([], []), ((50, 60), []), ((0, None), [["a"]])]
)
def test_mapped_empty_and_endless_tasks(timeline, late):
    alerts = simulate(watcher_of_two_tasks(sla="10s", watch="a", since="task_start"), {"a": timeline})
    assert [names(alert.tasks) for alert in alerts if alert.event == "miss"] == late


def test_a_time_of_day_is_in_the_dags_zone():
    sla = watcher_of_two_tasks({"start_date": pendulum.datetime(2026, 1, 1, tz="America/New_York")}, deadline="9am")
    assert simulate(sla, {})[0].deadline == datetime(2026, 1, 5, 14, tzinfo=timezone.utc)


def test_templates_see_params_macros_and_what_the_test_supplies():
    slas = [Sla("{{ params.limit }}"), Sla("{{ macros.timedelta(hours=2) }}"), Sla("{{ var.value.limit }}")]
    sla = watcher_of_two_tasks({"params": {"limit": "1h"}}, sla=slas)
    alerts = simulate(sla, {}, context={"var": {"value": {"limit": "3h"}}})
    assert [alert.deadline.hour for alert in alerts] == [1, 2, 3]
    with pytest.raises(ValueError, match="'var' is undefined"):
        simulate(sla, {})


def test_callbacks_run_only_when_asked_and_their_errors_come_through():
    texts = []

    async def page(context, text):
        texts.append(text)

    sla = watcher_of_two_tasks(
        sla="1h", on_sla_miss_callback=[TriggererCallback(page, text="{{ sla.reason }}"), lambda context: 1 / 0]
    )
    failure = {"a": (0, 5, "failed"), "b": (None, 5, "upstream_failed")}
    assert (len(simulate(sla, failure)), texts) == (1, [])
    with pytest.raises(ZeroDivisionError):
        simulate(sla, failure, deliver=True)
    assert texts == ["failed"]


def test_a_notifier_that_changes_its_arguments_does_not_change_the_next_alerts():
    sent = []

    class Signing(BaseNotifier):
        template_fields = ("lines",)

        def __init__(self, lines):
            super().__init__()
            lines.append("the data team")
            self.lines = lines

        def notify(self, context):
            sent.append(self.lines)

    notifier = TriggererCallback(Signing, lines=["{{ sla.name }}"])
    sla = watcher_of_two_tasks(sla=[Sla("1h", name="first"), Sla("2h", name="second")], on_sla_miss_callback=notifier)
    simulate(sla, {}, deliver=True)
    assert sent == [["first", "the data team"], ["second", "the data team"]]


@pytest.mark.parametrize(
    ("timeline", "message"),
    [({"A": (0, 1)}, "nearest is 'a'"), ({"a": "5m"}, "is not a span"), ({"a": (5, 1)}, "ends before it starts")],
)
def test_a_bad_timeline_is_refused(timeline, message):
    with pytest.raises(ValueError, match=message):
        simulate(watcher_of_two_tasks(sla="1h"), timeline)
