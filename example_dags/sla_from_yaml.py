"""
The SLA monitors of this Airflow: a DAG for each YAML file in the folder `slas`, with no other DAG edited.

Copy that folder beside this file. Alerts go to each team's Slack channel, by the Connection `slack_api_default`.
"""

from pathlib import Path

from sla_triggers import load_monitors

globals().update(load_monitors(Path(__file__).parent / "slas"))
