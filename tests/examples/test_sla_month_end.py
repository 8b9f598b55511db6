"""Tests a monitor's monthly deadline in plain pytest, with no Airflow running."""

import runpy
from datetime import datetime, timezone
from pathlib import Path

from sla_triggers.testing import simulate

monitor = runpy.run_path(str(Path(__file__).parents[2] / "example_dags" / "sla_month_end.py"))["monitor"]


def test_a_cut_off_that_never_runs_is_missed_once_before_the_bank_holiday():
    start = datetime(2026, 8, 26, tzinfo=timezone.utc)
    alerts = simulate(monitor, {"sla_cut_off": [], "asset:accounts": []}, run_start=start, until="6d")
    assert [(alert.name, alert.event, f"{alert.deadline:%F %R}") for alert in alerts] == [
        ("cut-off", "miss", "2026-08-28 17:00")
    ]
