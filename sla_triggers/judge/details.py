"""
The long form of an alert: what is late, why, who else is affected, when it will be done, and what to do next.

``sla.details``, every channel of ``notify`` and the incident's page all lay out these same lines. The text is plain,
and whoever shows it has to escape it. A line that is not known is left out.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from sla_triggers.judge.cause import Cause
from sla_triggers.spec.choices import CauseKind, Event, Reason
from sla_triggers.spec.labels import named_owner, owner_and_runbook
from sla_triggers.text.durations import format_near, format_rounded
from sla_triggers.text.names import short_list

if TYPE_CHECKING:
    from sla_triggers.judge.alert import AtRisk, SlaAlert

_MOST_NAMED = 3
_MOST_RELATED_NAMED = 10
_WHAT_MUST_HAPPEN = {
    CauseKind.SKIPPED: "the task is cleared, or a later run does the work",
    CauseKind.PAUSED: "the DAG is unpaused",
    CauseKind.IMPORT_ERROR: "the DAG's file is corrected",
    CauseKind.NO_PRODUCER: "something updates that asset",
    CauseKind.SCHEDULER_DOWN: "the scheduler is back",
}


class Hyperlink(NamedTuple):
    label: str
    url: str


class Line(NamedTuple):
    label: str
    text: str
    links: tuple[Hyperlink, ...] = ()

    def __str__(self) -> str:
        links = [f"{link.label}: {link.url}" for link in self.links]
        return "\n  ".join([f"{self.label}: {self.text}".rstrip(), *links])


class Details(NamedTuple):
    #: Such as "Late: board_pack".
    title: str
    owner: str | None
    #: The sentences that follow the title.
    opening: str
    lines: tuple[Line, ...]

    @property
    def title_and_owner(self) -> str:
        return f"{self.title} ({self.owner})" if self.owner else self.title

    def __str__(self) -> str:
        return "\n".join([f"{self.title_and_owner}. {self.opening}", *map(str, self.lines)])


def details_of(alert: SlaAlert) -> Details:
    title, owner = _title(alert), named_owner(alert.labels)
    if alert.test:
        title = f"[Test] {title}"
    lines: list[Line | None]
    if alert.cause is None or alert.digest:  # The summary then has all that is known.
        opening, lines = alert.summary.removesuffix(owner_and_runbook(alert.labels)), []
    else:
        opening = _deadline(alert)
        lines = [_why(alert, alert.cause), _also_late(alert), _also_at_risk(alert), _expected(alert, alert.cause)]
        lines += [_line("Note", " ".join(alert.notes)), _line("Run", alert.run_id)]
    return Details(title, owner, opening, tuple(filter(None, [*lines, _next(alert)])))


def _line(label: str, text: str | None) -> Line | None:
    return Line(label, text) if text else None


def _time(alert: SlaAlert, moment: datetime) -> str:
    return format_near(moment, alert.timezone, alert.noticed_at)


def _title(alert: SlaAlert) -> str:
    if alert.digest:
        return f"Over now: {alert.digest:,} incidents"
    if alert.event == Event.RECOVERY:
        state = "Closed" if alert.reason == Reason.UNVERIFIED else "Recovered"
    elif alert.reason == Reason.UNVERIFIED:
        state = "Cannot be checked"
    elif alert.flapping:
        state = "Flapping"
    elif alert.event == Event.WARNING:
        state = "At risk"
    elif alert.reason == Reason.STALE:
        state = "Still stale" if alert.reminder else "Stale"
    else:
        state = "Still late" if alert.reminder else "Late"
    return f"{state}: {alert.asset or alert.dag_id}"


def _deadline(alert: SlaAlert) -> str:
    sla, due = f'SLA "{alert.name}"', _time(alert, alert.deadline)
    if alert.deadline <= alert.noticed_at:
        return f"{sla} was due at {due}."
    text = f"{sla} is due at {due}, in {format_rounded(alert.deadline - alert.noticed_at)}."
    if alert.probability and not (alert.cause and alert.cause.has_stopped):
        return f"{text} A miss is {min(alert.probability, 0.99):.0%} likely."
    return text


def _why(alert: SlaAlert, cause: Cause) -> Line:
    sentences = [f"{cause}{_particulars(alert, cause)}."]
    if cause.kind == CauseKind.RUNNING and cause.tries:
        sentences.append(f"Try {cause.tries} of {cause.max_tries} failed{_error(cause, ' with')}.")
    if cause.is_running_again:
        sentences.append("Another run is under way.")
    later_steps = alert.chain[1:]
    if cause.kind == CauseKind.SLOW:
        at_work = (step for step in later_steps if step.kind == CauseKind.RUNNING and step.task_id)
        sentences += [f"Now {step}." for step in at_work][:1]
    if held_up := _held_up(alert, cause):
        sentences.append(f"That holds up {short_list(held_up, _MOST_NAMED)}.")
    return Line("Why", " ".join(sentences), (Hyperlink("Log", cause.log_url),) if cause.log_url else ())


def _particulars(alert: SlaAlert, cause: Cause) -> str:
    """Return what follows the cause's own words, within the same sentence."""
    if cause.kind == CauseKind.FAILED:
        when = (
            f"{', most recently' if cause.failed_runs > 1 else ''} at {_time(alert, cause.since)}"
            if cause.since
            else ""
        )
        has_retries = cause.tries and (cause.max_tries or 0) > 1
        which_try = f", on try {cause.tries} of {cause.max_tries}" if has_retries else ""
        return f"{when}{which_try}{_error(cause, ', with')}"
    if cause.kind == CauseKind.PAUSED and cause.since:
        who = f"{cause.paused_by} paused it" if cause.paused_by else "That was done"
        return f". {who} at {_time(alert, cause.since)}"
    if cause.kind == CauseKind.RUNNING and cause.took:
        usual = f" (usually {format_rounded(cause.usually_takes)})" if cause.usually_takes else ""
        return f", after {format_rounded(cause.took)}{usual}"
    return ""


def _error(cause: Cause, introduction: str) -> str:
    if not cause.error:
        return ""
    text = f": {cause.error_text.rstrip('.')}" if cause.error_text else ""
    return f"{introduction} {cause.error}{text}"


def _held_up(alert: SlaAlert, cause: Cause) -> list[str]:
    """Return the DAGs between the cause and the late work, or else the late tasks that have not been able to start."""
    dag_ids = [step.dag_id for step in alert.chain if step.dag_id and step.dag_id != cause.dag_id]
    waiting = [task.task_id for task in alert.tasks if task.state in (None, "upstream_failed")]
    return list(dict.fromkeys(dag_ids or (waiting if cause.task_id else ())))


def _also_late(alert: SlaAlert) -> Line | None:
    if not (subjects := related_subjects(alert)):
        return None
    label = "Also warned of" if alert.event == Event.WARNING else "Also late"
    return Line(label, f"{short_list(subjects, _MOST_RELATED_NAMED)}.")


def related_subjects(alert: SlaAlert) -> list[str]:
    """Return the other assets, DAGs and tasks that a message is about."""
    is_about_one_run = all((part.dag_id, part.run_id) == (alert.dag_id, alert.run_id) for part in alert.related)

    def subject(part: SlaAlert) -> str:
        is_one_task = is_about_one_run and len({task.task_id for task in part.tasks}) == 1
        return part.asset or (f"{part.dag_id}.{part.tasks[0].task_id}" if is_one_task else part.dag_id)

    return [name for name in dict.fromkeys(map(subject, alert.related)) if name != subject(alert)]


def _also_at_risk(alert: SlaAlert) -> Line | None:
    def describe(work: AtRisk) -> str:
        owner = f" ({work.owner})" if work.owner else ""
        return f"{work.asset or work.dag_id}, due at {_time(alert, work.deadline)}{owner}"

    named = list(map(describe, alert.at_risk[:_MOST_NAMED]))
    unnamed = alert.at_risk_count - len(named)
    more = f"; and {unnamed:,} more" if unnamed > 0 else ""
    return Line("Also at risk", f"{'; '.join(named)}{more}.") if named else None


def _expected(alert: SlaAlert, cause: Cause) -> Line | None:
    if cause.has_stopped:
        event = _WHAT_MUST_HAPPEN.get(cause.kind) or f"the {'task' if cause.task_id else 'run'} is cleared"
        if cause.kind == CauseKind.FAILED and alert.reason != Reason.FAILED:
            event += ", or a later run succeeds"
        rest = f" From there it usually takes {format_rounded(alert.usual_time_left)}." if alert.usual_time_left else ""
        return Line("Expected", f"not until {event}.{rest}")
    if alert.expected_at is None or alert.expected_at <= alert.noticed_at:
        return None
    time_left = format_rounded(alert.expected_at - alert.noticed_at)
    return Line("Expected", f"at about {_time(alert, alert.expected_at)}, in {time_left}.")


def _next(alert: SlaAlert) -> Line | None:
    is_over = alert.event == Event.RECOVERY or alert.digest
    can_be_acknowledged = not is_over and alert.event == Event.MISS
    urls = {
        "Runbook": None if is_over else alert.labels.get("runbook"),
        "Acknowledge" if can_be_acknowledged else "Incident": alert.incident_url,
        "Open in Airflow": alert.url,
    }
    # A runbook can be any text, and only a web address is safe to follow.
    links = tuple(Hyperlink(label, url) for label, url in urls.items() if url and _is_web_address(url))
    runbook = urls["Runbook"]
    text = f"Runbook: {runbook}" if runbook and not _is_web_address(runbook) else ""
    return Line("Next", text, links) if text or links else None


def _is_web_address(text: str) -> bool:
    return text.lower().startswith(("http://", "https://")) and len(text.split()) == 1
