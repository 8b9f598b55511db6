"""``sla-triggers test-alert``."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.dags import is_watcher, parsed_dag_bags
from sla_triggers.adapters.outside_tasks import accessors
from sla_triggers.adapters.urls import link
from sla_triggers.cli.check.callbacks import import_as_the_triggerer
from sla_triggers.cli.monitored import is_monitor, monitored_by
from sla_triggers.facts.snapshot import Run
from sla_triggers.incidents.wording import with_labels
from sla_triggers.judge.alert import SlaAlert, TaskState, identify
from sla_triggers.reporting.text import printable
from sla_triggers.runtime.callbacks.context import alert_context, stand_in_context
from sla_triggers.runtime.callbacks.on_worker import attempt_in_this_process, attempt_on_worker
from sla_triggers.runtime.callbacks.targets import call_target, import_target
from sla_triggers.spec.callbacks import Callback
from sla_triggers.spec.choices import Event, Reason
from sla_triggers.spec.plan import Recipient, Rule
from sla_triggers.spec.sla import callbacks_of
from sla_triggers.text.errors import nearest
from sla_triggers.text.ids import hashed
from sla_triggers.text.masking import CallbackError


def send_test_alerts(out: TextIO, dag_id: str, name: str | None) -> int:
    dags = {key: dag for bag in parsed_dag_bags() for key, dag in bag.dags.items()}
    found = [
        (task, rule)
        for dag in dags.values()
        for task in dag.tasks
        if is_watcher(task)
        for rule in _rules_about(dag_id, task, dags)
    ]
    chosen = [(task, rule) for task, rule in found if name is None or rule.name.casefold() == name.casefold()]
    if not chosen:
        if found:
            meant = nearest(str(name), (rule.name for _, rule in found))
            problem = f"DAG {dag_id} has no SLA {name!r}. The nearest is {meant!r}."
        elif dag_id in dags:
            problem = f"Nothing watches DAG {dag_id}."
        else:
            problem = f"No DAG file here has {dag_id!r}. The nearest is {nearest(dag_id, dags)!r}."
        print(printable(problem), file=sys.stderr)
        return 2

    paths = {recipient.path for _, rule in chosen for recipient in chain(*rule.recipients.values()) if recipient.path}
    in_triggerer = paths - import_as_the_triggerer(paths).keys()
    tried: list[tuple[Event, Callback]] = []
    failures = 0
    now = clock.now()
    # The samples are one incident, and the recoveries go last, so that they close whatever the others have opened.
    for event in Event:
        for task, rule in chosen:
            sla = next(one for one in task.slas if one.name == rule.name)
            run = Run(task.dag_id, f"test__{now.isoformat()}", task.task_id, "manual", now, now, now)
            recipients = {recipient.label: recipient for recipient in rule.recipients.get(event, ())}
            for label, callback in callbacks_of(sla, event).items():
                if (event, callback) in tried:
                    continue
                tried.append((event, callback))
                alert = _sample(dag_id, run, rule, event)
                what = f'the {event} of SLA "{rule.name}" to {label}'
                if recipients[label].path in in_triggerer:
                    what += ", by the triggerer's route"
                    error = _attempt_as_the_triggerer(recipients[label], alert, run)
                else:
                    error = attempt_on_worker(callback, alert, run, stand_in_context(task, run) | accessors())
                print(
                    printable(f"FAIL  {what}: {error.cause}" if error else f"sent  {what}"),
                    file=out,
                    flush=True,
                )
                failures += error is not None
    if not tried:
        print("FAIL  No callback would hear of it. Add on_sla_miss_callback.", file=out)
    return int(bool(failures) or not tried)


def _attempt_as_the_triggerer(recipient: Recipient, alert: SlaAlert, run: Run) -> CallbackError | None:
    """A notifier's ``async_notify`` can use other proxies and certificates than its ``notify`` does."""

    def send() -> None:
        asyncio.run(call_target(import_target(str(recipient.path)), recipient.kwargs, alert_context(alert, run)))

    return attempt_in_this_process(send, recipient.kwargs)


def _rules_about(dag_id: str, task: Any, dags: Mapping[str, Any]) -> Sequence[Rule]:
    if dag_id in (task.dag_id, (task.watched_dag or task.dag).dag_id):
        return list(task.plan.rules)
    watched = monitored_by(task, dags.values()) if is_monitor(task) else {}
    return [task.plan.by_name[name] for name, dag_ids in watched.items() if dag_id in dag_ids]


def _sample(dag_id: str, run: Run, rule: Rule, event: Event) -> SlaAlert:
    alert = SlaAlert(
        name=rule.name,
        dag_id=dag_id,
        run_id=run.run_id,
        event=event,
        reason=Reason.LATE,
        deadline=run.started_at,
        noticed_at=run.started_at,
        tasks=tuple(TaskState(task_id, -1, "running") for task_id in rule.tasks[:1] or ["example"]),
        blocking=(),
        alert_id=identify(run, rule.name, event),
        incident_id=hashed(dag_id, run.run_id),
        summary=f'This is a test, and nothing is late. It stands for a {event} of SLA "{rule.name}" of {dag_id}.',
        url=link(dag_id, None, None),
        test=True,
    )
    return with_labels(alert, rule.labels)
