"""
A month-end close: the books are cut off on the month's last business day, and the accounts are ready on the third.

`sla_cut_off` runs every weekday, and only its last run of the month is judged. Unpause `sla_reconcile` and
`sla_accounts` but not `sla_journals`, and on the third business day the monitor names it. On Airflow 3 it needs the
Connection `airflow_api`.
"""

from datetime import date, datetime, timezone

try:
    from airflow.sdk import DAG, Asset, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task

from sla_triggers import Sla, TimeOfDay, monitor_dag


def page(context):
    print("PAGE:", context["sla"].summary)


@task
def build():
    print("Built.")


usual = {"start_date": datetime(2026, 1, 1, tzinfo=timezone.utc), "catchup": False, "tags": ["sla"]}

with DAG("sla_cut_off", schedule="0 16 * * 1-5", **usual):
    build()

with DAG("sla_journals", schedule="0 2 1 * *", **usual):
    build.override(outlets=[Asset("journals")])()

with DAG("sla_reconcile", schedule=[Asset("journals")], **usual):
    build.override(outlets=[Asset("trial_balance")])()

with DAG("sla_accounts", schedule=[Asset("trial_balance")], **usual):
    build.override(outlets=[Asset("accounts")])()

# With the `holidays` package, holidays="GB-ENG" gives every bank holiday.
office = {"business_days": "mon-fri", "holidays": [date(2026, 8, 31), date(2027, 1, 1)]}

monitor = monitor_dag(
    "sla_month_end_monitor",
    sla=[
        Sla(name="cut-off", dag="sla_cut_off", deadline=TimeOfDay("18:00 Europe/London", day_of_month=-1, **office)),
        Sla(
            name="accounts",
            watch=Asset("accounts"),
            deadline=TimeOfDay("17:00 Europe/London", business_day_of_month=3, **office),
        ),
    ],
    on_sla_miss_callback=page,
    on_sla_recovery_callback=page,
)
