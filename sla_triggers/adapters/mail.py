"""Sends e-mail by the route that this version of Airflow takes for a failed task, and from the same sender."""

from __future__ import annotations

import contextlib
import smtplib
from collections.abc import Sequence
from email.mime.multipart import MIMEMultipart
from importlib import import_module
from typing import Any

from airflow.configuration import conf

from sla_triggers.adapters.version import RELEASE

_DEFAULT_BACKEND = "airflow.utils.email.send_email_smtp"
#: Earlier releases always call ``[email] email_backend``, whose default reads the ``[smtp]`` settings.
_HAS_NOTIFIER = RELEASE >= (3, 2, 0)
_IGNORES_BACKEND = (3, 2, 0) <= RELEASE < (3, 3, 2)


def send_mail(addresses: Sequence[str], subject: str, html: str) -> None:
    if _uses_notifier():
        # The notifier itself is not called, since that would render the text as a template.
        _notifier(to=addresses, subject=subject, html_content=html).notify({})
    elif _HAS_NOTIFIER:
        backend = conf.getimport("email", "email_backend")
        backend(addresses, subject, html, conn_id=_conn_id(), from_email=_sender())
    else:
        import_module("airflow.utils.email").send_email(addresses, subject, html)


def describe_mail_route() -> str:
    if _uses_notifier():
        return "the SMTP provider's Connection"
    return f"[email] email_backend, which is {_custom_backend()}" if _custom_backend() else "the [smtp] settings"


def try_mail_route() -> None:
    """Go as far as is possible without sending a mail, and raise what goes wrong. This blocks."""
    if _uses_notifier():
        with _notifier(to=[]).hook:
            return
    # A custom backend is only imported, since those of SES and SendGrid ignore `dryrun`.
    if not callable(conf.getimport("email", "email_backend")):
        raise TypeError("[email] email_backend is not a function")
    if not _custom_backend():
        # With no recipient, this connects, logs in and names the sender, and then stops.
        sender = conf.get("smtp", "smtp_mail_from", fallback=None) or _sender()
        with contextlib.suppress(smtplib.SMTPRecipientsRefused):
            import_module("airflow.utils.email").send_mime_email(sender, [], MIMEMultipart(), conn_id=_conn_id())


def configured_sender() -> str | None:
    return conf.get("email", "from_email", fallback=None)


def smtp_client_of(hook: Any) -> smtplib.SMTP:
    """Return the client of an ``SmtpHook`` that has connected. Later releases of the provider make it private."""
    client: smtplib.SMTP = getattr(hook, "smtp_client", None) or hook._smtp_client
    return client


def _custom_backend() -> str | None:
    backend: str | None = conf.get("email", "email_backend", fallback=None)
    return backend if backend != _DEFAULT_BACKEND else None


def _uses_notifier() -> bool:
    return _IGNORES_BACKEND or (_HAS_NOTIFIER and not _custom_backend())


def _notifier(**arguments: Any) -> Any:
    return import_module("airflow.providers.smtp.notifications.smtp").SmtpNotifier(from_email=_sender(), **arguments)


def _sender() -> str | None:
    return conf.get("email", "from_email", fallback="airflow@airflow")


def _conn_id() -> str | None:
    return conf.get("email", "email_conn_id", fallback=None)
