"""The Airflow under test. Read from its metadata, so that the harness never imports it."""

from importlib.metadata import version

VERSION = tuple(int(part) for part in version("apache-airflow").split(".")[:2])
AIRFLOW_3 = VERSION >= (3, 0)
STARTS_IN_TRIGGERER = not AIRFLOW_3 or VERSION >= (3, 3)
