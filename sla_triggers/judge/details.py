"""
The long form of an alert: what is late, why, who else is affected, when it will be done, and what to do next.

``sla.details``, every channel of ``notify`` and the incident's page all lay out these same lines. The text is plain,
and whoever shows it has to escape it. A line that is not known is left out.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from sla_triggers.judge.cause import Cause, present_cause
from sla_triggers.judge.deadline import LEARNING, NOT_MET_WHILE_LEARNING
from sla_triggers.spec.choices import CauseKind, Event, Reason
from sla_triggers.spec.labels import named_owner, owner_and_runbook
from sla_triggers.text.durations import format_duration, format_near, format_rounded
from sla_triggers.text.names import short_list

if TYPE_CHECKING:
    from sla_triggers.judge.alert import AtRisk, SlaAlert

_MOST_NAMED = 3
_FEWEST_MINUTES_WITHOUT_SECONDS = 3
_MOST_RELATED_NAMED = 10
#: No past run says when a task will end that has taken this many times its usual time.
_FAR_PAST_USUAL = 3
_WHAT_MUST_HAPPEN = {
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
    cause = None if alert.digest else alert.cause
    what_follows = [_also_at_risk(alert), _expected(alert, cause)] if cause else []
    if cause and _names_a_culprit(alert, cause):
        opening = _deadline(alert)
        notes = _line("Note", " ".join([*_learned_limit(alert), *alert.notes]))
        lines = [_why(alert, cause), _also_late(alert), *what_follows, notes, _line("Run", alert.run_id)]
    else:  # The summary then has all that is known of the work.
        opening, lines = _summary_after_title(alert), what_follows
    title = f"[Test] {_title(alert)}" if alert.test else _title(alert)
    return Details(title, named_owner(alert.labels), opening, tuple(filter(None, [*lines, _next(alert)])))


def _names_a_culprit(alert: SlaAlert, cause: Cause) -> bool:
    """False for a run in which no task is under way or has failed, and for a companion's run that does not exist."""
    if cause.kind == CauseKind.NO_RUN:
        return alert.run_id is None or cause.dag_id != alert.dag_id
    return cause.task_id is not None or cause.kind not in (CauseKind.RUNNING, CauseKind.FAILED)


def _summary_after_title(alert: SlaAlert) -> str:
    """The title has named the DAG or the asset, and the owner."""
    text = alert.summary.removesuffix(owner_and_runbook(alert.labels))
    if alert.asset and text.startswith(f"asset {alert.asset} "):
        return "It" + text.removeprefix(f"asset {alert.asset}")
    text = text.removeprefix(f"{alert.dag_id}: ")
    # Any other first word can be a name, whose case must stay as it is.
    return text[0].upper() + text[1:] if text.startswith(("a ", "the ", "run ")) else text


def _line(label: str, text: str | None) -> Line | None:
    return Line(label, text) if text else None


def _time(alert: SlaAlert, moment: datetime) -> str:
    return format_near(moment, alert.timezone, alert.noticed_at)


def _roughly(duration: timedelta) -> str:
    """Nobody needs the seconds of anything that takes minutes."""
    minutes = duration / timedelta(minutes=1)
    return format_rounded(timedelta(minutes=round(minutes)) if minutes >= _FEWEST_MINUTES_WITHOUT_SECONDS else duration)


def _title(alert: SlaAlert) -> str:
    if alert.digest:
        return f"Over now: {alert.digest:,} incidents"
    if alert.event == Event.RECOVERY:
        state = "Closed" if alert.reason == Reason.UNVERIFIED else "Recovered"
    elif alert.reason == Reason.UNVERIFIED:
        state = "Cannot be checked"
    elif alert.event == Event.WARNING:
        state = "At risk"
    elif alert.reason == Reason.STALE:
        state = "Still stale" if alert.reminder else "Stale"
    else:
        state = "Still late" if alert.reminder else "Late"
    return f"{state}{' and flapping' if alert.flapping else ''}: {alert.asset or alert.dag_id}"


def _deadline(alert: SlaAlert) -> str:
    sla, due = f'SLA "{alert.name}"', _time(alert, alert.deadline)
    if alert.basis == LEARNING:
        return f"{sla} {NOT_MET_WHILE_LEARNING}."
    if alert.deadline <= alert.noticed_at:
        return f"{sla} needed an update by {due}." if alert.reason == Reason.STALE else f"{sla} was due at {due}."
    text = f"{sla} is due at {due}, in {_roughly(alert.deadline - alert.noticed_at)}."
    if alert.probability and not (alert.cause and alert.cause.has_stopped):
        return f"{text} A miss is {min(alert.probability, 0.99):.0%} likely."
    return text


def _learned_limit(alert: SlaAlert) -> list[str]:
    return [f"The SLA's limit, {format_duration(alert.limit)}, is {alert.basis}."] if alert.limit else []


def _why(alert: SlaAlert, cause: Cause) -> Line:
    sentences = [f"{cause}{_particulars(alert, cause)}."]
    if cause.kind == CauseKind.RUNNING and cause.tries:
        sentences.append(f"Try {cause.tries} of {cause.max_tries} failed{_error(cause, ' with')}.")
    if cause.is_running_again:
        sentences.append("Another run is under way.")
    if cause.kind == CauseKind.SLOW:
        steps = (step for step in alert.chain[1:2] if step.task_id)
        sentences += [f"{step.dag_id} is now at task {step.task_id}{_particulars(alert, step)}." for step in steps]
    elif held_up := _held_up(alert, cause):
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
        usual = f" (usually {_roughly(cause.usually_takes)})" if cause.usually_takes else ""
        return f", after {_roughly(cause.took)}{usual}"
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
    label = "Also in this warning" if alert.event == Event.WARNING else "Also late"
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
        if cause.run_id and (alert.reason == Reason.STALE or cause.failed_runs > 1):
            event += ", or a later run does the work"
        rest = f" From there it usually takes {_roughly(alert.usual_time_left)}." if alert.usual_time_left else ""
        return Line("Expected", f"not until {event}.{rest}")
    if alert.expected_at is None or alert.expected_at <= alert.noticed_at:
        return None
    time_left = _roughly(alert.expected_at - alert.noticed_at)
    text = f"at about {_time(alert, alert.expected_at)}, in {time_left}."
    step = present_cause(alert.chain) or cause
    if step.took and step.usually_takes and step.took > _FAR_PAST_USUAL * step.usually_takes:
        text += f" That is a rough guess, since {step.task_id} is far past its usual time and may be stuck."
    return Line("Expected", text)


def _next(alert: SlaAlert) -> Line | None:
    is_over = alert.event == Event.RECOVERY or alert.digest
    can_be_acknowledged = not is_over and alert.event == Event.MISS
    urls = {
        "Runbook": None if is_over else alert.labels.get("runbook"),
        "Acknowledge" if can_be_acknowledged else "Incident": alert.incident_url,
        "Open in Airflow": None if alert.cause and alert.cause.log_url == alert.url else alert.url,
    }
    # A runbook can be any text, and only a web address is safe to follow.
    links = tuple(Hyperlink(label, url) for label, url in urls.items() if url and _is_web_address(url))
    runbook = urls["Runbook"]
    text = f"Runbook: {runbook}" if runbook and not _is_web_address(runbook) else ""
    return Line("Next", text, links) if text or links else None


def _is_web_address(text: str) -> bool:
    return text.lower().startswith(("http://", "https://")) and len(text.split()) == 1
