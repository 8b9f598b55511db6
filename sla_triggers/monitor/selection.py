"""Which DAGs, assets and tasks an SLA selects."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

from sla_triggers.judge.deadline import Subject
from sla_triggers.monitor.catalog import Catalog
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
    find = partial(_assets, catalog=catalog) if rule.assets else partial(_dags, catalog=catalog, monitor_id=monitor_id)
    left_out = {name for selector in unwanted for name in find(selector)}
    for selector in wanted or ["*"]:
        names = find(selector)
        if not names:
            unmatched.append(selector)
            # An asset that nothing declares is still owed, and `no_producer` is then the cause.
            names = [selector] if rule.assets and not (is_glob(selector) or catalog.is_partial["assets"]) else []
        subjects |= dict.fromkeys(Subject(name, bool(rule.assets)) for name in names if name not in left_out)
    return list(subjects), unmatched or ([] if subjects else [", ".join(rule.assets or rule.dags)])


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
        kind = "asset" if rule.assets else "DAG"
        for selector in unmatched:
            text = f'{selector} matches no {kind}, so SLA "{rule.name}" cannot be verified. Correct the SLA.'
            problems[f"{UNMATCHED}{rule.name} {selector}"] = Problem(rule.name, text)
        is_open_ended = any(
            is_glob(selector) or selector.startswith((TAG_PREFIX, EXCLUDE_PREFIX)) for selector in selectors
        )
        if catalog.is_partial[f"{kind}s"] and (unmatched or is_open_ended):
            text = f'The login of Connection {plan.conn_id} may not read all {kind}s, so SLA "{rule.name}"'
            problems[f"{UNMATCHED}{rule.name}"] = Problem(rule.name, f"{text} may pass over some. Let it read them.")
    return selected, problems


def may_select(rule: Rule, subject: Subject) -> bool:
    """Whether an SLA, which may have been edited, can still cover a subject of which only the name is known."""
    if subject.is_asset != bool(rule.assets):
        return False
    wanted, unwanted = split_selectors(rule.assets or rule.dags)
    if any(_names(selector, subject) for selector in unwanted):
        return False
    # A name tells nothing of a DAG's tags or an asset's URI.
    is_unknown = any("/" in selector if subject.is_asset else selector.startswith(TAG_PREFIX) for selector in wanted)
    return is_unknown or any(_names(selector, subject) for selector in wanted or ["*"])


def _names(selector: str, subject: Subject) -> bool:
    return selector == subject.name or fnmatchcase(subject.name, selector)


def _assets(selector: str, catalog: Catalog) -> list[str]:
    if selector in catalog.assets:
        return [selector]
    by_uri = [name for name, asset in catalog.assets.items() if asset.uri.rstrip("/") == selector.rstrip("/")]
    return by_uri or [name for name in catalog.assets if fnmatchcase(name, selector)]


def _dags(selector: str, catalog: Catalog, monitor_id: str) -> list[str]:
    if selector.startswith(TAG_PREFIX):
        tag = selector.removeprefix(TAG_PREFIX).casefold()
        found = [dag for dag in catalog.dags.values() if tag in map(str.casefold, dag.tags)]
    elif is_glob(selector):
        found = [dag for dag_id, dag in catalog.dags.items() if fnmatchcase(dag_id, selector)]
    else:
        return [selector] if selector in catalog.dags and not catalog.dags[selector].is_gone else []
    # These run for as long as they watch.
    ours = [
        dag
        for dag in found
        if dag.dag_id == monitor_id or dag.dag_id.endswith(COMPANION_SUFFIX) or MONITOR_TAG in dag.tags
    ]
    return [dag.dag_id for dag in found if not dag.is_gone and dag not in ours]


async def unmatched_tasks(rule: Rule, dag_ids: Sequence[str], catalog: Catalog) -> dict[str, str | None]:
    """Return the entries of ``watch`` that match no task in any of these DAGs, each with the nearest real name."""
    left, names = set(split_selectors(rule.watch)[0]), set[str]()
    for dag_id in dag_ids:
        if left and (graph := (await catalog.graph(dag_id))):
            left = {entry for entry in left if not graph.select_existing([entry]).tasks}
            names |= graph.upstream.keys() - graph.watchers | graph.groups.keys()
    return {entry: nearest(entry, names) for entry in sorted(left)} if dag_ids else {}
