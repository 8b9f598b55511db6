import os
import tempfile

# Before anything imports Airflow: the tests must never touch the developer's own installation.
for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="sla-triggers-home-")
os.environ["AIRFLOW_HOME"] = _home.name
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"


def pytest_collection_modifyitems(items):
    """Quick tests first; then those that share the stack; then those that need it to themselves."""
    items.sort(key=lambda item: ("e2e" in item.path.parts, not item.get_closest_marker("concurrent")))
