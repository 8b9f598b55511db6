"""Draws a DAG's tasks, and a run in which they start and end as their trigger rules say."""

import itertools
from typing import NamedTuple

from tests.declare.helpers import Step, TaskGroup

FAILED = {"failed", "upstream_failed"}


class TriggerRule(NamedTuple):
    """Each function takes the set of the parents' states, in which None stands for a parent that has not ended."""

    runs: object
    fails: object = lambda states: False
    is_skipped: object = lambda states: None not in states


def all_ended(states):
    return None not in states


TRIGGER_RULES = {
    "all_success": TriggerRule(
        lambda states: states == {"success"}, lambda states: states & FAILED, lambda states: "skipped" in states
    ),
    "all_failed": TriggerRule(lambda states: states <= FAILED, is_skipped=lambda states: states - FAILED - {None}),
    "all_done": TriggerRule(all_ended),
    "all_done_min_one_success": TriggerRule(
        lambda states: all_ended(states) and "success" in states and "skipped" not in states,
        lambda states: states <= FAILED,
        lambda states: "skipped" in states,
    ),
    "all_skipped": TriggerRule(
        lambda states: states == {"skipped"}, is_skipped=lambda states: states - {"skipped", None}
    ),
    "one_success": TriggerRule(
        lambda states: "success" in states, lambda states: all_ended(states) and states & FAILED
    ),
    "one_failed": TriggerRule(lambda states: states & FAILED),
    "one_done": TriggerRule(lambda states: states & {"success", "failed"}),
    "none_failed": TriggerRule(lambda states: states <= {"success", "skipped"}, lambda states: states & FAILED),
    "none_failed_min_one_success": TriggerRule(
        lambda states: "success" in states and states <= {"success", "skipped"}, lambda states: states & FAILED
    ),
    "none_skipped": TriggerRule(
        lambda states: all_ended(states) and "skipped" not in states, is_skipped=lambda states: "skipped" in states
    ),
    "always": TriggerRule(lambda states: True),
    # Only a teardown has this rule. It also needs its setup to have succeeded.
    "all_done_setup_success": TriggerRule(all_ended),
}


class DrawnTasks:
    """A random DAG with one run of it. ``known_rules`` are the trigger rules of the installed Airflow."""

    def __init__(self, random, known_rules):
        self._random = random
        self.ids = [f"t{number}" for number in range(random.randint(1, 5))]
        self.edges = [pair for pair in itertools.combinations(self.ids, 2) if random.random() < 0.6]
        self.grouped = self.ids[-random.randint(2, 3) :]
        self.setup = self.teardown = None
        if len(self.ids) > 2 and random.random() < 0.3:
            self.setup, first, *_, self.teardown = self.ids
            self.edges = sorted({*self.edges, (self.setup, first), (first, self.teardown), (self.setup, self.teardown)})
        self.teardown_fails_run = random.random() < 0.3

        self.rules, self.map_lengths = {}, {}
        choices = sorted(set(known_rules) - {"all_done_setup_success"})
        for task_id in self.ids:
            rule = random.choice(["all_success", "all_done", random.choice(choices), random.choice(choices)])
            if task_id == self.teardown:
                rule = "all_done_setup_success"
            elif task_id == self.setup or self.setup in self._parents_of(task_id):
                rule = "all_success"  # Airflow allows no other rule after a setup.
            elif rule != "always" and random.random() < 0.25:
                self.map_lengths[task_id] = random.choice([0, 2, 2, 3])
            self.rules[task_id] = rule

        self._spans = {}
        for task_id in self.ids:
            self._spans[task_id] = self._draw_spans(task_id)

    def __repr__(self):
        return repr({name: value for name, value in vars(self).items() if name != "_random"})

    @property
    def spans(self):
        """The start, end and state of each task instance, in seconds from the run's start."""
        return [span for spans in self._spans.values() for span in spans]

    @property
    def timeline(self):
        return {task_id: spans if len(spans) > 1 else spans[0] for task_id, spans in self._spans.items()}

    def add_to_current_dag(self):
        tasks = {task_id: self._task(task_id) for task_id in self.ids if task_id not in self.grouped}
        with TaskGroup("group", prefix_group_id=False):
            tasks[self.grouped[0]] = self._task(self.grouped[0])
            with TaskGroup("inner", prefix_group_id=False):
                tasks |= {task_id: self._task(task_id) for task_id in self.grouped[1:]}
        for parent, child in self.edges:
            tasks[parent] >> tasks[child]
        if self.teardown:
            tasks[self.teardown].as_teardown(setups=tasks[self.setup], on_failure_fail_dagrun=self.teardown_fails_run)

    def _task(self, task_id):
        if task_id == self.teardown:
            return Step(task_id=task_id)
        keywords = {"task_id": task_id, "trigger_rule": self.rules[task_id]}
        if task_id in self.map_lengths:
            return Step.partial(**keywords).expand(item=list(range(self.map_lengths[task_id])))
        return Step(**keywords)

    def _parents_of(self, task_id):
        return [parent for parent, child in self.edges if child == task_id]

    def _draw_spans(self, task_id):
        moment, decision = self._decision_for(task_id)
        if decision != "runs":
            return [(None, moment, decision)]
        count = self.map_lengths.get(task_id, 1)
        return [self._draw_span(moment) for _ in range(count)] or [(None, moment + 3, "skipped")]

    def _decision_for(self, task_id):
        """Return when the task's trigger rule decides, and whether it then runs, is skipped or fails."""
        parents = [span for parent in self._parents_of(task_id) for span in self._spans[parent]]
        if not parents:
            return 0, "runs"
        if task_id == self.teardown:
            _, setup_end, setup_state = self._spans[self.setup][0]
            if setup_state != "success":
                return setup_end, "upstream_failed" if setup_state in FAILED else "skipped"
        rule = TRIGGER_RULES[self.rules[task_id]]
        for moment in sorted({0, *(end for _, end, _ in parents if end)}):
            states = {state if end and end <= moment else None for _, end, state in parents}
            if rule.runs(states):
                return moment, "runs"
            if rule.fails(states):
                return moment, "upstream_failed"
            if rule.is_skipped(states):
                return moment, "skipped"
        return None, "success"

    def _draw_span(self, ready_at):
        random = self._random
        start = ready_at + random.choice([7, 7, 7, 2407, 14_407])
        end = random.choice([*[start + 60 * random.randint(1, 60) + 11] * 12, start + 50_000, None])
        if end is None:
            return start, None, "success"
        return start, end, random.choice(["success"] * 4 + ["failed", "skipped"])
