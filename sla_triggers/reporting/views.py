"""What each view of the page shows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from sla_triggers.reporting import health
from sla_triggers.reporting.incidents import outages_of
from sla_triggers.reporting.past_runs import read_timeline
from sla_triggers.reporting.period import Period, parse_period
from sla_triggers.reporting.present import Present
from sla_triggers.reporting.rows import Row
from sla_triggers.reporting.selection import ROW_ORDERS, SLA_ORDERS, Selection
from sla_triggers.reporting.silencing import shown_silences
from sla_triggers.reporting.source import Unreadable, read_rows, with_exact_finishes
from sla_triggers.reporting.summary import RUNS_FOR_TYPICAL, Summary
from sla_triggers.reporting.visibility import Visibility

_INCIDENTS_PER_PAGE = 20
_UNDELIVERED_PER_PAGE = 5
_DUE_PER_PAGE = 15


def attention(
    present: Present, visibility: Visibility, selection: Selection, *, most: int | None = None
) -> dict[str, Any]:
    """:param most: For a report, which has no pages: how many of each kind to show."""
    rows = {kind: list(filter(selection.wants, own)) for kind, own in present.rows.items()}
    outages, chosen = outages_of(rows["late"], rows["failed"]), selection.query.get("incident")
    shown = [one for one in outages if one.has(chosen)] if chosen else outages
    sizes = {"undelivered": _UNDELIVERED_PER_PAGE, "at_risk": _DUE_PER_PAGE, "due_next": _DUE_PER_PAGE}
    return {
        "counts": {kind: len(own) for kind, own in rows.items()},
        "hidden": sum(len(present.rows[kind]) - len(rows[kind]) for kind in rows if kind != "due_next"),
        "outages": selection.page(shown, {}, "page_incidents", most or _INCIDENTS_PER_PAGE),
        "chosen": chosen,
        "chosen_rows": selection.page([row for one in shown for row in one.rows], {}, "page_rows") if chosen else None,
        "sections": {
            kind: selection.page(rows[kind], ROW_ORDERS, f"page_{kind}", most or size) for kind, size in sizes.items()
        },
        "problems": [one for one in health.what_stops_watching(present, visibility) if one.level == health.FAIL],
        "is_watching": present.is_watching,
    }


class Views:
    """:param dag_id: Set in the tab of one DAG."""

    def __init__(self, query: Mapping[str, str], visibility: Visibility, dag_id: str | None, now: datetime) -> None:
        self._selection, self._visibility, self._dag_id, self._now = Selection(query), visibility, dag_id, now
        self._summary = Summary(now, parse_period(query.get("since") or None, query.get("until") or None, now))
        self._unreadable = Unreadable()

    def values_for(self, view: str) -> dict[str, Any]:
        own = {"now": self._at_present, "slas": self._all_slas, "sla": self._one_sla, "health": self._health}[view]()
        common = {"selection": self._selection, "summary": self._summary, "unreadable": self._unreadable}
        return common | own | {"view": view, "now": self._now, "dag_id": self._dag_id}

    def _at_present(self) -> dict[str, Any]:
        present = Present(self._now, self._visibility, self._dag_id)
        return attention(present, self._visibility, self._selection) | {
            "silences": shown_silences(present, self._visibility, self._dag_id),
            "labels": _labels_of(row for own in present.rows.values() for row in own),
            "unreadable": present.unreadable,
        }

    def _health(self) -> dict[str, Any]:
        present, visibility = Present(self._now, self._visibility, seconds=0), self._visibility
        dags = [one for one in health.readable_dags(visibility) if self._dag_id in (None, one.dag_id)]
        return {
            "findings": list(health.findings_of(present, visibility, dags)),
            "monitors": health.monitors_of(present, visibility),
            "uncovered": self._selection.page(health.uncovered(present, dags), {}),
            "is_watching": present.is_watching,
            "unreadable": present.unreadable,
        }

    def _rows(self, dag_ids: Collection[str] | None) -> Iterator[Row]:
        return past_rows(self._summary.period, self._visibility, dag_ids, self._unreadable)

    def _all_slas(self) -> dict[str, Any]:
        for row in self._rows([self._dag_id] if self._dag_id else None):
            self._summary.add(row)
        slas = self._summary.slas
        wanted = [sla for sla in slas if self._selection.wants(sla.newest._replace(run_id=None))]
        paged, owners = self._selection.page(wanted, SLA_ORDERS), defaultdict[str, Counter[str]](Counter)
        for sla in wanted:
            owners[sla.newest.labels.get("owner", "")].update(sla.outcomes, slas=1, below=int(sla.is_below_target))
        finished = [sla for sla in paged.items if sla.worst_row and sla.worst_row.lateness is not None]
        for sla, row in zip(
            finished, with_exact_finishes([sla.worst_row or sla.newest for sla in finished]), strict=True
        ):
            sla.worst, sla.worst_row = row.lateness, row
        by_owner = sorted(owners.items(), key=lambda one: (-one[1]["missed"], one[0]))
        return {
            "slas": paged,
            "hidden": len(slas) - len(wanted),
            "owners": self._selection.page(by_owner, {}, "page_owners", 8),
            "labels": _labels_of(sla.newest for sla in slas),
        }

    def _one_sla(self) -> dict[str, Any]:
        query = self._selection.query
        key = query.get("dag", ""), query.get("asset"), query.get("name")
        rows = [row for row in self._rows([key[0]]) if (row.dag_id, row.asset, row.name) == key]
        rows.sort(key=lambda row: row.started_at)
        rows[-RUNS_FOR_TYPICAL:] = with_exact_finishes(rows[-RUNS_FOR_TYPICAL:])
        for row in rows:
            self._summary.add(row)
        runs = [row for row in reversed(rows) if row.is_counted]
        chosen = next((row for row in runs if row.started_at.isoformat() == query.get("run")), next(iter(runs), None))
        return {
            "sla": next(iter(self._summary.slas), None),
            "runs": self._selection.page(runs, {}),
            "chosen": chosen,
            "timeline": chosen and read_timeline(chosen, self._now),
        }


def past_rows(
    period: Period, visibility: Visibility, dag_ids: Collection[str] | None, unreadable: Unreadable
) -> Iterator[Row]:
    """:param dag_ids: None is all that may be read."""
    readable = visibility.readable if dag_ids is None else set(filter(visibility.may_read, dag_ids))
    return map(visibility.masked, filter(visibility.shows, read_rows(period, readable, unreadable.add)))


def _labels_of(rows: Iterable[Row]) -> list[str]:
    """For the filter to offer."""
    return sorted({f"{name}={value}" for row in rows for name, value in row.labels.items() if name != "runbook"})[:500]
