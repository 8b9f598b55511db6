"""Keeps the DAGs that a user may not read out of the page. A monitor's record is about many."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from sla_triggers.model.silence import Silence
from sla_triggers.reporting.rows import Culprit, Row

_HIDDEN = "another DAG"


class Visibility:
    def __init__(self, readable: Collection[str], known: Collection[str]) -> None:
        self.readable = readable
        self._hidden = set(known) - set(readable)

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if row.is_monitors and row.dag_id in self.readable:
                yield self._masked(row) if self._hidden else row
            elif not row.is_monitors:
                yield row

    def silences(self, silences: Iterable[Silence]) -> list[Silence]:
        return [
            Silence(
                one.silence_id, self._mask(one.dags), one.sla and self._mask(one.sla), one.until, self._mask(one.reason)
            )
            for one in silences
            if not self._hidden or any(map(one.matches, self.readable))
        ]

    def _masked(self, row: Row) -> Row:
        culprit = row.culprit
        if culprit and culprit.dag_id and culprit.dag_id not in self.readable:
            culprit = Culprit("a DAG that you may not read")
        # An SLA's derived name lists its DAGs, and a callback's error can quote a message about them all.
        undelivered = tuple(line.partition(": ")[0] for line in row.undelivered)
        held = tuple(map(self._mask, row.held))
        return row._replace(name=self._mask(row.name), culprit=culprit, undelivered=undelivered, held=held)

    def _mask(self, text: str) -> str:
        return re.sub(r"\w([\w.-]*\w)?", lambda word: _HIDDEN if word[0] in self._hidden else word[0], text)
