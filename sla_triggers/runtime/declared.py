"""The parts of a watcher that exist only where its DAG file is parsed: templates, callables and callbacks."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from datetime import datetime
from typing import Any

from sla_triggers.adapters import clock
from sla_triggers.adapters.dags import awaited_assets, is_asset_triggered
from sla_triggers.adapters.timetables import cron_schedule, next_scheduled_start, tick_moved_by, zone_of_dag
from sla_triggers.facts.snapshot import Run
from sla_triggers.incidents.recipients import event_for
from sla_triggers.judge.set_deadline import Due
from sla_triggers.loop.requests import Deliver
from sla_triggers.spec.callbacks import Callback, TriggererCallback, parse_callbacks
from sla_triggers.spec.choices import Event
from sla_triggers.spec.notify import Notify
from sla_triggers.spec.plan import Plan, Recipient
from sla_triggers.spec.sla import Sla, callbacks_of
from sla_triggers.text.durations import zone_of
from sla_triggers.watcher.start import resolve_due


class DeclaredWatcher:
    """:param task: The ``SlaWatchOperator``."""

    def __init__(self, task: Any, now: datetime | None = None) -> None:
        self.task = task
        self.plan: Plan = task.plan_at(now or clock.now())
        self.watched_dag = task.watched_dag or task.dag
        self._slas: dict[str, Sla] = {sla.name: sla for sla in task.slas}

    def resolve(self, name: str, context: Any) -> Due:
        def render(template: str) -> Any:
            return self.task.render_template(template, context, self.task.dag.get_template_env())

        return resolve_due(self._slas[name], zone_of(zone_of_dag(self.watched_dag)), render, context)

    def with_schedule(self, run: Run) -> Run:
        """Add what a time of day needs to know of the schedule."""
        if run.run_type != "scheduled" or not any(rule.deadline_needs_a_worker for rule in self.plan.rules):
            return run
        next_start = run.next_start or next_scheduled_start(self.watched_dag, run.scheduled_start)
        moved_by = tick_moved_by(cron_schedule(self.watched_dag), run.scheduled_start)
        return replace(run, next_start=next_start, tick_moved_by=moved_by)

    def next_run_at(self, run: Run) -> datetime | None:
        """Return when the DAG's next run is due. With assets that can be at any moment, so it counts as due already."""
        dag = self.task.dag
        if is_asset_triggered(dag) or awaited_assets(dag):
            return run.started_at
        return next_scheduled_start(dag, run.scheduled_start if run.run_type == "scheduled" else run.started_at)

    def callback(self, request: Deliver) -> Callback:
        recipient = request.recipient
        if notify := Notify.at_path(recipient.path, recipient.kwargs):
            return notify
        if request.sla_name is None or (self.plan.load_error and recipient.path):
            return TriggererCallback(recipient.path, **recipient.kwargs)
        if self.plan.load_error:
            return self._callback_after_load_error(recipient)
        event = event_for(self.plan.by_name[request.sla_name], request.alert)
        return callbacks_of(self._slas[request.sla_name], event)[recipient.label]

    def _callback_after_load_error(self, recipient: Recipient) -> Callback:
        """Find a callback of a monitor whose file no longer loads: by importing it, or among the defaults."""
        defaults: dict[str, Callback] = {}
        for event in Event:
            defaults |= callbacks_of(self.task.slas[0], event)
        with contextlib.suppress(Exception):
            return parse_callbacks("callback", recipient.import_path)[0]
        return defaults[recipient.label]
