"""``sla-triggers explain``: a file's next deadlines, and what would keep each. It reads no database."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TextIO

from sla_triggers.adapters.dag_files import allow_imports_from_dag_folder, dag_folder, load_dags
from sla_triggers.adapters.dags import is_watcher
from sla_triggers.declare.files import monitor_from_file
from sla_triggers.judge.deadline import Subject
from sla_triggers.monitor.selection import UNMATCHED
from sla_triggers.reporting.needs_wording import needs_in_words
from sla_triggers.reporting.period import Period
from sla_triggers.reporting.sheets import printable
from sla_triggers.runtime.declared import DeclaredWatcher
from sla_triggers.simulation.airflow import SimulatedAirflow
from sla_triggers.simulation.monitor_timeline import parse_monitor_timeline
from sla_triggers.simulation.upcoming import UpcomingList, deadlines_of_monitor, deadlines_of_watcher, first_look
from sla_triggers.spec.callbacks import callback_name
from sla_triggers.spec.choices import Since, Until
from sla_triggers.spec.plan import Rule
from sla_triggers.spec.sla import Sla
from sla_triggers.spec.time_of_day import TimeOfDay
from sla_triggers.text.durations import format_duration, format_instant
from sla_triggers.text.names import short_list

_ORIGINS = {
    Since.RUN_START: "the run's start",
    Since.SCHEDULED_START: "the run's scheduled start",
    Since.TASK_START: "its own start",
    Since.LAST_UPDATE: "the last time",
}
_MOST_NAMES = 20


def explain(out: TextIO, file_name: str, period: Period) -> int:
    allow_imports_from_dag_folder()
    own_dags = _dags_in(Path(file_name).expanduser())
    watchers = [DeclaredWatcher(task, period.since) for dag in own_dags for task in dag.tasks if is_watcher(task)]
    if not watchers:
        fix = "Give a DAG file that has an SlaWatchOperator or a monitor, or a monitor's YAML file"
        raise ValueError(f"{file_name} has no SLA that a watcher or a monitor watches. {fix}.")
    if errors := [watcher.plan.load_error for watcher in watchers if watcher.plan.load_error]:
        raise ValueError(" ".join(errors))
    dags = [*own_dags, *(watcher.watched_dag for watcher in watchers)]
    if any(watcher.plan.is_monitor for watcher in watchers):  # A watcher needs no DAG but its own.
        folder = load_dags(dag_folder())
        dags = [*folder.dags.values(), *dags]
        for file, error in folder.errors.items():
            print(printable(f"{file} does not import, so its DAGs are left out: {error}"), file=sys.stderr)
    for line in explanation(watchers, dags, period):
        print(printable(line), file=out)
    return 0


def _dags_in(file: Path) -> list[Any]:
    if not file.is_file():
        problem = f"{file} is a folder" if file.is_dir() else f"There is no file {file}"
        raise ValueError(f"{problem}. Give the path of a YAML file or of a DAG file.")
    if file.suffix.lower() in (".yaml", ".yml"):
        return [monitor_from_file(file)]
    if file.suffix not in (".py", ".zip"):
        raise ValueError(f"{file} is not a YAML file or a DAG file. Give one that ends in .yaml, .yml or .py.")
    dags, errors = load_dags(file)
    if errors:
        raise ValueError(f"{file} does not import. Correct this error in it: {' '.join(errors.values())}")
    return list(dags.values())


def explanation(watchers: Sequence[DeclaredWatcher], dags: Sequence[Any], period: Period) -> Iterator[str]:
    """Yield a heading for each SLA, with its lines beneath. Of two DAGs with the same id, the later one counts."""
    airflow = parse_monitor_timeline({}, dags, period.since)
    slas = [(watcher, sla) for watcher in watchers for sla in watcher.task.slas]
    for position, (watcher, sla) in enumerate(slas):
        if position:
            yield ""
        yield f'SLA "{sla.name}" of {watcher.task.dag_id}'
        lines_of = _lines_of_monitor if watcher.plan.is_monitor else _lines_of_watcher
        yield from (f"  {line}" for line in lines_of(watcher, sla, airflow, period))


def _lines_of_monitor(monitor: DeclaredWatcher, sla: Sla, airflow: SimulatedAirflow, period: Period) -> Iterator[str]:
    rule = monitor.plan.by_name[str(sla.name)]
    record = first_look(monitor, rule, airflow, period.since)
    yield from (problem.text for problem in record.problems.values())
    if any(key.startswith(UNMATCHED) for key in record.problems):
        yield f"Only this file and the DAG folder, {dag_folder()}, were searched."
    subjects = sorted(subject for _, subject in record.monitor.first_seen)
    if subjects and not rule.time_of_day:
        yield _limit_in_words(sla, rule, subjects)
    if not _is_known_in_advance(sla, rule):
        return
    lists = deadlines_of_monitor(monitor, rule, airflow, *period)
    for subject in subjects:
        yield from _lines_of_list(subject, lists[subject], airflow)
    yield from _notes_on_needs(rule, list(lists.values()))


def _lines_of_watcher(watcher: DeclaredWatcher, sla: Sla, airflow: SimulatedAirflow, period: Period) -> Iterator[str]:
    rule, subject = watcher.plan.by_name[str(sla.name)], Subject(watcher.watched_dag.dag_id)
    if not watcher.plan.options.enabled:
        yield "Nothing is owed, because its watcher has enabled=False."
        return
    yield _limit_in_words(sla, rule, [subject])
    if _is_known_in_advance(sla, rule):
        yield from _lines_of_list(subject, deadlines_of_watcher(watcher, rule, airflow, *period), airflow)


def _is_known_in_advance(sla: Sla, rule: Rule) -> bool:
    is_fixed = isinstance(sla.within, timedelta) or isinstance(sla.deadline, TimeOfDay)
    return is_fixed and rule.since == Since.SCHEDULED_START


def _limit_in_words(sla: Sla, rule: Rule, subjects: Sequence[Subject]) -> str:
    names = short_list([subject.name for subject in subjects], _MOST_NAMES)
    tasks = short_list([target.node_id for target in sla.watch or ()], _MOST_NAMES)
    if rule.since == Since.LAST_UPDATE:
        work = f"{tasks} of {names}" if rule.watch else names
        return f"{work} must {'be updated' if rule.assets else 'succeed'} again {_due_in_words(sla, rule)}."
    if rule.since == Since.TASK_START:
        tasks = f"each task of {tasks}"
    work = f"In each run of {names}, {tasks}" if sla.watch else f"Each run of {names}"
    return f"{work} must {'start' if rule.until == Until.STARTED else 'finish'} {_due_in_words(sla, rule)}."


def _due_in_words(sla: Sla, rule: Rule) -> str:
    if isinstance(sla.deadline, datetime):
        return f"by {format_instant(sla.deadline)}"
    if isinstance(sla.deadline, TimeOfDay):
        return f"by {sla.deadline}"
    if sla.deadline is not None:
        given = callback_name(sla.deadline) if callable(sla.deadline) else sla.deadline
        return f"by the time that {given} gives in that run"
    origin = _ORIGINS[rule.since] + (", counting only business hours" if sla.during else "")
    if isinstance(sla.within, timedelta):
        return f"within {format_duration(sla.within)} of {origin}"
    limit = "a limit that is learned from its history" if rule.learned else f"the limit that {sla.within} gives"
    return f"within {limit}, from {origin}"


def _lines_of_list(subject: Subject, listed: UpcomingList, airflow: SimulatedAirflow) -> Iterator[str]:
    for deadline in listed.deadlines:
        yield needs_in_words(subject, *deadline)
    if listed.is_cut_off:
        yield f"The list for {subject.name} is cut off here. Choose another period with --from and --until."
    elif listed.following and not listed.deadlines:
        yield f"Nothing is due in this period. The next is {needs_in_words(subject, *listed.following)}"
    elif not listed.deadlines:
        if subject.is_asset or airflow.dags[subject.name].ticks_after(listed.since) is not None:
            yield f"Nothing is owed of {subject.name}: no scheduled run leads to a deadline from then on."
        elif airflow.dags[subject.name].condition:
            yield f"Assets start {subject.name}, so each deadline is set when an update meets its condition."
        else:
            yield f"{subject.name} has no timetable, so each deadline is set when a run is triggered."


def _notes_on_needs(rule: Rule, lists: Sequence[UpcomingList]) -> Iterator[str]:
    all_needs = [deadline.needs for listed in lists for deadline in listed.deadlines]
    if not all(needs.sources for needs in all_needs):
        decides = "lookback" if rule.lookback else "rollover"
        yield f"Where no schedule upstream is known, {decides} decides from when an update counts."
    open_ended = (need for needs in all_needs for need in needs.owed.values() if need.later_from is None)
    has_frequent_source = any(need.last_chance or need.every_tick_from for need in open_ended)
    if has_frequent_source and (rule.every_run or not rule.lookback):
        yield "The real tick can be earlier: it depends on how long the path usually takes, which is not known here."
