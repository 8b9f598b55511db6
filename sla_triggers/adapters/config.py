"""Airflow's settings, and ours among them."""

from __future__ import annotations

import logging
from datetime import timedelta

from airflow.configuration import conf

from sla_triggers.adapters.version import AIRFLOW_3, VERSION
from sla_triggers.provider import DEFAULT_CALLBACK_TIMEOUT, DEFAULT_RETRY_FOR
from sla_triggers.text.durations import parse_duration


def callback_timeout() -> float:
    return conf.getfloat("sla_triggers", "callback_timeout", fallback=DEFAULT_CALLBACK_TIMEOUT)


def retry_for() -> timedelta:
    """Raises ``ValueError`` for a setting that is not a duration."""
    text = str(conf.get("sla_triggers", "retry_for", fallback=DEFAULT_RETRY_FOR)).strip()
    # A bare number is seconds, as in Airflow's other settings.
    return timedelta(seconds=int(text)) if text.isdecimal() else parse_duration("[sla_triggers] retry_for", text)


def retry_for_or_default() -> timedelta:
    """A bad setting must not cost an alert, so this only logs it. ``sla-triggers check`` reports it."""
    try:
        return retry_for()
    except ValueError as error:
        logging.getLogger(__name__).warning("%s Using %s.", error, DEFAULT_RETRY_FOR)
        return parse_duration("retry_for", DEFAULT_RETRY_FOR)


def sends_error_text() -> bool:
    """A value that is not understood counts as False, since the text can hold data."""
    text = str(conf.get("sla_triggers", "error_text", fallback="False")).strip()
    is_on = text.lower() in ("true", "t", "1", "yes", "on")
    if not is_on and text.lower() not in ("false", "f", "0", "no", "off", ""):
        logging.getLogger(__name__).warning(
            "[sla_triggers] error_text=%r is taken for False. Write True or False.", text
        )
    return is_on


def triggerer_limits() -> tuple[int, timedelta]:
    """Return how many triggers one triggerer takes, and how old its heartbeat may be."""
    capacity = conf.getint("triggerer", "capacity" if AIRFLOW_3 else "default_capacity")
    return capacity, timedelta(seconds=conf.getfloat("triggerer", "triggerer_health_check_threshold"))


def has_teams() -> bool:
    return conf.getboolean("core", "multi_team", fallback=False)


def variables_keep_their_team() -> bool:
    """True if a Variable belongs for good to the team that created it. On 3.2 each write gives it a new owner."""
    return VERSION >= (3, 3) and has_teams()
