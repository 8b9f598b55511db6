"""A backtest of a history gives the messages that the monitor sent while it was being made."""

from datetime import timedelta

import pytest

from sla_triggers import Sla, monitor_dag
from sla_triggers.simulation import past_airflow
from sla_triggers.simulation.backtest import Backtest
from sla_triggers.simulation.monitor_timeline import parse_monitor_timeline
from sla_triggers.testing import simulate
from tests.declare.helpers import START, Asset, Step, new_dag

END = START + timedelta(hours=30)


def described(alerts):
    return [
        (message.event, alert.name, alert.deadline, alert.reason, alert.cause and alert.cause.task_id)
        for message in alerts
        for alert in (message, *message.related)
    ]


@pytest.mark.parametrize("most_looks", [10_000, 0])
@pytest.mark.parametrize(
    "sla",
    [
        Sla("30m", dag="hourly", since="scheduled_start"),
        Sla("20m", dag="hourly"),
        Sla("12m", dag="hourly", watch="load", since="task_start"),
        Sla("90m", watch="asset:orders"),
        Sla(deadline=["09:30", "08:30"], watch="asset:orders"),
    ],
)
def test_a_backtest_sends_what_the_live_monitor_sent(sla, most_looks, monkeypatch):
    with new_dag("hourly", schedule="0 * * * *", start_date=START - timedelta(days=9)) as dag:
        Step(task_id="extract") >> Step(task_id="load", outlets=[Asset("orders")])
    runs = []
    for hour in (hour for hour in range(-2, 30) if hour not in (14, 15)):
        start, minutes = 3600 * hour + 2, {3: 45, 9: 50, 20: 18}.get(hour, 10)
        tasks = {"extract": (0, 60), "load": (60, 60 * minutes, "failed" if hour == 24 else "success")}
        runs.append({"start": start, "end": start + 60 * minutes, "tasks": tasks})
    monitor = monitor_dag("monitor", sla=sla, on_sla_miss_callback=print, on_sla_recovery_callback=print)
    sent = simulate(monitor, {dag: runs}, run_start=START, until=END)

    stored = parse_monitor_timeline({dag: runs}, (), START)
    stored.now = END
    monkeypatch.setattr(past_airflow, "_MOST_LOOKS", most_looks)
    played = Backtest(monitor.get_task("sla_monitor"), stored.answers, START, END, lambda items, *_: items)
    played.run()
    assert (
        sorted(described(message.alert for message in played.messages), key=str)
        == sorted(described(sent), key=str)
        != []
    )
    (outcomes,) = played.outcomes.values()
    assert outcomes["missed"] >= sum(alert.event == "miss" for alert in sent) > 0
