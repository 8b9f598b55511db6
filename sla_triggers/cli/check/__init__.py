"""``sla-triggers check``: would an alert get out?"""

from __future__ import annotations

from typing import Any, TextIO

from airflow.models.dag import DagModel
from airflow.utils.session import create_session
from sqlalchemy import select

from sla_triggers.adapters.dags import is_watcher, parsed_dag_bags
from sla_triggers.cli.check import callbacks, capacity
from sla_triggers.cli.check import watchers as placement
from sla_triggers.cli.check.links import unset_base_url
from sla_triggers.cli.check.mail import mail_route
from sla_triggers.cli.check.monitors import unable_to_look
from sla_triggers.cli.monitored import is_monitor
from sla_triggers.reporting.health import FAIL, OK, WARN, CheckResult, triggerers
from sla_triggers.reporting.text import printable


def check(out: TextIO) -> int:
    findings = [triggerers()]
    dags: dict[str, Any] = {}
    for bag in parsed_dag_bags():
        dags |= bag.dags
        findings += placement.skipped_files(bag)
        for file, error in bag.import_errors.items():
            findings.append(
                CheckResult(WARN, f"{file} does not import, so it was not checked.", error.strip().split("\n")[-1])
            )
    watchers = [task for dag in dags.values() for task in dag.tasks if is_watcher(task) and task.options.enabled]
    with create_session() as session:
        paused = set(session.scalars(select(DagModel.dag_id).where(DagModel.is_paused)))
    monitors = list(filter(is_monitor, watchers))
    companions, has_callbacks = [one for one in watchers if one.companion_of], callbacks.any_for_triggerer(watchers)
    # Each check, with the things that it is about. Where there are none, it has nothing to say.
    for things, all_clear, found in (
        (dags, f"Every sla= in {len(dags)} DAGs is watched.", placement.unwatched(dags.values(), watchers)),
        (has_callbacks, "The triggerer can import every TriggererCallback.", callbacks.unimportable(watchers)),
        (watchers, f"No execution_timeout can end any of {len(watchers)} watchers.", placement.ended_early(watchers)),
        (companions, "No companion DAG is paused.", placement.paused_companions(watchers, paused)),
        (monitors, "Every monitor loads, is watching and can read Airflow.", unable_to_look(monitors, paused)),
        (watchers, "Every watcher starts with its run.", placement.starting_late(watchers)),
        (watchers, "Every SLA has a callback for its miss.", callbacks.missing(watchers)),
        (watchers, "Every connection that a callback names exists.", callbacks.unknown_connections(watchers)),
        (watchers, "Every callback's templates use only names that it gets.", callbacks.bad_templates(watchers)),
        ((), "", mail_route(watchers)),
        ((), "", placement.holidays_run_out(watchers)),
        ((), "", unset_base_url()),
        (True, "The settings are usable.", callbacks.bad_settings()),
        (watchers, "A triggerer can take every watcher.", capacity.without_triggerer(watchers)),
        (watchers, "Every watcher can get a worker slot.", capacity.without_slot(watchers)),
    ):
        findings += list(found) or [CheckResult(OK, all_clear)] * bool(things)
    if not watchers:
        findings.append(CheckResult(WARN, "No DAG has a watcher or a monitor.", "Add one, or check the DAGs folder."))

    for level, text, fix in findings:
        print(f"{level:4}  {printable(text)}" + (f"\n      Fix: {printable(fix)}" if fix else ""), file=out)
    return int(any(finding.level == FAIL for finding in findings))
