"""Labels and reminders, through `simulate`."""

import pytest

from sla_triggers import Sla, monitor_dag
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, chain, chain_of_dags, minutes, new_dag, play, steps, watcher

RUNBOOK = "https://wiki.example.com/sales"


def test_labels_are_merged_and_the_owner_and_runbook_are_in_the_summary():
    sla = Sla("1h", labels={" Runbook": RUNBOOK, "tier": 1})
    miss, recovery = simulate(chain(sla=sla, labels={"owner": "finance", "tier": "2"}), minutes(70, 1, 1))
    assert miss.labels == recovery.labels == {"owner": "finance", "tier": "1", "runbook": RUNBOOK}
    assert miss.summary.endswith(f". Owner: finance. Runbook: {RUNBOOK}")


def test_the_owner_defaults_to_the_dags_and_airflows_own_default_is_not_told():
    with new_dag(default_args={"owner": "data"}) as dag:
        steps("a")
        owned = watcher(sla="1h")
    (seen_inside,), (nobodys,) = simulate(owned, {}), simulate(chain(sla="1h"), {})
    assert (seen_inside.labels, nobodys.labels, "Owner" in nobodys.summary) == (
        {"owner": "data"},
        {"owner": "airflow"},
        False,
    )
    monitor = monitor_dag("monitor", sla=Sla("1h", dag="sales"), labels={"team": "bi"})
    assert simulate(monitor, {dag: [("1m", "2h")]})[0].labels == {"owner": "data", "team": "bi"}


@pytest.mark.parametrize(
    ("keywords", "fix"),
    [
        ({"labels": "finance"}, "Write it as"),
        ({"labels": {"a": "1", "A": "2"}}, "differ only in case"),
        ({"target": 99}, 'Write "99%"'),
        ({"target": "101%"}, "smaller"),
        ({"predict": "soon"}, "True or False"),
    ],
)
def test_refusals(keywords, fix):
    with pytest.raises(ValueError, match=fix):
        Sla("1h", **keywords)


def test_a_target_as_people_type_it():
    assert {Sla("1h", target=typed).target for typed in ("99.5%", " 99,5 % ", 0.995, "99.5 percent")} == {0.995}


@pytest.mark.parametrize("since", ["run_start", "task_start"])
def test_reminders_count_from_1_in_one_incident_and_stop_at_the_recovery(since):
    alerts = simulate(chain(sla="1h", watch="extract", since=since, remind_every="30m"), minutes(140, 1, 1))
    assert [(alert.event, alert.reminder, f"{alert.noticed_at:%H:%M}") for alert in alerts] == [
        ("miss", 0, "01:00"),
        ("miss", 1, "01:30"),
        ("miss", 2, "02:00"),
        ("recovery", 0, "02:20"),
    ]
    assert (len({alert.incident_id for alert in alerts}), len({alert.alert_id for alert in alerts})) == (1, 4)
    assert alerts[2].summary.startswith("Reminder 2: sales: extract is still running after 2h")


def test_a_monitor_reminds_once_of_an_outage_however_many_deadlines_it_takes():
    slas = [Sla(deadline="09:00", watch=Asset(name), remind_every="20h") for name in ("marts", "board_pack")]
    alerts = play(slas, {"ingest": [("0m", None, "paused")]}, dags=chain_of_dags(), until="55h")
    assert [(alert.reminder, len(alert.related)) for alert in alerts] == [(0, 1), (1, 1), (0, 1), (2, 1)]
    assert len({alert.incident_id for alert in alerts}) == 1
