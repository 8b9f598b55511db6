"""The Python snippets in the docs, which the tests run as they stand."""

import re

from tests.harness.deployment import ROOT


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def fragments():
    """The snippets that go inside a DAG with the tasks `load` and `report`."""
    policy = documented_policy()
    return [code for page in sorted(ROOT.glob("docs/*.md")) for code in snippets(page) if code != policy]


def documented_policy():
    return next(code for code in snippets("docs/migration.md") if "def dag_policy" in code)
