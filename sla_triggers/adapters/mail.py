"""Sends e-mail by the route that this version of Airflow takes for a failed task."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

from airflow.configuration import conf

from sla_triggers.adapters.version import AIRFLOW_3


def send_mail(addresses: Sequence[str], subject: str, html: str) -> None:
    if not AIRFLOW_3:
        import_module("airflow.utils.email").send_email(addresses, subject, html)
        return
    with import_module("airflow.providers.smtp.hooks.smtp").SmtpHook() as smtp:
        sender = smtp.from_email or conf.get("email", "from_email", fallback=None)
        smtp.send_email_smtp(to=addresses, subject=subject, html_content=html, from_email=sender)
