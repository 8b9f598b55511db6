"""
A whole Airflow deployment's SLAs in one YAML file, with no DAG edited.

Copy slas.yaml beside this file, and plugins/sla_example_alerts.py to the plugins folder.
"""

from pathlib import Path

import yaml

from sla_triggers import monitor_dag

monitor = monitor_dag("sla_yaml_monitor", **yaml.safe_load(Path(__file__).with_name("slas.yaml").read_bytes()))
