"""``sla-triggers test-alert``."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, product
from typing import Any, TextIO

from sla_triggers.adapters import clock
from sla_triggers.adapters.dags import assets_in, is_watcher, parsed_dag_bags
from sla_triggers.adapters.outside_tasks import template_accessors
from sla_triggers.cli.check.callbacks import triggerer_import_errors
from sla_triggers.cli.samples import sample_alert, sample_run
from sla_triggers.declare.monitor import SlaMonitorOperator
from sla_triggers.facts.metadata import AssetInfo, DagInfo
from sla_triggers.facts.snapshot import Run
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.selection import subjects_of
from sla_triggers.reporting.sheets import printable
from sla_triggers.runtime.callbacks.context import alert_context, stand_in_context
from sla_triggers.runtime.callbacks.on_worker import attempt_in_this_process, attempt_on_worker
from sla_triggers.runtime.callbacks.targets import call_target, import_target
from sla_triggers.runtime.notify.in_triggerer import attempt_notify
from sla_triggers.spec.callbacks import Callback
from sla_triggers.spec.choices import Event
from sla_triggers.spec.labels import Labels
from sla_triggers.spec.notify import Notify
from sla_triggers.spec.plan import Recipient, Rule
from sla_triggers.spec.sla import callbacks_of
from sla_triggers.text.durations import is_template
from sla_triggers.text.errors import nearest
from sla_triggers.text.masking import CallbackError


def send_test_alerts(out: TextIO, dag_id: str, sla_name: str | None) -> int:
    chosen = _choose_slas(dag_id, sla_name)
    everyone = (recipient for _, rule in chosen for recipient in chain(*rule.recipients.values()))
    paths = {recipient.path for recipient in everyone if recipient.path}
    import_paths = {path for path in paths if not Notify.at_path(path, {})}
    triggerer_paths = paths - triggerer_import_errors(import_paths).keys()
    tried: list[tuple[Event, Callback, Labels]] = []
    has_failed = False
    now = clock.now()
    # The samples are one incident, and the recoveries go last, so that they close whatever the others have opened.
    for event, (watcher, rule) in product(Event, chosen):
        sla = next(sla for sla in watcher.slas if sla.name == rule.name)
        run = sample_run(watcher, now)
        recipients = {recipient.label: recipient for recipient in rule.recipients.get(event, ())}
        for label, callback in callbacks_of(sla, event).items():
            # Labels can pick the destination of a template, and each destination should get a sample.
            labels = rule.labels if isinstance(callback, Notify) and is_template(callback.to) else {}
            if (event, callback, labels) in tried:
                continue
            tried.append((event, callback, labels))
            alert = sample_alert(dag_id, run, rule, event)
            delivery = f'the {event} of SLA "{rule.name}" to {label}'
            if recipients[label].path in triggerer_paths:
                delivery += ", by the triggerer's route"
                error = _attempt_as_the_triggerer(recipients[label], alert, run)
            else:
                error = attempt_on_worker(callback, alert, run, stand_in_context(watcher, run) | template_accessors())
            print(printable(f"FAIL  {delivery}: {error.cause}" if error else f"sent  {delivery}"), file=out, flush=True)
            has_failed |= error is not None
    if not tried:
        print("FAIL  No callback would hear of it. Add notify or on_sla_miss_callback.", file=out)
    return int(has_failed or not tried)


def _choose_slas(dag_id: str, sla_name: str | None) -> list[tuple[Any, Rule]]:
    """Return the DAG's SLAs, or those of that name, each with its watcher. Raise ``ValueError`` if there are none."""
    dags = {key: dag for bag in parsed_dag_bags() for key, dag in bag.dags.items()}
    watchers = [task for dag in dags.values() for task in dag.tasks if is_watcher(task)]
    slas = [(watcher, rule) for watcher in watchers for rule in _rules_about(dag_id, watcher, dags.values())]
    if not slas and dag_id in dags:
        raise ValueError(f"Nothing watches DAG {dag_id}.")
    if not slas:
        raise ValueError(f"No DAG file here has {dag_id!r}. The nearest is {nearest(dag_id, dags)!r}.")
    if sla_name is None:
        return slas
    if named := [(watcher, rule) for watcher, rule in slas if rule.name.casefold() == sla_name.casefold()]:
        return named
    meant = nearest(sla_name, (rule.name for _, rule in slas))
    raise ValueError(f"DAG {dag_id} has no SLA {sla_name!r}. The nearest is {meant!r}.")


def _attempt_as_the_triggerer(recipient: Recipient, alert: SlaAlert, run: Run) -> CallbackError | None:
    """A notifier's ``async_notify`` can use other proxies and certificates than its ``notify`` does."""
    if notify := Notify.at_path(recipient.path, recipient.kwargs):
        return asyncio.run(attempt_notify(notify, alert_context(alert, run)))

    def send() -> None:
        asyncio.run(call_target(import_target(str(recipient.path)), recipient.kwargs, alert_context(alert, run)))

    return attempt_in_this_process(send, recipient.kwargs)


def _rules_about(dag_id: str, watcher: Any, dags: Collection[Any]) -> Sequence[Rule]:
    if dag_id in (watcher.dag_id, (watcher.watched_dag or watcher.dag).dag_id):
        return list(watcher.plan.rules)
    if not isinstance(watcher, SlaMonitorOperator):
        return []
    catalog = _catalog_of(dags)

    def is_about_dag(rule: Rule) -> bool:
        subjects, _ = subjects_of(rule, catalog, watcher.dag_id)
        if rule.assets:  # An asset stands for its producers.
            return any(producer == dag_id for asset in subjects for producer, _ in catalog.producers(asset.name))
        return any(dag.name == dag_id for dag in subjects)

    return [rule for rule in watcher.plan.rules if (rule.dags or rule.assets) and is_about_dag(rule)]


def _catalog_of(dags: Collection[Any]) -> Catalog:
    """Return the DAGs and assets that a monitor would find in Airflow, as far as the DAG files show them."""
    producers = defaultdict(list)
    for task in chain.from_iterable(dag.tasks for dag in dags):
        for name, uri in assets_in(task.outlets).items():
            producers[name, uri].append((task.dag_id, task.task_id))
    assets = [AssetInfo(number, name, uri, tuple(producers[name, uri])) for number, (name, uri) in enumerate(producers)]
    catalog = Catalog((), {})
    catalog.dags = {dag.dag_id: DagInfo(dag.dag_id, frozenset(dag.tags or ())) for dag in dags}
    catalog.add_runs_and_assets((), assets)
    return catalog
