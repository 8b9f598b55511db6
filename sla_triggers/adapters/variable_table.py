"""Our Variables, straight from Airflow's table. The API server and the CLI need no secrets backend for them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple, TypeVar

from airflow.models.crypto import get_fernet
from airflow.models.log import Log
from airflow.models.variable import Variable
from airflow.utils.session import create_session
from cryptography.fernet import InvalidToken
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError, OperationalError
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random

from sla_triggers.adapters import clock
from sla_triggers.adapters.results_store import RESULTS_KEY_PREFIX
from sla_triggers.adapters.variables import SILENCES_KEY
from sla_triggers.incidents.silence import Silence
from sla_triggers.record.codec import DamagedError, FormatError, plain
from sla_triggers.record.daily_results import RESULTS_KEPT_FOR
from sla_triggers.record.notes import Notes
from sla_triggers.record.stored_variables import dump_notes, dump_silences, load_notes, load_silences
from sla_triggers.text.names import is_glob

T = TypeVar("T")
NOTES_KEY_PREFIX = "sla_triggers.notes."
SILENCE_ADDED, SILENCE_ENDED = "sla_silence_added", "sla_silence_ended"
#: The first query through the class ``Variable`` would set up all of Airflow's models, which takes 0.3 s.
_VARIABLE = Variable.__table__.c
_DESCRIPTION = "See `sla-triggers silence --list`"
#: MySQL's column takes 65,535 bytes, and a character can take four.
_MOST_LOGGED_CHARACTERS = 16_000


def variables_with_prefix(prefix: str) -> dict[str, str]:
    return _read(_VARIABLE.key.startswith(prefix, autoescape=True))


def variables_with_keys(keys: Collection[str]) -> dict[str, str]:
    return _read(_VARIABLE.key.in_(keys))


def keys_of_results(first: date, last: date) -> list[str]:
    """Return the keys of the results of these days. Databases differ in how they order text, so this picks them."""
    is_of_results = _VARIABLE.key.startswith(RESULTS_KEY_PREFIX, autoescape=True)
    with create_session() as session:
        keys = session.scalars(select(_VARIABLE.key).where(is_of_results))
        return [key for key in keys if str(first) <= key.removeprefix(RESULTS_KEY_PREFIX)[:10] <= str(last)]


def _read(condition: Any) -> dict[str, str]:
    """Loading a ``Variable`` object also prepares its value for masking, which takes longer than all the rest."""
    with create_session() as session:
        rows = session.execute(select(_VARIABLE.key, _VARIABLE.val, _VARIABLE.is_encrypted).where(condition))
        return {key: _decrypted(text) if text and is_encrypted else text or "" for key, text, is_encrypted in rows}


def _decrypted(text: str) -> str:
    """As in Airflow, a value that was encrypted with another key is empty."""
    try:
        return str(get_fernet().decrypt(text.encode()).decode())
    except InvalidToken:
        return ""


class AuditEntry(NamedTuple):
    event: str
    user: str
    dag_id: str | None
    details: object


# Two first writers can both try to create the row, which one database refuses and another takes for a deadlock.
_retry_on_conflict = retry(
    retry=retry_if_exception_type((IntegrityError, OperationalError)),
    stop=stop_after_attempt(5),
    wait=wait_random(0, 0.2),
    reraise=True,
)


@_retry_on_conflict
def change_silences(
    change: Callable[[Sequence[Silence]], list[Silence]], event: str, about: Silence, user: str, notes: Notes
) -> None:
    """
    Make a change under a row lock, and write it in Airflow's audit log. The row stays, to be locked again.

    :param notes: What reports must still know of the change when the silence is over.
    """
    with create_session() as session:
        row = _locked_row(session, SILENCES_KEY, _DESCRIPTION)
        silences = _load_or_replace(session, row, load_silences, "sla_silences_damaged", user) or []
        row.set_val(dump_silences(change(silences)))
        if notes != Notes():
            _add_notes(session, notes, user)
        _audit(session, AuditEntry(event, user, None if is_glob(about.dags) else about.dags[:250], about))


@_retry_on_conflict
def add_notes(notes: Notes, user: str, audit_entries: Sequence[AuditEntry]) -> None:
    with create_session() as session:
        _add_notes(session, notes, user)
        for entry in audit_entries:
            _audit(session, entry)


def _add_notes(session: Any, added: Notes, user: str) -> None:
    now = clock.now()
    row = _locked_row(session, f"{NOTES_KEY_PREFIX}{now:%Y-%m}", "Excuses and acknowledgements, for SLA reports")
    stored = _load_or_replace(session, row, load_notes, "sla_notes_damaged", user)
    row.set_val(dump_notes(Notes.merged([stored or Notes(), added])))
    if stored is None:
        _delete_old_notes(session, now - RESULTS_KEPT_FOR)


def _delete_old_notes(session: Any, oldest_result_at: datetime) -> None:
    """A month that is older than every result stays only while one of its windows can still excuse a miss."""
    rows = session.scalars(select(Variable).where(Variable.key.startswith(NOTES_KEY_PREFIX, autoescape=True)))
    months = {}
    for row in sorted(rows, key=lambda row: row.key):
        with contextlib.suppress(FormatError):
            months[row] = load_notes(row.val)
    windows = Notes.merged(months.values()).windows
    for row, notes in months.items():
        is_old = row.key < f"{NOTES_KEY_PREFIX}{oldest_result_at:%Y-%m}"
        if is_old and all(windows[silence_id].until < oldest_result_at for silence_id in notes.windows):
            session.delete(row)


def _locked_row(session: Any, key: str, description: str) -> Any:
    """An update takes the lock on every database. SQLite has no SELECT FOR UPDATE."""
    session.execute(update(Variable).where(Variable.key == key).values(description=description))
    row = session.scalar(select(Variable).where(Variable.key == key).with_for_update())
    if row is None:
        session.add(row := Variable(key=key, val="", description=description))
    return row


def _load_or_replace(session: Any, row: Any, load: Callable[[str], T], event: str, user: str) -> T | None:
    """A damaged value must not stop every later change. The audit log keeps the beginning of what is replaced."""
    try:
        return load(row.val) if row.val else None
    except DamagedError:
        session.add(Log(event=event, owner=user, extra=str(row.val)[:_MOST_LOGGED_CHARACTERS]))
        return None


def _audit(session: Any, entry: AuditEntry) -> None:
    session.add(Log(event=entry.event, owner=entry.user, dag_id=entry.dag_id, extra=json.dumps(plain(entry.details))))


def silences_ended_since(moment: datetime) -> set[str]:
    """Return the ids of the silences that people have ended early. Only the audit log still has those."""
    log = Log.__table__.c
    with create_session() as session:
        entries = session.scalars(select(log.extra).where(log.event == SILENCE_ENDED, log.dttm >= moment))
        return {json.loads(entry)["id"] for entry in entries}
