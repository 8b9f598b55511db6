"""
Posts last week's figures for each team to Slack, every Monday. For Airflow 3.

It reads them from the API of sla_triggers, through the monitor's Connection `airflow_api`, which here has a password.
It also needs the Slack provider, and the Connection `slack_default` to an incoming webhook.
"""

import html
from collections import Counter, defaultdict
from datetime import datetime, timedelta, timezone

import httpx

try:
    from airflow.sdk import DAG, Connection, task
except ImportError:  # Airflow 2 has no such API. There, use `sla-triggers report --by owner`.
    DAG = None


def rows_between(since, until):
    own = Connection.get("airflow_api")
    with httpx.Client(base_url=own.host, timeout=120) as client:
        login = client.post("/auth/token", json={"username": own.login, "password": own.password})
        client.headers["Authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"
        query = {"since": since.isoformat(), "until": until.isoformat(), "limit": 10_000, "offset": 0}
        while query["offset"] is not None:
            page = client.get("/sla-triggers/api/v1/report", params=query).raise_for_status().json()
            yield from page["rows"]
            query["offset"] = page["next_offset"]


def post_figures(dag_run):
    from airflow.providers.slack.hooks.slack_webhook import SlackWebhookHook

    outcomes, misses = defaultdict(Counter), defaultdict(Counter)
    for row in rows_between(dag_run.run_after - timedelta(days=7), dag_run.run_after):
        team = row["labels"].get("team") or row["labels"].get("owner", "nobody")
        outcomes[team][row["outcome"]] += 1
        misses[team][row["asset"] or row["dag_id"]] += row["outcome"] == "missed"
    for team, counts in sorted(outcomes.items()):
        worst = ", ".join(f"{name} ({count})" for name, count in (+misses[team]).most_common(3))
        text = f"{team} met {counts['met']} of {counts['met'] + counts['missed']} deadlines last week."
        text += f" Most missed: {worst}." if worst else ""
        SlackWebhookHook(slack_webhook_conn_id="slack_default").send(text=html.escape(text, quote=False))


if DAG:
    with DAG("sla_weekly_report", schedule="0 8 * * 1", start_date=datetime(2026, 1, 1, tzinfo=timezone.utc)) as dag:
        task(post_figures)()
