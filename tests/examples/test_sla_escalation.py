"""Tests a DAG's SLAs and callbacks in plain pytest, with no Airflow running."""

import runpy
from pathlib import Path

from sla_triggers.testing import simulate

dag = runpy.run_path(str(Path(__file__).parents[2] / "example_dags" / "sla_escalation.py"))["dag"]


def test_a_quick_run_tells_nobody():
    assert simulate(dag.get_task("sla"), {"load": ("0s", "10s")}) == []


def test_a_slightly_late_run_tells_the_team_and_spares_the_pager(capsys):
    alerts = simulate(dag.get_task("sla"), {"load": ("0s", "40s")}, deliver=True)
    assert [(alert.name, alert.event) for alert in alerts] == [
        ("team", "warning"),
        ("team", "miss"),
        ("team", "recovery"),
    ]
    assert "PAGE" not in capsys.readouterr().out
