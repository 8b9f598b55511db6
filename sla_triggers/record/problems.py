"""
Warns people that a watcher or a monitor cannot do its job, and tells them when it can again.

These messages have the reason ``unverified``. Each problem has one warning, and one recovery when it is over.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from sla_triggers.judge.alert import SlaAlert, id_in_run
from sla_triggers.record.journal import Journal
from sla_triggers.record.record import OpenProblem
from sla_triggers.spec.choices import Event, Reason
from sla_triggers.text.ids import stable_id

#: The key of the problem that a monitor's own file does not load.
BROKEN_FILE = "file"
_MOST_PROBLEMS_TOLD = 3


class Problem(NamedTuple):
    #: The SLA that is not being watched. None stands for all of them.
    sla: str | None
    text: str


def report_problems(
    journal: Journal, problems: Mapping[str, Problem | None], now: datetime, all_with_prefix: str | None = None
) -> None:
    """
    Warn of each problem that is new, and close each that is None.

    :param problems: By a key that stays the same for as long as the problem does.
    :param all_with_prefix: An open problem whose key has this prefix is closed unless ``problems`` lists it.
    """
    known = journal.record.problems
    unlisted = dict.fromkeys(key for key in known if all_with_prefix and key.startswith(all_with_prefix))
    # The problems of one SLA go as one message, since an SLA can have the same problem with a thousand DAGs.
    new_by_message: dict[tuple[str | None, str], dict[str, Problem]] = defaultdict(dict)
    for key, problem in {**unlisted, **problems}.items():
        if problem is None:
            close_problem(journal, key, now)
        elif key not in known:
            message_key = (problem.sla, "") if problem.sla else (None, key)
            new_by_message[message_key][key] = problem
    for (sla, _), new_problems in new_by_message.items():
        _warn(journal, sla, new_problems, now)


def close_problem(journal: Journal, key: str, now: datetime, text: str | None = None) -> None:
    """:param text: What the recovery says, in place of the usual words."""
    record = journal.record
    problem = record.problems.pop(key, None)
    if problem is None:
        return
    record.closed_problems += 1
    journal.unsaved = True
    if record.is_open(problem.incident_id):  # The warning also told of another problem, which is still open.
        return
    if problem.sla and problem.sla not in journal.plan.by_name:
        text = f'SLA "{problem.sla}" has been removed. That closes its warning.'
    elif text is None:
        slas = f'SLA "{problem.sla}"' if problem.sla else "its SLAs"
        text = f"What kept the monitor from checking {slas} has been put right."
    _send(journal, Event.RECOVERY, problem._replace(text=text), now)


def _warn(journal: Journal, sla: str | None, problems: Mapping[str, Problem], now: datetime) -> None:
    record = journal.record
    if record.is_monitor:
        incident_id = stable_id(record.run.dag_id, now.isoformat(), str(record.closed_problems), *problems)
        told = (sla,) if sla else tuple(journal.plan.by_name)
    else:
        # A watcher has each problem at most once in a run, so it finds the same id again if it loses its record.
        incident_id, told = id_in_run(record.run, "", "", *problems), ()
    record.problems |= {key: OpenProblem(sla, incident_id, problem.text, told) for key, problem in problems.items()}
    texts = [problem.text for problem in problems.values()]
    if len(texts) > _MOST_PROBLEMS_TOLD:
        texts[_MOST_PROBLEMS_TOLD:] = [f"It has {len(texts) - _MOST_PROBLEMS_TOLD:,} more problems."]
    _send(journal, Event.WARNING, OpenProblem(sla, incident_id, " ".join(texts), told), now)


def _send(journal: Journal, event: Event, problem: OpenProblem, now: datetime) -> None:
    record, known_rules = journal.record, journal.rules()
    rules = [known_rules[name] for name in problem.told if name in known_rules] or journal.plan.rules
    run_id = None if record.is_monitor else record.run.run_id
    alert = SlaAlert(
        name=rules[0].name,
        dag_id=record.watched_dag_id,
        run_id=run_id,
        event=event,
        reason=Reason.UNVERIFIED,
        deadline=now,
        noticed_at=now,
        tasks=(),
        blocking=(),
        alert_id=problem.incident_id if event == Event.WARNING else stable_id(problem.incident_id, event),
        incident_id=problem.incident_id,
        summary=f"{record.watched_dag_id}: {problem.text}" + (f" Run {run_id}." if run_id else ""),
        url=record.run.url,
    )
    journal.add_messages(journal.audiences.to_everyone(alert, rules))
