"""What each view of the page shows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from sla_triggers.adapters.outside_tasks import database_variables
from sla_triggers.adapters.variables import SILENCES_KEY, update_silences
from sla_triggers.reporting.attention import Attention
from sla_triggers.reporting.past_runs import read_timeline
from sla_triggers.reporting.period import parse_period
from sla_triggers.reporting.rows import Row, Source
from sla_triggers.reporting.selection import ROW_ORDERS, SLA_ORDERS, Selection
from sla_triggers.reporting.source import read_present, read_rows
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.visibility import Visibility


class Views:
    """:param dag_id: Set in the tab of one DAG."""

    def __init__(self, query: Mapping[str, str], visibility: Visibility, dag_id: str | None, now: datetime) -> None:
        self._selection, self._visibility, self._now = Selection(query), visibility, now
        self._dag_ids = {dag_id} if dag_id else visibility.readable
        self._summary = Summary(now, parse_period(query.get("since") or None, query.get("until") or None, now))

    def values_for(self, view: str) -> dict[str, Any]:
        own = {"now": self._at_present, "slas": self._all_slas, "sla": self._one_sla}[view]()
        return own | {"view": view, "selection": self._selection, "summary": self._summary, "now": self._now}

    def _at_present(self) -> dict[str, Any]:
        rows = list(self._visibility.rows(read_present(self._now, self._dag_ids, self._summary.add_unreadable)))
        attention = Attention(self._now)
        for row in filter(self._selection.wants, rows):
            attention.add(row)
        try:
            silences = [one for one in update_silences(database_variables()) if one.until > self._now]
        except Exception as error:  # Then none holds an alert.
            silences = []
            self._summary.add_unreadable(Source("Variable", SILENCES_KEY, "silences", None), type(error).__name__)
        return {
            "sections": {
                kind: self._selection.page(found, ROW_ORDERS, f"page_{kind}") for kind, found in attention.rows.items()
            },
            "silences": self._visibility.silences(silences),
            "labels": _labels_of(rows),
        }

    def _rows(self, dag_ids: Collection[str]) -> Iterator[Row]:
        return self._visibility.rows(read_rows(self._summary.period, dag_ids, self._summary.add_unreadable))

    def _all_slas(self) -> dict[str, Any]:
        for row in self._rows(self._dag_ids):
            self._summary.add(row)
        slas = self._summary.slas
        wanted = [sla for sla in slas if self._selection.wants(sla.newest._replace(run_id=None, culprit=None))]
        return {"slas": self._selection.page(wanted, SLA_ORDERS), "labels": _labels_of(sla.newest for sla in slas)}

    def _one_sla(self) -> dict[str, Any]:
        query = self._selection.query
        key = query.get("dag", ""), query.get("asset"), query.get("name")
        rows = [
            row
            for row in self._rows({key[0]} & set(self._visibility.readable))
            if (row.dag_id, row.asset, row.name) == key
        ]
        for row in rows:
            self._summary.add(row)
        runs = [row for row in rows if row.is_counted]
        chosen = next((row for row in runs if row.due_at.isoformat() == query.get("due")), runs[-1] if runs else None)
        return {
            "sla": next(iter(self._summary.slas), None),
            "runs": self._selection.page(runs, {"newest": lambda row: self._now - row.due_at}),
            "chosen": chosen,
            "timeline": chosen and read_timeline(chosen, self._now),
        }


def _labels_of(rows: Iterable[Row]) -> list[str]:
    """For the filter to offer."""
    return sorted({f"{name}={value}" for row in rows for name, value in row.labels.items() if name != "runbook"})[:500]
