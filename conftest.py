import os
import tempfile

import pytest

# Before anything imports Airflow: the tests must never touch the developer's own installation.
for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="sla-triggers-home-")
os.environ["AIRFLOW_HOME"] = _home.name
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "parsing" in item.path.parts:  # Quick, and different on each Airflow version.
            item.add_marker("smoke")
    # Quick tests first; then those that need the stack to themselves; then those that share it.
    items.sort(key=lambda item: ("e2e" in item.path.parts, bool(item.get_closest_marker("concurrent"))))
