"""Hides the DAGs that a user may not read. Airflow's rights are not enough, since one monitor records many DAGs."""

from __future__ import annotations

import re
from collections.abc import Collection

from msgspec.structs import replace

from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.cause import Cause
from sla_triggers.judge.needs import Needs
from sla_triggers.reporting.rows import Culprit, Row

HIDDEN_DAG = "a DAG that you may not read"
_POSSIBLE_DAG_ID = re.compile(r"\w([\w.-]*\w)?")


class Visibility:
    """What one user may see. ``readable`` has the ids of the DAGs that they may read, and None means every DAG."""

    def __init__(self, readable: Collection[str] | None = None, all_dag_ids: Collection[str] = ()) -> None:
        self._hidden = set(all_dag_ids) - set(readable) if readable is not None else set()
        self.readable = readable
        self.sees_all = not self._hidden

    def may_read(self, dag_id: str | None) -> bool:
        return self.readable is None or dag_id in self.readable

    def shows(self, row: Row) -> bool:
        """A late asset is shown to users who may read its monitor, or a DAG that produces it."""
        if any(map(self.may_read, (row.dag_id, *row.producers))):
            return True
        return not row.is_from_monitor and self.may_read(row.source.dag_id)

    def masked_row(self, row: Row) -> Row:
        """Take the hidden DAGs' ids out of a row that ``shows`` has allowed."""
        if self.sees_all:
            return row
        chain = tuple(cause if self._may_see(cause) else Cause(cause.kind, HIDDEN_DAG) for cause in row.chain)
        row = row._replace(chain=chain, silence=row.silence and self.masked_silence(row.silence))
        if not row.is_from_monitor:
            return row
        # An SLA's derived name lists its DAGs, and a callback's error can quote a message about them all.
        return row._replace(
            dag_id=next(filter(self.may_read, (row.dag_id, *row.producers))),
            name=self.masked_text(row.name),
            culprit=row.culprit if self._may_see(row.culprit) else Culprit(HIDDEN_DAG),
            undelivered=tuple(failure._replace(error=failure.error.partition(":")[0]) for failure in row.undelivered),
            producers=tuple(filter(self.may_read, row.producers)),
            needs=row.needs and self._masked_needs(row.needs),
        )

    def _masked_needs(self, needs: Needs) -> Needs:
        sources = {dag_id if self.may_read(dag_id) else HIDDEN_DAG: need for dag_id, need in needs.owed.items()}
        return replace(needs, sources=sources)

    def _may_see(self, cause: Cause | Culprit | None) -> bool:
        return cause is None or not cause.dag_id or self.may_read(cause.dag_id)

    def masked_silence(self, silence: Silence) -> Silence:
        """A silence's reason is someone's own words, so it is shown whole or not at all."""
        is_private = any(map(silence.matches, self._hidden)) or self.masked_text(silence.reason) != silence.reason
        reason = "" if is_private else silence.reason
        sla = silence.sla and self.masked_text(silence.sla)
        return replace(silence, dags=self.masked_text(silence.dags), sla=sla, reason=reason)

    def masked_text(self, text: str) -> str:
        return _POSSIBLE_DAG_ID.sub(lambda word: "another DAG" if word[0] in self._hidden else word[0], text)
