"""A simulation with what `simulate` leaves out: links, errors, slow answers, outages, and a watcher's later runs."""

import contextlib
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from unittest import mock

from sla_triggers import testing
from sla_triggers.facts.metadata import GetPause, GetTaskFailure
from sla_triggers.loop.requests import Ask, Deliver, Load
from sla_triggers.simulation.play import Player
from tests.declare.helpers import Asset, ExternalTaskSensor, Step, new_dag

MONDAY = datetime(2026, 1, 5, tzinfo=timezone.utc)


def link(*parts):
    return "https://airflow.example/" + "/".join(str(part)[:14] for part in parts if part not in (None, -1))


@contextlib.contextmanager
def surroundings(*, channel_down=None, details_take=0, backlog=None):
    """
    Change what `simulate` plays against. A failed task has raised an IntegrityError on its third try.

    :param channel_down: From when until when every callback fails, in hours.
    :param details_take: How many seconds each request for details takes.
    :param backlog: A list whose one item is the backlog, which then lasts from one simulated run to the next.
    """
    players = []

    class Surrounded(Player):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            players.append(self)
            self.detail_requests, self.largest_outbox = 0, 0
            if backlog:
                self.backlog = backlog[0]

        def _perform(self, request, run):
            airflow = self._airflow
            if isinstance(request, Deliver) and channel_down:
                self.largest_outbox = max(self.largest_outbox, len(self._record.outbox.pending))
                if channel_down[0] <= (airflow.now - MONDAY) / timedelta(hours=1) < channel_down[1]:
                    return ConnectionError("503")
            if isinstance(request, Ask) and request.within:
                self.detail_requests += 1
                airflow.now += min(timedelta(seconds=details_take), request.within)
                if timedelta(seconds=details_take) > request.within:
                    return TimeoutError()
            result = super()._perform(request, run)
            if backlog is not None:
                backlog[:] = [self.backlog]
            if isinstance(request, Deliver):
                self.alerts[request.alert.alert_id] = replace(request.alert, incident_url=link("incident"))
                self.last_delivery_at = airflow.now
            if isinstance(request, Load):
                return replace(result, link=link, run=replace(run, url=link(run.dag_id, run.run_id)))
            return list(map(_with_logs, request.queries, result)) if isinstance(request, Ask) else result

    with mock.patch.object(testing, "Player", Surrounded):
        yield players


def _with_logs(query, answer):
    if answer and isinstance(query, GetTaskFailure):
        return answer._replace(try_number=3, max_tries=3, error="IntegrityError")
    return answer._replace(by="admin") if answer and isinstance(query, GetPause) else answer


def every(minutes, hours, *, took=1, fails=lambda _: False):
    """Return the runs of a DAG that runs every few minutes. `fails` gets each run's number."""
    return [
        (60 * start + 2, 60 * (start + took), "failed" if fails(number) else "success")
        for number, start in enumerate(range(minutes, 60 * hours, minutes), 1)
    ]


def usual_days(timeline, days=6):
    """Repeat runs, whose times are in minutes, on each of the days before."""
    return {
        dag_id: [run_at(start - 1440 * day, tasks) for day in range(days, 0, -1)]
        for dag_id, (start, tasks) in timeline.items()
    }


def run_at(start, tasks):
    """Return a run with these tasks. Its start is in minutes, and so are the tasks' times from that start."""
    spans = {name: (60 * began, ended and 60 * ended, *state) for name, (began, ended, *state) in tasks.items()}
    return {"start": 60 * start, "tasks": spans}


def with_today(usual, **today):
    timeline = usual_days(usual)
    for dag_id, run in today.items():
        timeline[dag_id].append(run_at(*run) if isinstance(run[1], dict) else run)
    return timeline


def finance_dags():
    """ledger_daily runs at 04:00. Its asset starts publish, and close_report has a sensor on it."""
    with new_dag("ledger_daily", schedule="0 4 * * *") as ledger:
        extract = Step(task_id="extract", outlets=[Asset("raw_ledger")])
        extract >> Step(task_id="reconcile", outlets=[Asset("ledger")])
    with new_dag("publish", schedule=[Asset("ledger")]) as publish:
        Step(task_id="render", outlets=[Asset("board_pack")])
    with new_dag("close_report", schedule="0 6 * * *") as close:
        ExternalTaskSensor(task_id="wait", external_dag_id="ledger_daily") >> Step(task_id="report")
    with new_dag("audit", schedule=[Asset("raw_ledger")]) as audit:
        Step(task_id="copy", outlets=[Asset("audit_trail")])
    return [ledger, publish, close, audit]


USUAL_FINANCE = {
    "ledger_daily": (240, {"extract": (0, 10), "reconcile": (10, 20)}),
    "publish": (260, {"render": (0, 30)}),
    "close_report": (360, {"wait": (0, 1), "report": (1, 30)}),
}
