"""Reads what people have said of misses, and adds it to their rows."""

from __future__ import annotations

import functools
from datetime import date
from operator import attrgetter

from sla_triggers.adapters.variable_table import NOTES_KEY_PREFIX, variables_with_prefix
from sla_triggers.facts.snapshot import LONG_AGO
from sla_triggers.incidents.silence import Silence
from sla_triggers.record.codec import FormatError
from sla_triggers.record.notes import Excuse, Notes
from sla_triggers.record.stored_variables import load_notes
from sla_triggers.reporting.records import OnUnreadable
from sla_triggers.reporting.rows import Row, Source
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.text.masking import describe_error


def read_notes(on_unreadable: OnUnreadable) -> Notes:
    months = []
    for key, text in sorted(variables_with_prefix(NOTES_KEY_PREFIX).items()):
        try:
            months.append(load_notes(text))
        except FormatError as error:
            on_unreadable(Source.of_variable(key, "notes"), describe_error(error))
    return Notes.merged(months)


class NotedMisses:
    def __init__(self, notes: Notes, visibility: Visibility) -> None:
        self._notes = notes
        self._windows_on = functools.cache(self._find_windows_on)
        self._masked_silence = functools.cache(visibility.masked_silence)

    def with_notes(self, row: Row) -> Row:
        """:param row: It has raised a miss, and has not been masked yet."""
        notes = self._notes
        excuse = None
        if row.outcome == "missed":
            excuse = notes.excuses[row.id] if row.id in notes.excuses else row.excuse or self._excuse_of_window(row)
        if excuse is not row.excuse:
            row = row._replace(excuse=excuse)
        if acknowledgements := list(filter(None, map(notes.acknowledgements.get, row.incident_ids))):
            row = row._replace(acknowledgement=min(acknowledgements, key=attrgetter("made_at")))
        return row

    def _excuse_of_window(self, row: Row) -> Excuse | None:
        """A failure counts from when it was noticed, and anything else from its deadline."""
        if not self._notes.windows:
            return None
        missed_at = min(row.missed_at or row.due_at, row.due_at)
        names = row.dag_id, row.asset, *row.producers
        for window in self._windows_on(missed_at.date()):
            if window.is_about(row.name, names, row.chain, row.source.dag_id) and window.in_force_at(missed_at):
                return Excuse(self._masked_silence(window).reason, window.made_by, window.made_at)
        return None

    def _find_windows_on(self, day: date) -> list[Silence]:
        return [
            window
            for window in self._notes.windows.values()
            if (window.starts_at or LONG_AGO).date() <= day <= window.until.date()
        ]
