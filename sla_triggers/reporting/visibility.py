"""Hides what a user may not read. Airflow's rights are not enough, since one monitor records many DAGs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property

from msgspec.structs import replace

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.facts.metadata import FULL_RIGHTS, FindHiddenAssets, GetRights
from sla_triggers.incidents.silence import Silence
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.cause import Cause, Chain
from sla_triggers.judge.needs import Needs
from sla_triggers.judge.summary import deadline_in_words
from sla_triggers.record.notes import Excuse
from sla_triggers.reporting.rows import Culprit, Row
from sla_triggers.spec.choices import CauseKind
from sla_triggers.spec.labels import Labels

HIDDEN_DAG = "a DAG that you may not read"
HIDDEN_ASSET = "an asset that you may not read"
_POSSIBLE_DAG_ID = re.compile(r"\w([\w.-]*\w)?")


class Visibility:
    """
    What one user may see.

    :param readable: The ids of the DAGs that they may read. None means every DAG.
    :param open_reader: Returns a reader with the user's rights, or None if they may read nothing through one.
    """

    def __init__(
        self,
        readable: Collection[str] | None = None,
        all_dag_ids: Collection[str] = (),
        open_reader: Callable[[], DatabaseMetadata | None] = DatabaseMetadata,
    ) -> None:
        self._open_reader = open_reader
        self._may_read_asset = cache(self._look_up_right_to_asset)
        self._hidden = set(all_dag_ids) - set(readable) if readable is not None else set()
        self.readable = readable
        self.sees_all = not self._hidden
        self.masked_text = cache(self._without_hidden_dag_ids)

    @cached_property
    def reader(self) -> DatabaseMetadata | None:
        """It is opened only when needed, since that asks the auth manager about every DAG."""
        return self._open_reader()

    def may_read(self, dag_id: str | None) -> bool:
        return self.readable is None or dag_id in self.readable

    def _look_up_right_to_asset(self, name: str) -> bool:
        if self.reader is None:
            return False
        return not (self.reader.scope.is_limited and self.reader.ask(FindHiddenAssets((name,))))

    def shows(self, row: Row) -> bool:
        """
        A late asset is shown to users who may read its monitor, or a DAG that produces it.

        Nobody has a right to a DAG that has been deleted, so its results are shown to those who may read every DAG.
        """
        if self.may_read(row.dag_id) or any(map(self.may_read, row.producers)):
            return True
        return self.may_read(row.source.dag_id) and (self.sees_all or not row.is_from_monitor)

    def shows_alert(self, alert: SlaAlert) -> bool:
        return any(map(self.may_read, (alert.dag_id, *alert.producers)))

    def masked_row(self, row: Row) -> Row:
        """Take the hidden DAGs' ids out of a row that ``shows`` has allowed."""
        if not self._may_see(row.cause or row.named_culprit):
            row = row._replace(named_culprit=Culprit(HIDDEN_DAG))
        chain = self._masked_chain(row.chain, row.asset) if row.chain else ()
        if row.messages or chain != row.chain:
            row = row._replace(chain=chain, messages=())
        if self.sees_all:
            return row
        row = row._replace(
            silence=row.silence and self.masked_silence(row.silence),
            excuse=row.excuse and self._masked_excuse(row.excuse),
        )
        if not row.is_from_monitor:
            return row
        # An SLA's derived name lists its DAGs, and a callback's error can quote a message about them all.
        return row._replace(
            dag_id=next(filter(self.may_read, (row.dag_id, *row.producers))),
            name=self.masked_text(row.name),
            labels=self._masked_labels(row.labels, row.producers),
            undelivered=tuple(failure._replace(error=failure.error.partition(":")[0]) for failure in row.undelivered),
            producers=tuple(filter(self.may_read, row.producers)),
            needs=row.needs and self._masked_needs(row.needs),
        )

    def _masked_labels(self, labels: Labels, producers: Iterable[str]) -> Labels:
        """An asset's owner is by default that of the DAGs that produce it."""
        if self._hidden.isdisjoint(producers):
            return labels
        return {name: value for name, value in labels.items() if name != "owner"}

    def _masked_chain(self, chain: Chain, late_asset: str | None) -> Chain:
        steps = []
        for step in chain:
            if step.asset and step.asset != late_asset and not self._may_read_asset(step.asset):
                steps.append(Cause(step.kind, asset=HIDDEN_ASSET))
            elif self._may_see(step):
                steps.append(step)
            elif step.kind != CauseKind.SLOW:  # A slow step says nothing without its task and its times.
                steps.append(Cause(step.kind, HIDDEN_DAG))
        return tuple(steps)

    def masked_message(self, parts: Sequence[SlaAlert]) -> SlaAlert | None:
        """
        Return one message of the parts that the user may see, or None if there are none.

        Of the other DAGs and assets it has no name, no link and no count, in the fields that ``details_of`` reads.
        """
        shown = list(filter(self.shows_alert, parts))
        if not shown:
            return None
        alert = dataclasses.replace(shown[0], related=tuple(shown[1:]))
        if self.sees_all and self.reader and self.reader.ask(GetRights()) == FULL_RIGHTS:
            return alert
        chain = self._masked_chain((alert.cause, *alert.chain[1:]) if alert.cause else (), alert.asset)
        at_risk = tuple(
            work
            for work in alert.at_risk
            if (self._may_read_asset(work.asset) if work.asset else self.may_read(work.dag_id))
        )
        deadline = self.masked_text(deadline_in_words(alert))
        is_own_work_readable = self.may_read(alert.dag_id)
        return dataclasses.replace(
            alert,
            name=self.masked_text(alert.name),
            labels=self._masked_labels(alert.labels, alert.producers),
            summary=f"{chain[0]}. {deadline}" if chain else deadline,
            cause=chain[0] if chain else None,
            chain=chain,
            at_risk=at_risk,
            at_risk_count=len(at_risk),
            notes=(),
            run_id=alert.run_id if is_own_work_readable else None,
            tasks=alert.tasks if is_own_work_readable and not alert.asset else (),
            url=alert.url if self._may_see(alert.cause) and (is_own_work_readable or alert.cause) else "",
        )

    def _masked_needs(self, needs: Needs) -> Needs:
        sources = {dag_id if self.may_read(dag_id) else HIDDEN_DAG: need for dag_id, need in needs.owed.items()}
        return replace(needs, sources=sources)

    def _may_see(self, cause: Cause | Culprit | None) -> bool:
        return self.sees_all or cause is None or not cause.dag_id or self.may_read(cause.dag_id)

    def masked_silence(self, silence: Silence) -> Silence:
        """A silence's reason is someone's own words, so it is shown whole or not at all."""
        is_private = any(map(silence.matches, self._hidden)) or self.masked_text(silence.reason) != silence.reason
        reason = "" if is_private else silence.reason
        sla = silence.sla and self.masked_text(silence.sla)
        return replace(silence, dags=self.masked_text(silence.dags), sla=sla, reason=reason)

    def _masked_excuse(self, excuse: Excuse) -> Excuse:
        return excuse if self.masked_text(excuse.reason) == excuse.reason else replace(excuse, reason="")

    def _without_hidden_dag_ids(self, text: str) -> str:
        return _POSSIBLE_DAG_ID.sub(lambda word: "another DAG" if word[0] in self._hidden else word[0], text)
