"""
The SLA monitors of this Airflow: a DAG for each YAML file in the folder `slas`, with no other DAG edited.

Copy that folder beside this file, and plugins/sla_example_alerts.py to the plugins folder.
"""

from pathlib import Path

from sla_triggers import load_monitors

globals().update(load_monitors(Path(__file__).parent / "slas"))
