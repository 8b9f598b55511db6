"""``if_paused="ignore"``: nothing is owed of a DAG while it is paused, nor of an asset while all its producers are."""

from __future__ import annotations

from sla_triggers.incidents.grouping import Ending
from sla_triggers.monitor.agenda import Entry
from sla_triggers.monitor.look import Look
from sla_triggers.spec.choices import IfPaused


async def leave_out_if_paused(look: Look, entry: Entry) -> bool:
    """Close the deadlines of a subject that is paused, and return True. One that has been unpaused counts as new."""
    sla, subject = entry.coverage
    if look.rules[sla].if_paused == IfPaused.IGNORE and await _is_paused(look, entry):
        look.paused.add(entry.coverage)
        paused = f"The DAGs that update {subject} are" if subject.is_asset else f"{subject} is"
        for deadline in entry.deadlines:
            look.give_up(
                deadline, Ending(f'{paused} paused, and SLA "{sla}" asks nothing then. That closes this incident.')
            )
            if deadline.key.origin > look.now:  # This tick is owed after all if the DAG is unpaused before it.
                look.decided.pop(deadline.key, None)
        return True
    if entry.coverage in look.paused:
        look.paused.remove(entry.coverage)
        look.unpaused.add(entry.coverage)
        look.first_seen = look.first_seen | {entry.coverage: look.now}
    return False


async def _is_paused(look: Look, entry: Entry) -> bool:
    catalog, (_, subject) = look.catalog, entry.coverage
    dag_ids = catalog.producer_dags(subject.name) if subject.is_asset else [subject.name]
    for dag_id in dag_ids:
        catalog.dependents[dag_id].add(subject)
        if entry.is_due:  # The list of DAGs can be minutes old.
            await catalog.fresh_dag(dag_id)
    return bool(dag_ids) and all(dag_id in catalog.dags and catalog.dags[dag_id].is_paused for dag_id in dag_ids)
