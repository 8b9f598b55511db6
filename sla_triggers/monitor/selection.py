"""Which DAGs, assets and tasks an SLA selects."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

from sla_triggers.judge.deadline import Subject
from sla_triggers.monitor.catalog import Catalog, Kind
from sla_triggers.record.problems import Problem
from sla_triggers.spec.plan import COMPANION_SUFFIX, MONITOR_TAG, Plan, Rule
from sla_triggers.spec.sla import TAG_PREFIX
from sla_triggers.text.errors import nearest
from sla_triggers.text.names import EXCLUDE_PREFIX, is_glob, split_selectors

#: The keys of the problems with selectors begin with this.
UNMATCHED = "unmatched "


def subjects_of(rule: Rule, catalog: Catalog, monitor_id: str) -> tuple[list[Subject], list[str]]:
    """Return the subjects, and the selectors that match nothing."""
    subjects: dict[Subject, None] = {}
    unmatched = []
    wanted, unwanted = split_selectors(rule.assets or rule.dags)
    find = partial(_matching_assets, catalog) if rule.assets else partial(_matching_dags, catalog, monitor_id)
    left_out = {name for selector in unwanted for name in find(selector)}
    for selector in wanted or ["*"]:
        names = find(selector)
        if not names:
            unmatched.append(selector)
            # An asset that nothing declares is still owed, and `no_producer` is then the cause.
            if rule.assets and not (is_glob(selector) or catalog.login_hides_some["asset"]):
                names = [selector]
        subjects |= dict.fromkeys(Subject(name, bool(rule.assets)) for name in names if name not in left_out)
    if not (subjects or unmatched):  # The exclusions have taken out all that was matched.
        unmatched = [", ".join(rule.assets or rule.dags)]
    return list(subjects), unmatched


def select_all(plan: Plan, catalog: Catalog, monitor_id: str) -> tuple[list[tuple[str, Subject]], dict[str, Problem]]:
    """Return each SLA's name with each of its subjects, and by key the problems with the selectors."""
    selected: list[tuple[str, Subject]] = []
    problems = {}
    for rule in plan.rules:
        selectors = rule.assets or rule.dags
        if not selectors:  # A monitor whose file has never loaded has one such SLA, which holds its callbacks.
            continue
        subjects, unmatched = subjects_of(rule, catalog, monitor_id)
        selected += ((rule.name, subject) for subject in subjects)
        kind: Kind = "asset" if rule.assets else "DAG"
        for selector in unmatched:
            text = f'{selector} matches no {kind}, so SLA "{rule.name}" cannot be verified. Correct the SLA.'
            problems[f"{UNMATCHED}{rule.name} {selector}"] = Problem(rule.name, text)
        is_open_ended = any(
            is_glob(selector) or selector.startswith((TAG_PREFIX, EXCLUDE_PREFIX)) for selector in selectors
        )
        if catalog.login_hides_some[kind] and (unmatched or is_open_ended):
            text = f'The login of Connection {plan.conn_id} may not read all {kind}s, so SLA "{rule.name}"'
            problems[f"{UNMATCHED}{rule.name}"] = Problem(rule.name, f"{text} may pass over some. Let it read them.")
    return selected, problems


def may_select(rule: Rule, subject: Subject) -> bool:
    """True if an SLA, which may have been edited, can still cover a subject of which only the name is known."""
    if subject.is_asset != bool(rule.assets):
        return False
    wanted, unwanted = split_selectors(rule.assets or rule.dags)
    if any(_matches_name(selector, subject) for selector in unwanted):
        return False
    # A name tells nothing of a DAG's tags or an asset's URI.
    is_unknown = any("/" in selector if subject.is_asset else selector.startswith(TAG_PREFIX) for selector in wanted)
    return is_unknown or any(_matches_name(selector, subject) for selector in wanted or ["*"])


def _matches_name(selector: str, subject: Subject) -> bool:
    return selector == subject.name or fnmatchcase(subject.name, selector)


def _matching_assets(catalog: Catalog, selector: str) -> list[str]:
    if selector in catalog.assets:
        return [selector]
    by_uri_or_alias = [name for name, asset in catalog.assets.items() if asset.is_called(selector)]
    return by_uri_or_alias or [name for name in catalog.assets if fnmatchcase(name, selector)]


def _matching_dags(catalog: Catalog, monitor_id: str, selector: str) -> list[str]:
    if selector.startswith(TAG_PREFIX):
        tag = selector.removeprefix(TAG_PREFIX).casefold()
        matches = [dag for dag in catalog.dags.values() if tag in map(str.casefold, dag.tags)]
    elif is_glob(selector):
        matches = [dag for dag_id, dag in catalog.dags.items() if fnmatchcase(dag_id, selector)]
    else:
        return [selector] if selector in catalog.dags and not catalog.dags[selector].is_gone else []
    # Monitors and companions run for as long as they watch, so a tag or a glob never selects them.
    dag_ids = (dag.dag_id for dag in matches if not dag.is_gone and MONITOR_TAG not in dag.tags)
    return [dag_id for dag_id in dag_ids if dag_id != monitor_id and not dag_id.endswith(COMPANION_SUFFIX)]


async def unmatched_tasks(rule: Rule, dag_ids: Sequence[str], catalog: Catalog) -> dict[str, str | None]:
    """Return the entries of ``watch`` that match no task in any of these DAGs, each with the nearest real name."""
    wanted, _ = split_selectors(rule.watch)
    unmatched, names = set(wanted), set[str]()
    for dag_id in dag_ids:
        if unmatched and (graph := await catalog.graph(dag_id)):
            unmatched = {entry for entry in unmatched if not graph.select_existing([entry]).tasks}
            names |= (graph.upstream.keys() - graph.watchers) | graph.groups.keys()
    return {entry: nearest(entry, names) for entry in sorted(unmatched)} if dag_ids else {}
