"""The page in the Airflow UI, under an auth manager with per-DAG rights, and in a real browser."""

import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.test_reporting import NASTY, late_and_undelivered
from tests.harness.versions import VERSION

pytestmark = pytest.mark.skipif(VERSION < (3, 1), reason="Airflow's UI takes plugin pages from 3.1")

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def finance_run(airflow):
    airflow.trigger("payroll").wait("a record", lambda: airflow.runs("payroll")[0].record())
    run = late_and_undelivered(airflow.trigger("finance_close"))
    yield run
    for each in (run, *airflow.runs("payroll")):
        each.mark("success")


@pytest.mark.smoke
def test_the_page_needs_a_login_and_shows_only_readable_dags(airflow, finance_run):
    def get(path, token=None):
        headers = {"Cookie": f"_token={token}"} if token else {}
        return httpx.get(f"{airflow.url}/sla-triggers{path}", headers=headers, trust_env=False, timeout=60)

    admin, finance = airflow.log_in("admin"), airflow.log_in("finance")
    assert [get(path).status_code for path in ("/", "/dags/finance_close")] == [401, 401]
    assert get("/", "not.a.token").status_code in (401, 403)
    assert [
        ("finance_close" in page, "payroll" in page) for page in (get("/", admin).text, get("/", finance).text)
    ] == [
        (True, True),
        (True, False),
    ]
    assert [get("/dags/payroll", token).status_code for token in (admin, finance)] == [200, 403]
    assert "payroll" not in get("/dags/finance_close", admin).text
    without_xcoms = airflow.log_in("payroll")
    assert ("payroll" in get("/", without_xcoms).text, get("/dags/payroll", without_xcoms).status_code) == (False, 403)
    assert get("/?since=30", admin).status_code == 400


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_the_page_in_a_browser(airflow, finance_run):
    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        # The system's theme is always the other one, so only Airflow's own setting can give the right colour.
        page = browser.new_page(color_scheme="dark")
        page.set_default_timeout(180_000)
        page.add_init_script("localStorage.theme ??= 'light'")
        page.goto(airflow.url)
        page.locator("input[name=username]").fill("finance")
        page.locator("input[name=password]").fill("finance")
        page.locator("button[type=submit]").click()

        page.get_by_role("link", name="SLAs").click()
        frame = page.frame_locator("iframe")
        expect(frame.locator("#late")).to_contain_text(NASTY.split(" [")[0])
        expect(frame.locator("#undelivered")).to_contain_text("<b>no pager</b>")
        expect(frame.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        assert (frame.locator("img").count(), frame.get_by_text("payroll").count()) == (0, 0)

        frame.locator("#late").get_by_role("link", name="Log").click()
        expect(page).to_have_url(f"{airflow.url}/dags/finance_close/runs/{finance_run.run_id}/tasks/sla")
        # Airflow draws only the lines in view, and overwrites a trigger's log. This one is early, and is repeated.
        expect(page.get_by_text("A miss goes to broken").first).to_be_visible()

        page.evaluate("localStorage.theme = 'dark'")
        page.emulate_media(color_scheme="light")
        page.goto(f"{airflow.url}/dags/finance_close")
        page.locator("a[href$='/plugin/dag-slas']").click()
        expect(frame.locator("body")).to_have_css("background-color", "rgb(15, 21, 36)")
        frame.locator("#late").get_by_role("link", name=finance_run.run_id).click()
        expect(page).to_have_url(f"{airflow.url}/dags/finance_close/runs/{finance_run.run_id}")
        expect(page.locator("iframe")).to_have_count(0)
        browser.close()
