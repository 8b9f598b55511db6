"""The part of a record that a restarted watcher continues from."""

from __future__ import annotations

from typing import Any

from sla_triggers.formats.calendars import dump_business_hours, load_business_hours
from sla_triggers.formats.fields import dump_duration, dump_instant, load_duration, load_instant, without_empty
from sla_triggers.model.choices import Outcome, Until
from sla_triggers.model.learned import LearnedLimit
from sla_triggers.model.progress import Case, Finish, ObservedStart, ObservedState, Progress
from sla_triggers.model.snapshot import Run

#: Once an SLA is decided, its decisive tasks are kept only for the page's timeline, and only if they are few.
_FEW = 20


def dump_run(run: Run) -> dict[str, Any]:
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "watcher_id": run.watcher_id,
        "run_type": run.run_type,
        "started_at": dump_instant(run.started_at),
        "scheduled_start": dump_instant(run.scheduled_start),
        "logical_date": dump_instant(run.logical_date),
        "cleared": run.cleared,
        "url": run.url,
        "next_start": dump_instant(run.next_start),
    }


def load_run(stored: Any) -> Run:
    return Run(
        dag_id=stored["dag_id"],
        run_id=stored["run_id"],
        watcher_id=stored["watcher_id"],
        run_type=stored["run_type"],
        started_at=load_instant(stored["started_at"]),
        scheduled_start=load_instant(stored["scheduled_start"]),
        logical_date=load_instant(stored["logical_date"]),
        cleared=stored["cleared"],
        url=stored["url"],
        next_start=load_instant(stored["next_start"]),
    )


def dump_progress(progress: Progress) -> dict[str, Any]:
    is_undecided = progress.worst.outcome in (Outcome.PENDING, Outcome.UNKNOWN)
    return {
        "limit": dump_duration(progress.limit),
        "warn_before": dump_duration(progress.warn_before),
        # Pairs, because Airflow's serialisers give a meaning to some dict keys, and task ids are the user's.
        "cases": [[key, dump_case(case)] for key, case in progress.cases.items()],
        "timezone": progress.timezone,
        "decisive": sorted(progress.decisive) if is_undecided or len(progress.decisive) <= _FEW else [],
        "until": progress.until.value,
    } | without_empty(
        {
            "during": progress.during and dump_business_hours(progress.during),
            "remind_every": dump_duration(progress.remind_every),
            "awaits_history": progress.awaits_history,
            "labels": dict(progress.labels),
            "target": progress.target,
        }
    )


def load_progress(stored: Any) -> Progress:
    return Progress(
        cases={key: load_case(case) for key, case in stored["cases"]},
        limit=load_duration(stored["limit"]),
        warn_before=load_duration(stored["warn_before"]),
        timezone=stored["timezone"],
        decisive=frozenset(stored["decisive"]),
        until=Until(stored["until"]),
        during=load_business_hours(stored["during"]) if "during" in stored else None,
        remind_every=load_duration(stored.get("remind_every")),
        awaits_history=stored.get("awaits_history", False),
        labels=stored.get("labels", {}),
        target=stored.get("target"),
    )


def dump_case(case: Case) -> dict[str, Any]:
    finish = case.finish
    return without_empty(
        {
            "outcome": case.outcome.value,
            "reason": case.reason,
            "deadline": dump_instant(case.deadline),
            "finish": finish and [dump_instant(finish.deadline), dump_instant(finish.at), finish.exact],
            "warned": case.warned,
            "missed_at": dump_instant(case.missed_at),
            "unverified_at": dump_instant(case.unverified_at),
            "closed": case.closed,
            "clocks": [
                [index, dump_instant(one.latest), dump_instant(one.earliest)] for index, one in case.starts.items()
            ],
            "judged": sorted(case.judged),
            "late": sorted(map(list, case.late)),
            "started": sorted(case.started),
            "skipped": sorted(case.skipped),
            "fresh_skips": sorted(case.unconfirmed_skips),
            "skips_trusted_at": dump_instant(case.skips_confirmed_at),
            **dump_expectation(case),
            "reminders": case.reminders,
            "reminded_at": dump_instant(case.reminded_at),
            "is_held": case.is_held,
            "began": case.began,
            "looked_at": dump_instant(case.looked_at),
            "observed": [
                [task_id, one.state, dump_instant(one.since), dump_instant(one.unstarted_at)]
                for task_id, one in case.observed.items()
            ],
        }
    )


def dump_expectation(case: Case) -> dict[str, Any]:
    """What the history gave: the limit and the forecast."""
    limit, basis = case.learned or (None, None)
    return without_empty({"limit": dump_duration(limit), "basis": basis, "expected_at": dump_instant(case.expected_at)})


def load_expectation(stored: Any) -> dict[str, Any]:
    limit = load_duration(stored.get("limit"))
    return {
        "learned": limit and LearnedLimit(limit, stored["basis"]),
        "expected_at": load_instant(stored.get("expected_at")),
    }


def load_case(stored: Any) -> Case:
    finish = stored.get("finish")
    return Case(
        outcome=Outcome(stored["outcome"]),
        reason=stored.get("reason"),
        deadline=load_instant(stored.get("deadline")),
        finish=Finish(load_instant(finish[0]), load_instant(finish[1]), finish[2]) if finish else None,
        warned=stored.get("warned", False),
        missed_at=load_instant(stored.get("missed_at")),
        unverified_at=load_instant(stored.get("unverified_at")),
        closed=stored.get("closed", False),
        starts={
            index: ObservedStart(load_instant(latest), load_instant(earliest))
            for index, latest, earliest in stored.get("clocks", ())
        },
        judged=frozenset(stored.get("judged", ())),
        late=frozenset(map(tuple, stored.get("late", ()))),
        started=frozenset(stored.get("started", ())),
        skipped=frozenset(stored.get("skipped", ())),
        unconfirmed_skips=frozenset(stored.get("fresh_skips", ())),
        skips_confirmed_at=load_instant(stored.get("skips_trusted_at")),
        **load_expectation(stored),
        reminders=stored.get("reminders", 0),
        reminded_at=load_instant(stored.get("reminded_at")),
        is_held=stored.get("is_held", False),
        began=stored.get("began", False),
        looked_at=load_instant(stored.get("looked_at")),
        observed={
            task_id: ObservedState(state, load_instant(since), load_instant(unstarted_at))
            for task_id, state, since, unstarted_at in stored.get("observed", ())
        },
    )
