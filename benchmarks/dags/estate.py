"""
The Airflow DAGs of the monitor's benchmark: each has one task that updates two assets.

The benchmark deploys this file once per hundred DAGs.
"""

from probes import Asset, Quick, manual

FIRST = 0

for number in range(FIRST, FIRST + 100):
    with manual(f"estate_{number}", is_paused_upon_creation=False):
        Quick(task_id="work", outlets=[Asset(f"table_{number}_{side}") for side in "ab"])
