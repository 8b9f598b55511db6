"""`make screenshot`: plays the demo, and saves the page that it leaves. Run it with the image's path."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

from tests.harness.browser import CHROMIUM, QUIET


def url_and_password(demo):
    """Print the demo's output up to the line that gives its login."""
    for line in demo.stdout:
        print(line, end="")
        if match := re.search(r"UI is at (\S+) .* password (\S+)\)", line):
            return match.groups()
    raise RuntimeError("The demo ended without giving its login.")


with subprocess.Popen(
    [Path(sys.executable).with_name("sla-triggers"), "demo", "--keep"], stdout=subprocess.PIPE, text=True
) as demo:
    try:
        url, password = url_and_password(demo)
        login = httpx.post(f"{url}/auth/token", json={"username": "admin", "password": password}, trust_env=False)
        token = login.json()["access_token"]
        # One more stuck run, so that the page has a late task beside the stale asset.
        httpx.post(
            f"{url}/api/v2/dags/sla_demo/dagRuns",
            json={"dag_run_id": "stuck", "logical_date": None},
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
        ).raise_for_status()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
            page = browser.new_page(viewport={"width": 1280, "height": 760}, locale="en-GB")
            page.set_default_timeout(120_000)
            page.goto(url)
            page.locator("input[name=username]").fill("admin")
            page.locator("input[name=password]").fill(password)
            page.locator("button[type=submit]").click()
            page.get_by_role("link", name="SLAs").click()
            page.frame_locator("iframe").locator("#incidents").get_by_text("running at task load").wait_for()
            page.frame_locator("iframe").get_by_role("button", name="Acknowledge").nth(1).wait_for()
            page.screenshot(path=sys.argv[1])
    finally:
        demo.terminate()
        demo.communicate()
