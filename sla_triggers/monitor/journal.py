"""The changes that only a monitor makes to its record."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from logging import ERROR, INFO
from typing import NamedTuple

from sla_triggers.facts.metadata import CannotRead
from sla_triggers.judge.alert import SlaAlert
from sla_triggers.judge.result import Result
from sla_triggers.loop.requests import Save
from sla_triggers.record.journal import Journal
from sla_triggers.record.monitor_record import MOST_BATCHES, MonitorRecord, MonitorState, OpenWarning
from sla_triggers.spec.choices import DeliveryStatus, Event, Reason
from sla_triggers.spec.plan import Rule
from sla_triggers.text.ids import hashed
from sla_triggers.text.masking import describe_error
from sla_triggers.text.names import some_of

#: How long one run of a monitor lasts.
RUN_LENGTH = timedelta(hours=1)
_FEW_RESULTS, _LARGEST_BATCH = 100, 5_000
_MOST_PROBLEMS_TOLD = 3


class Problem(NamedTuple):
    """What keeps an SLA from being watched."""

    #: None is all of them.
    sla: str | None
    text: str


class MonitorJournal(Journal):
    record: MonitorRecord

    def begin(self, *, is_new: bool) -> None:
        self.unsaved = is_new or self._start.on_worker
        self.log(INFO, f"Monitoring: {some_of([rule.name for rule in self._plan.rules], 50)}.")

    def commit(self, state: MonitorState, results: Sequence[Result]) -> None:
        """Take over what a look has found. A miss is counted when it happens, and any other outcome when it closes."""
        before, self.record.state = self.record.state, state
        self.record.results += results
        was_missed = {(key.sla, key.subject.name, key.origin) for key, owed in before.owed.items() if owed.open_checks}
        missed = [
            owed.result(closed=False) for owed in state.owed.values() if owed.open_checks and not owed.is_reported
        ]
        for one in (*missed, *results):
            if (one.name, one.dag_id or one.asset, one.counted_from) not in was_missed:
                self.count(f"outcome.{one.outcome}", one.dag_id)

    def rules(self) -> Mapping[str, Rule]:
        return self.record.state.rules

    def forget_removed_slas(self) -> None:
        record = self.record
        in_use = {delivery.alert.name for delivery in record.with_status(DeliveryStatus.PENDING)}
        in_use |= {key.sla for key in record.state.owed}
        in_use |= {name for warning in record.open_warnings.values() for name in warning.told}
        for incident in record.incidents.values():
            in_use |= {incident.first.name, *incident.sla_names}
            in_use |= {
                alert.name for alert in (*incident.unsent, *incident.recoveries, incident.last_recovery) if alert
            }
        kept = {name: rule for name, rule in record.state.rules.items() if name in in_use}
        record.state.rules = kept | self._plan.by_name

    @property
    def is_nearly_full(self) -> bool:
        return self.record.batches >= MOST_BATCHES - 10

    def save(self) -> Save:
        """Results never change, so once there are many they are written by themselves, and then let go."""
        record = self.record
        while len(record.results) > _FEW_RESULTS and record.batches < MOST_BATCHES:
            batch, record.results = record.results[:_LARGEST_BATCH], record.results[_LARGEST_BATCH:]
            record.unsaved_batches[record.batches], record.batches = batch, record.batches + 1
            record.batched_outcomes = dict(Counter(record.batched_outcomes) + Counter(one.outcome for one in batch))
        return super().save()

    def saved(self) -> None:
        super().saved()
        self.record.unsaved_batches = {}

    def end_run(self) -> None:
        self.record.is_over = self.unsaved = True
        # Or `redeliver` could send such a miss after its recovery, which the next run would not hold back.
        self.record.leave_failures_to_next_run(self.record.run.started_at + RUN_LENGTH + timedelta(minutes=1))

    def look_failed(self, error: Exception) -> str:
        """Return why, in words."""
        why = self._redact(str(error)) if isinstance(error, CannotRead) else describe_error(error, self._redact)
        if (text := f"A look failed; trying until one succeeds: {why}") not in self.record.warnings:
            self.warn(text)
            if not isinstance(error, CannotRead):
                self.log(ERROR, "That is an error of the monitor's own.", error)
        return why

    def report(self, problems: Mapping[str, Problem | None], now: datetime, complete: str | None = None) -> None:
        """
        Warn once of each problem, and send a recovery for each that is None.

        :param problems: By a key that stays the same for as long as the problem does.
        :param complete: These are all the problems whose keys begin with this, so any other such warning is closed.
        """
        record = self.record
        gone = dict.fromkeys(key for key in record.open_warnings if complete and key.startswith(complete))
        # The problems of one SLA go as one message, since one SLA can have the same problem with a thousand DAGs.
        new: dict[tuple[str | None, str], dict[str, Problem]] = defaultdict(dict)
        for key, problem in {**gone, **problems}.items():
            if problem and key not in record.open_warnings:
                new[problem.sla, "" if problem.sla else key][key] = problem
            elif not problem and key in record.open_warnings:
                self._close(record.open_warnings.pop(key), now)
        for (sla, _), together in new.items():
            self._warn(sla, together, now)

    def _warn(self, sla: str | None, problems: Mapping[str, Problem], now: datetime) -> None:
        record = self.record
        incident_id = hashed(record.run.dag_id, now.isoformat(), str(record.closed_warnings), *problems)
        told = (sla,) if sla else tuple(self._plan.by_name)
        warnings = {key: OpenWarning(sla, incident_id, problem.text, told) for key, problem in problems.items()}
        record.open_warnings |= warnings
        texts = [problem.text for problem in problems.values()]
        if len(texts) > _MOST_PROBLEMS_TOLD:
            texts[_MOST_PROBLEMS_TOLD:] = [f"It has {len(texts) - _MOST_PROBLEMS_TOLD:,} more problems."]
        self._tell(Event.WARNING, next(iter(warnings.values())), incident_id, " ".join(texts), now)

    def _close(self, warning: OpenWarning, now: datetime) -> None:
        self.record.closed_warnings += 1
        self.unsaved = True
        if self.record.is_open(warning.incident_id):
            return
        if warning.sla and warning.sla not in self._plan.by_name:
            text = f'SLA "{warning.sla}" has been removed. That closes its warning.'
        else:
            what = f'SLA "{warning.sla}"' if warning.sla else "its SLAs"
            text = f"What kept the monitor from checking {what} has been put right."
        self._tell(Event.RECOVERY, warning, hashed(warning.incident_id, Event.RECOVERY), text, now)

    def _tell(self, event: Event, warning: OpenWarning, alert_id: str, text: str, now: datetime) -> None:
        run, known = self.record.run, self.rules()
        rules = [known[name] for name in warning.told if name in known] or self._plan.rules
        facts = event, Reason.UNVERIFIED, now, now, (), (), alert_id, warning.incident_id, f"{run.dag_id}: {text}"
        self.add_messages(self._audiences.everyone(SlaAlert(rules[0].name, run.dag_id, None, *facts, run.url), rules))
