"""Gives the warnings and the misses of a look their details, once the look has judged all that it will."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.cause import Cause, Chain
from sla_triggers.loop.alert_details import (
    MOST_WITH_DETAILS,
    TIME_FOR_DETAILS,
    log_missing_details,
    with_chain,
    with_error_or_pause,
    with_expected_finish,
)
from sla_triggers.loop.reader import TimedBatcher, if_time_allows
from sla_triggers.monitor.at_risk import AtRiskSearch
from sla_triggers.monitor.forecasts import Prediction
from sla_triggers.monitor.look import Look
from sla_triggers.monitor.lost_time import LostTimeSearch
from sla_triggers.record.journal import Journal
from sla_triggers.spec.choices import Since

_MOST_AT_RISK = 20


class LookDetails:
    def __init__(self, look: Look) -> None:
        self._look, self._at_risk = look, AtRiskSearch(look)
        self._batcher = TimedBatcher(look.clock, TIME_FOR_DETAILS)
        #: By the first step of a chain, as the search for a cause left it: that step with its error or its pause.
        self._with_errors: dict[Cause, Cause] = {}
        #: By that step and the moment that an SLA counts from: the steps from what lost the time up to that one.
        self._first_steps: dict[tuple[Cause, datetime | None], Chain] = {}

    async def add_details(self, journal: Journal) -> None:
        """The answers are found in the order of their worth, since the time can run out after any of them."""
        look = self._look
        await self._batcher.run(map(self._explain_cause, _likely_to_lead(look.alerts)))
        look.alerts = [self._with_first_steps(alert) for alert in look.alerts]
        await self._batcher.run(map(self._add_finish_and_risks, _likely_to_lead(look.alerts)))
        log_missing_details(journal, self._batcher)

    async def _explain_cause(self, alert: SlaAlert) -> None:
        first = alert.chain[0]
        if cause := await if_time_allows(with_error_or_pause(first)):
            self._with_errors[first] = cause
            if since := self._counts_from(alert):
                steps = await if_time_allows(LostTimeSearch(self._look, since).steps_up_to(cause))
                self._first_steps[first, since] = steps or (cause,)

    def _counts_from(self, alert: SlaAlert) -> datetime | None:
        """Return None for a task with a clock of its own, which nothing before it can make late."""
        rule, deadline = self._look.origin_of(alert)
        return None if rule.since == Since.TASK_START else deadline.key.origin

    def _with_first_steps(self, alert: SlaAlert) -> SlaAlert:
        if not (alert.chain and (cause := self._with_errors.get(alert.chain[0]))):
            return alert
        steps = self._first_steps.get((alert.chain[0], self._counts_from(alert)), (cause,))
        alert = with_chain(alert, (*steps, *alert.chain[1:]))
        self._look.note_cause(alert)
        return alert

    async def _add_finish_and_risks(self, alert: SlaAlert) -> None:
        look, cause = self._look, alert.chain[0]
        position = look.alerts.index(alert)
        rule, deadline = look.origin_of(alert)
        if alert.expected_at is None and self._batcher.has_time:
            prediction = Prediction(look, look.histories.recent, resumed=cause if cause.has_stopped else None)
            if finish := await if_time_allows(prediction.expected_finish(rule, deadline, alert)):
                alert = look.alerts[position] = with_expected_finish(alert, finish)
        if at_risk := await if_time_allows(self._at_risk.downstream_of(cause, deadline)):
            look.alerts[position] = replace(alert, at_risk=tuple(at_risk[:_MOST_AT_RISK]), at_risk_count=len(at_risk))


def _likely_to_lead(alerts: Sequence[SlaAlert]) -> list[SlaAlert]:
    """A message shows the details of its first alert, which is the first of those with one cause, SLA and team."""
    leads: dict[object, SlaAlert] = {}
    for alert in alerts:
        if alert.chain and len(leads) < MOST_WITH_DETAILS:
            cause = alert.chain[0]
            key = alert.name, alert.event, tuple(alert.labels.items()), cause.dag_id, cause.run_id, cause.task_id
            leads.setdefault(key, alert)
    return list(leads.values())
