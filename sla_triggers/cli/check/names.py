"""Checks that a monitor's SLAs name DAGs, tasks and assets that some DAG files have."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from sla_triggers.adapters.dags import assets_in, awaited_assets, graph_of
from sla_triggers.facts.metadata import AssetInfo, DagInfo
from sla_triggers.monitor.catalog import Catalog
from sla_triggers.monitor.selection import subjects_of
from sla_triggers.reporting.health import FAIL, WARN, CheckResult
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.sla import TAG_PREFIX
from sla_triggers.text.durations import ZoneKey
from sla_triggers.text.errors import as_list, mistyped
from sla_triggers.text.names import is_glob, short_list, split_selectors


class DeclaredNames:
    """The names in some DAGs. They are matched by the monitor's own code."""

    def __init__(self, dags: Collection[Any]) -> None:
        self._graphs = {dag.dag_id: dataclasses.replace(graph_of(dag), is_seen_from_outside=True) for dag in dags}
        self._catalog = Catalog((), {})
        self._catalog.dags = {dag.dag_id: DagInfo(dag.dag_id, frozenset(dag.tags or ())) for dag in dags}
        tasks = [task for dag in dags for task in dag.tasks]
        for assets in (*map(awaited_assets, dags), *(assets_in([task.inlets, task.outlets]) for task in tasks)):
            for name, uri in assets.items():
                if uri or name not in self._catalog.assets:  # A reference by name has no URI.
                    self._catalog.assets[name] = AssetInfo(0, name, uri or name)
        outlets = (outlet for task in tasks for outlet in as_list(task.outlets))
        self._has_aliases = any("Alias" in type(outlet).__name__ for outlet in outlets)

    def unmatched(self, rule: Rule, monitor_id: str) -> Iterator[tuple[str, CheckResult]]:
        """Yield each finding after the keyword that it is about."""
        subjects, selectors = subjects_of(rule, self._catalog, monitor_id)
        for selector in selectors:
            yield ("watch", self._no_asset(rule, selector)) if rule.assets else ("dag", self._no_dag(rule, selector))
        yield from self._mistyped_exclusions(rule)
        if not (rule.watch and subjects):
            return
        graphs = [self._graphs[subject.name] for subject in subjects]
        for entry in split_selectors(rule.watch)[0]:
            if not any(graph.select_existing([entry]).tasks for graph in graphs):
                names = {name for graph in graphs for name in (*graph.upstream, *graph.groups)}
                text = f'SLA "{rule.name}" names {entry!r}, which matches no task of its DAGs.'
                is_asset = entry in self._catalog.assets
                fix = f'For the asset, write "asset:{entry}".' if is_asset else _fix(entry, names)
                yield "watch", CheckResult(FAIL, text, fix)

    def _mistyped_exclusions(self, rule: Rule) -> Iterator[tuple[str, CheckResult]]:
        """To leave out what does not exist is harmless, so only a name that is near a real one is remarked on."""
        known = self._catalog.assets if rule.assets else self._catalog.dags
        for name in split_selectors(rule.assets or rule.dags)[1]:
            if name not in known and not is_glob(name) and (meant := mistyped(name, known)):
                text = f'SLA "{rule.name}" leaves out {name!r}, which is not in these files.'
                yield "watch" if rule.assets else "dag", CheckResult(WARN, text, f"The nearest is {meant!r}.")

    def in_another_zone(self, rule: Rule, monitor_id: str, zone: ZoneKey) -> Iterator[CheckResult]:
        """A monitor's ``timezone`` is easily taken for the zone of every time of day in its file."""
        if rule.assets or not rule.time_of_day or rule.time_of_day.timezone:
            return
        subjects, _ = subjects_of(rule, self._catalog, monitor_id)
        if others := [subject.name for subject in subjects if self._graphs[subject.name].timezone != zone]:
            text = f'SLA "{rule.name}" is in the zone of {short_list(others)}, since `timezone` is only for assets.'
            yield CheckResult(WARN, text, "Name the zone that you mean after the time.")

    def unmatched_window(self, pattern: str, monitor_id: str) -> Iterator[CheckResult]:
        known = [*self._catalog.dags, *self._catalog.assets, monitor_id]
        if not any(name == pattern or fnmatchcase(name, pattern) for name in known):
            text = f"A window of maintenance names {pattern!r}, which matches no DAG or asset in these files."
            yield CheckResult(FAIL, text, _fix(pattern, known))

    def _no_dag(self, rule: Rule, selector: str) -> CheckResult:
        tags = {TAG_PREFIX + tag for dag in self._catalog.dags.values() for tag in dag.tags}
        text = f'SLA "{rule.name}" names {selector!r}, which matches no DAG in these files.'
        return CheckResult(FAIL, text, _fix(selector, [*self._catalog.dags, *tags]))

    def _no_asset(self, rule: Rule, selector: str) -> CheckResult:
        text = f'SLA "{rule.name}" names {selector!r}, which matches no asset in these files.'
        if self._has_aliases and not mistyped(selector, self._catalog.assets):
            return CheckResult(WARN, text, "That is right only if a task makes it through an alias.")
        return CheckResult(FAIL, text, _fix(selector, self._catalog.assets))


def _fix(name: str, known: Iterable[str]) -> str:
    meant = mistyped(name, known)
    return f"The nearest is {meant!r}." if meant else "Correct it, or also give the DAG file that has it."
