"""Gathers the values that the template of each view of the page shows."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sla_triggers.reporting import health
from sla_triggers.reporting.bars import Bars
from sla_triggers.reporting.coverage import has_sla
from sla_triggers.reporting.groups import CAUSE, PERIOD_FORMATS, Groups
from sla_triggers.reporting.incident_history import read_incident_history
from sla_triggers.reporting.incident_page import answers_for, answers_of, is_open_in_a_monitor, quiet_incidents
from sla_triggers.reporting.monitors import read_monitors
from sla_triggers.reporting.outages import Outage, outages_of
from sla_triggers.reporting.overview import Overview, read_overview
from sla_triggers.reporting.page_query import ROW_SORT_KEYS, SLA_SORT_KEYS, PageQuery, values_in
from sla_triggers.reporting.period import parse_report_period
from sla_triggers.reporting.records import UnreadableRecords
from sla_triggers.reporting.result_rows import row_of_entry
from sla_triggers.reporting.results import Results
from sla_triggers.reporting.review import Review
from sla_triggers.reporting.review_charts import add_months, month_of
from sla_triggers.reporting.rows import Row, SlaKey
from sla_triggers.reporting.run_timings import read_timeline
from sla_triggers.reporting.silencing import visible_maintenance, visible_silences
from sla_triggers.reporting.summary import Summary
from sla_triggers.reporting.totals import Totals
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.spec.labels import Labels

_OUTAGES_PER_PAGE = 20
_OWNERS_PER_PAGE = 8
_TEAMS_PER_PAGE = 30
_LATE_SLAS_PER_PAGE = 8
_MISSES_PER_PAGE = 25
#: In print and in the HTML report, nobody can turn to a list's next page.
ROWS_ON_PAPER = 200
_ROWS_PER_SECTION = {"undelivered": 5, "at_risk": 15, "due_next": 15}
_MAX_LABELS_OFFERED = 500


def attention_values(
    overview: Overview, visibility: Visibility, query: PageQuery, *, page_size: int | None = None
) -> dict[str, Any]:
    """Return the values for ``attention.html``. A report has no further pages, so it gives a larger ``page_size``."""
    matching = {status: list(filter(query.matches, rows)) for status, rows in overview.rows.items()}
    outages = outages_of(matching["late"], matching["failed"])
    failed_count = sum(outage.has_failed for outage in outages)
    counts = {status: len(rows) for status, rows in matching.items()}
    counts |= {"late": len(outages) - failed_count, "failed": failed_count}
    if chosen_incident := query.parameters.get("incident", "").strip().lower():
        outages = [outage for outage in outages if outage.is_known_as(chosen_incident)]
    has_no_sla = _has_no_sla(overview)
    findings = [] if has_no_sla else health.check_services(overview, visibility)
    return {
        "counts": counts,
        "filtered_out": sum(
            len(overview.rows[status]) - len(matching[status]) for status in matching if status != "due_next"
        ),
        "outages": query.page(outages, "page_incidents", page_size or _OUTAGES_PER_PAGE),
        "chosen_incident": chosen_incident,
        "answers": None,
        "history": None,
        "quiet_incidents": [
            incident
            for incident in quiet_incidents(overview, visibility)
            if chosen_incident in ("", incident.incident_id)
        ],
        "next_of_incident": [row for row in matching["due_next"] if chosen_incident in row.incident_ids],
        "incident_rows": query.page([row for outage in outages for row in outage.rows], "page_rows"),
        "sections": {
            status: query.page(query.sort(matching[status], ROW_SORT_KEYS), f"page_{status}", page_size or size)
            for status, size in _ROWS_PER_SECTION.items()
        },
        "problems": [finding for finding in findings if finding.level == health.FAIL],
        "is_watching": overview.is_watching,
        "has_no_sla": has_no_sla,
    }


def review_values(review: Review, query: PageQuery, *, page_size: int | None = None) -> dict[str, Any]:
    """Return the values for ``review_parts.html``."""
    misses = query.sort(review.misses, ROW_SORT_KEYS)
    return {
        "review": review,
        "team_page": query.page(review.teams, "page_teams", page_size or _TEAMS_PER_PAGE),
        "late_sla_page": query.page(review.slas_below_target, "page_below", page_size or _LATE_SLAS_PER_PAGE),
        "miss_page": query.page(misses, "page_misses", page_size or _MISSES_PER_PAGE),
    }


def _has_no_sla(overview: Overview) -> bool:
    return overview.dag_id is not None and not has_sla(overview.dag_id, overview.monitors)


class Views:
    """:param dag_id: The DAG whose tab is open, or None on the page of all DAGs."""

    def __init__(self, query: Mapping[str, str], visibility: Visibility, dag_id: str | None, now: datetime) -> None:
        self._query, self._visibility, self._dag_id, self._now = PageQuery(query), visibility, dag_id, now
        self._summary = Summary(now, parse_report_period(query.get("since") or None, query.get("until") or None, now))
        self._unreadable = UnreadableRecords()

    def values_for(self, view: str) -> dict[str, Any]:
        views = {"now": self._now_view, "slas": self._slas_view, "sla": self._sla_view, "health": self._health_view}
        views["review"] = self._review_view
        common = {"query": self._query, "summary": self._summary, "unreadable": self._unreadable}
        return {"view": view, "now": self._now, "dag_id": self._dag_id, **common, **views[view]()}

    def _now_view(self) -> dict[str, Any]:
        overview = read_overview(self._now, self._visibility, self._dag_id, cause_seconds=0.15)
        values = attention_values(overview, self._visibility, self._query)
        if chosen := values["chosen_incident"]:
            values |= self._incident_values(chosen, values["outages"].items, overview)
        return values | {
            "silences": visible_silences(overview, self._visibility, self._dag_id),
            "maintenance": list(visible_maintenance(overview, self._visibility)),
            "labels": _labels_to_offer(row for rows in overview.rows.values() for row in rows),
            "unreadable": overview.unreadable,
        }

    def _incident_values(self, chosen: str, outages: Sequence[Outage], overview: Overview) -> dict[str, Any]:
        # An outage can have an incident for each team.
        incident_ids = [chosen, *(incident_id for outage in outages for incident_id in outage.incident_ids)]
        dag_ids = {row.dag_id for outage in outages for row in outage.rows}
        history = read_incident_history(incident_ids, self._visibility, self._now, dag_ids or None)
        answers = answers_for(incident_ids, overview, self._visibility)
        return {
            "is_open": bool(outages or answers or is_open_in_a_monitor(chosen, overview)),
            "answers": answers or (history and history.message and answers_of(history.message, self._visibility)),
            "history": history,
            "miss_page": self._query.page(history.misses if history else [], "page_misses", _MISSES_PER_PAGE),
        }

    def _review_view(self) -> dict[str, Any]:
        by = self._query.parameters.get("by", "").strip().lower()
        # `report --by` also takes these words, which name no label.
        label = None if by in (*PERIOD_FORMATS, CAUSE) else by
        review = Review(self._summary.period, self._now, label, self._query.matches_sla)
        results = self._results(self._dag_id or None)
        for entry in results.entries():
            review.add(entry)
        for entry in results.of_period(review.period_before).entries():
            review.add_earlier(entry)
        this_month = self._now.date().replace(day=1)
        middle_month = min(month_of(review.period) or this_month, add_months(this_month, -1))
        page_size = ROWS_ON_PAPER if self._query.parameters.get("print") else None
        return review_values(review, self._query, page_size=page_size) | {
            "months": [add_months(middle_month, offset) for offset in (-1, 0, 1)],
            "labels": [f"{review.label}={team.name}" for team in review.teams if team.name][:_MAX_LABELS_OFFERED],
        }

    def _health_view(self) -> dict[str, Any]:
        overview = read_overview(self._now, self._visibility, self._dag_id)
        dags = [dag for dag in health.readable_dags(self._visibility) if self._dag_id in (None, dag.dag_id)]
        return {
            "findings": list(health.check_everything(overview, self._visibility, dags)),
            "monitors": health.health_of_monitors(overview, self._visibility),
            "uncovered": self._query.page(health.dags_without_sla(overview, dags)),
            "is_watching": overview.is_watching,
            "has_no_sla": _has_no_sla(overview),
            "unreadable": overview.unreadable,
        }

    def _results(self, dag_id: str | None) -> Results:
        results = Results(self._summary.period, self._visibility, self._now, dag_id)
        results.unreadable = self._unreadable
        return results

    def _slas_view(self) -> dict[str, Any]:
        by_owner = Groups(["owner"], self._now)
        for entry in itertools.chain(self._rows_of_monitors_slas(), self._results(self._dag_id or None).entries()):
            self._summary.add(entry)
            by_owner.add(entry)
        slas = self._summary.slas
        matching = [sla for sla in slas if self._query.matches(sla.newest._replace(run_id=None), sla.culprits)]
        matching_keys = {sla.newest.sla_key for sla in matching}
        return {
            "slas": self._query.page(self._query.sort(matching, SLA_SORT_KEYS)),
            "filtered_out": len(slas) - len(matching),
            "owners": self._query.page(_totals_by_owner(by_owner, matching_keys), "page_owners", _OWNERS_PER_PAGE),
            "labels": _labels_to_offer(sla.newest for sla in slas),
        }

    def _rows_of_monitors_slas(self) -> Iterator[Row]:
        """These rows list a monitor's SLAs before their first deadline."""
        is_present = self._summary.period.includes(self._now)
        monitors = read_monitors(self._now, lambda source, error: None) if is_present else []
        rows = (row for monitor in monitors for row in monitor.blank_rows())
        wanted = (row for row in rows if self._dag_id in (None, row.dag_id, row.source.dag_id))
        return map(self._visibility.masked_row, filter(self._visibility.shows, wanted))

    def _sla_view(self) -> dict[str, Any]:
        parameters = self._query.parameters
        dag_id = parameters.get("dag", "")
        sla_key = dag_id, parameters.get("asset"), parameters.get("name")
        results = self._results(dag_id)
        for entry in itertools.chain(self._rows_of_monitors_slas(), results.entries()):
            if row_of_entry(entry).sla_key == sla_key:
                self._summary.add(entry)
        rows = (row for row in results.latest_rows() if row.sla_key == sla_key and row.is_counted)
        runs = sorted(rows, key=lambda row: row.due_at, reverse=True)
        sla = next(iter(self._summary.slas), None)
        only_tallied = sla.outcomes.total() - len(runs) if sla else 0
        newest_run = runs[0] if runs else None
        chosen_run = next((row for row in runs if row.id == parameters.get("run")), newest_run)
        return {
            "sla": sla,
            "bars": sla.bars if sla and only_tallied > 0 else Bars(runs),
            "only_tallied": only_tallied,
            "runs": self._query.page(runs),
            "chosen_run": chosen_run,
            "timeline": chosen_run and read_timeline(chosen_run, self._now),
        }


class OwnersTotals(NamedTuple):
    owner: str
    totals: Totals
    slas: int
    below_target: int


def _totals_by_owner(by_owner: Groups, wanted: Collection[SlaKey]) -> list[OwnersTotals]:
    """A result stays with the owner that it had then. The owner with the most misses comes first."""
    owners = []
    for group in by_owner.groups:
        if slas := [totals for sla_key, totals in group.slas.items() if sla_key in wanted]:
            below_target = sum(totals.is_below_target for totals in slas)
            owners.append(OwnersTotals(group.key[0] or "", Totals.of(slas), len(slas), below_target))
    return sorted(owners, key=lambda owner: (-owner.totals.missed, owner.owner))


def _labels_to_offer(rows: Iterable[Row]) -> list[str]:
    labels = {f"{name}={value}" for row in rows for name, value in _label_choices(row.labels)}
    return sorted(labels)[:_MAX_LABELS_OFFERED]


def _label_choices(labels: Labels) -> Iterator[tuple[str, str]]:
    for name, value in labels.items():
        if name == "owner":
            yield from ((name, owner) for owner in values_in(value))
        elif name != "runbook":
            yield name, value
