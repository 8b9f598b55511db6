"""Keeps the DAGs that a user may not read out of the page. A monitor's record is about many."""

from __future__ import annotations

import re
from collections.abc import Collection

import msgspec

from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.alert import Cause
from sla_triggers.reporting.rows import Culprit, Row

HIDDEN_DAG = "a DAG that you may not read"
_NAME = re.compile(r"\w([\w.-]*\w)?")


class Visibility:
    """:param readable: None is all."""

    def __init__(self, readable: Collection[str] | None = None, known: Collection[str] = ()) -> None:
        self._hidden = set(known) - set(readable) if readable is not None else set()
        self.readable, self.sees_all = readable, not self._hidden

    def may_read(self, dag_id: str | None) -> bool:
        return self.readable is None or dag_id in self.readable

    def shows(self, row: Row) -> bool:
        """A late asset is for those who may read its monitor, or a DAG that produces it."""
        return any(map(self.may_read, (row.dag_id, *row.producers))) or (
            not row.is_monitors and self.may_read(row.source.dag_id)
        )

    def masked(self, row: Row) -> Row:
        if self.sees_all:
            return row
        steps = (one if self._may_see(one) else Cause(one.kind, HIDDEN_DAG) for one in row.chain)
        row = row._replace(chain=tuple(steps), silence=row.silence and self.masked_silence(row.silence))
        if not row.is_monitors:
            return row
        # An SLA's derived name lists its DAGs, and a callback's error can quote a message about them all.
        return row._replace(
            dag_id=row.dag_id if self.may_read(row.dag_id) else next(filter(self.may_read, row.producers)),
            name=self.mask(row.name),
            culprit=row.culprit if self._may_see(row.culprit) else Culprit(HIDDEN_DAG),
            undelivered=tuple(one._replace(error=one.error.partition(":")[0]) for one in row.undelivered),
            producers=tuple(filter(self.may_read, row.producers)),
        )

    def _may_see(self, step: Cause | Culprit | None) -> bool:
        return not (step and step.dag_id) or self.may_read(step.dag_id)

    def masked_silence(self, silence: Silence) -> Silence:
        """Its reason is someone's own words, so it is shown whole or not at all."""
        is_private = any(map(silence.matches, self._hidden)) or self.mask(silence.reason) != silence.reason
        names = {"dags": self.mask(silence.dags), "sla": silence.sla and self.mask(silence.sla)}
        return msgspec.structs.replace(silence, **names, reason="" if is_private else silence.reason)

    def mask(self, text: str) -> str:
        return _NAME.sub(lambda word: "another DAG" if word[0] in self._hidden else word[0], text)
