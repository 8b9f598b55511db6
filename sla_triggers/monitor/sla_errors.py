"""Keeps an error of the monitor's own, in one SLA on one DAG or asset, from stopping any other."""

from __future__ import annotations

from logging import ERROR

from sla_triggers.facts.metadata import CannotRead
from sla_triggers.judge.deadline import Coverage, Subject
from sla_triggers.loop.coroutines import Steps
from sla_triggers.monitor.look import Look
from sla_triggers.record.journal import Journal
from sla_triggers.record.problems import Problem
from sla_triggers.text.masking import describe_error

SLA_ERROR = "error "


def sla_error_key(sla: str, subject: Subject) -> str:
    return f"{SLA_ERROR}{sla} {subject}"


class SlaErrors:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._failing: set[Coverage] = set()

    @property
    def subjects_to_retry(self) -> set[Subject]:
        return {subject for _, subject in self._failing}

    async def contain(self, look: Look, coverage: Coverage, steps: Steps[None]) -> None:
        """Run the steps under a ``Batcher``. A request that fails raises there, and so still fails the whole look."""
        journal, (sla, subject) = self._journal, coverage
        try:
            await steps
        except CannotRead:
            raise
        except Exception as error:
            text = f'SLA "{sla}" cannot be checked on {subject}, because of an error in the monitor'
            if not self._failing:  # A thousand DAGs can have the same error, and one stack is enough.
                journal.log(ERROR, f"{text}.", error)
            self._failing.add(coverage)
            why = describe_error(error, journal.redact).rstrip(".")
            look.problems[sla_error_key(sla, subject)] = Problem(sla, f"{text}: {why}.")
        else:
            if journal.record.problems and (key := sla_error_key(sla, subject)) in journal.record.problems:
                look.problems[key] = None
            self._failing.discard(coverage)
