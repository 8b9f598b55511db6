"""Which DAGs and assets a promise is about."""

from __future__ import annotations

from fnmatch import fnmatchcase

from sla_triggers.model.names import is_glob
from sla_triggers.model.plan import COMPANION_SUFFIX, MONITOR_TAG
from sla_triggers.model.promise import Promise, Subject
from sla_triggers.model.sla import TAG
from sla_triggers.watch.monitor.catalog import Catalog, is_gone


def subjects_of(promise: Promise, catalog: Catalog, monitor_id: str) -> tuple[list[Subject], list[str]]:
    """Return the subjects, and the selectors that match nothing."""
    subjects: dict[Subject, None] = {}
    unmatched = []
    for selector in promise.assets or promise.dags:
        names = _assets(selector, catalog) if promise.assets else _dags(selector, catalog, monitor_id)
        if not names:
            unmatched.append(selector)
            # An asset that nothing declares is still owed, and `no_producer` is then the cause.
            names = [selector] if promise.assets and not is_glob(selector) else []
        subjects |= dict.fromkeys(Subject(name, bool(promise.assets)) for name in names)
    return list(subjects), unmatched


def _assets(selector: str, catalog: Catalog) -> list[str]:
    if selector in catalog.assets:
        return [selector]
    by_uri = [name for name, asset in catalog.assets.items() if asset.uri.rstrip("/") == selector.rstrip("/")]
    return by_uri or [name for name in catalog.assets if fnmatchcase(name, selector)]


def _dags(selector: str, catalog: Catalog, monitor_id: str) -> list[str]:
    if selector.startswith(TAG):
        tag = selector.removeprefix(TAG).casefold()
        found = [dag for dag in catalog.dags.values() if tag in map(str.casefold, dag.tags)]
    elif is_glob(selector):
        found = [dag for dag_id, dag in catalog.dags.items() if fnmatchcase(dag_id, selector)]
    else:
        return [selector] if selector in catalog.dags and not is_gone(catalog.dags[selector]) else []
    # These run for as long as they watch.
    ours = [
        dag
        for dag in found
        if dag.dag_id == monitor_id or dag.dag_id.endswith(COMPANION_SUFFIX) or MONITOR_TAG in dag.tags
    ]
    return [dag.dag_id for dag in found if not is_gone(dag) and dag not in ours]
