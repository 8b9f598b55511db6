"""The links in alerts, and the releases of Airflow that can show the page."""

import subprocess
import sys

import pytest

from sla_triggers.adapters import urls
from sla_triggers.cli.check.links import unset_base_url
from tests.harness.versions import AIRFLOW_3

SECTION = "api" if AIRFLOW_3 else "webserver"
AS_IF_ON_RELEASE = """
import sys

import airflow
import airflow.plugins_manager

airflow.__version__ = sys.argv[1]
from sla_triggers.adapters.urls import incident_url
from sla_triggers.web.plugin import SlaPlugin

print(incident_url("1") is not None, bool(getattr(SlaPlugin(), "external_views", ())))
"""


@pytest.mark.skipif(not AIRFLOW_3, reason="only Airflow 3 has the page")
@pytest.mark.parametrize(("release", "has_page"), [("3.1.0", False), ("3.1.1+astro.2", True)])
def test_there_is_no_page_and_no_link_to_it_before_3_1_1(release, has_page):
    process = subprocess.run([sys.executable, "-c", AS_IF_ON_RELEASE, release], capture_output=True, text=True)
    assert process.stdout.splitlines()[-1:] == [f"{has_page} {has_page}"], process.stderr


@pytest.mark.parametrize(
    ("setting", "link", "is_unset"),
    [
        ("", "http://localhost:8080", True),
        ("/", "http://localhost:8080", True),
        ("/team", "http://localhost:8080/team", True),
        (" https://example.com/team/ ", "https://example.com/team", False),
    ],
)
def test_check_names_the_setting_when_links_would_go_to_localhost(monkeypatch, setting, link, is_unset):
    monkeypatch.setenv(f"AIRFLOW__{SECTION.upper()}__BASE_URL", setting)
    assert urls.base_url() == link
    assert [f"[{SECTION}] base_url" in finding.text for finding in unset_base_url()] == ([True] if is_unset else [])
