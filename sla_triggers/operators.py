"""The watcher task: arguments in; defer, resume, finish."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import datetime, timedelta, timezone
from typing import Any, ClassVar, NoReturn

from sla_triggers import compat
from sla_triggers.compat import BaseOperator, StartTriggerArgs
from sla_triggers.core.callbacks import Callback, Callbacks
from sla_triggers.core.durations import dump_instant
from sla_triggers.core.opening import Due, open_record, resolve
from sla_triggers.core.plan import Options, Outside, Plan, Rule
from sla_triggers.core.record import Owed
from sla_triggers.core.schedule import deferral_timeout
from sla_triggers.core.sla import UNSET, Deadline, Duration, Sla, Unset, callbacks_of, complete
from sla_triggers.core.snapshot import Run
from sla_triggers.core.words import refusal
from sla_triggers.declare.arguments import base_arguments, parse_options, without_inherited
from sla_triggers.declare.hazards import silencers
from sla_triggers.declare.shape import graph_of
from sla_triggers.triggers import CLASS_PATH
from sla_triggers.watching.visit import Arrival, visit

_SLA_KEYWORDS = [field.name for field in fields(Sla) if field.name != "within"]
# Stands in for the run's start when the DAG is serialised, and only durations matter.
_SOME_TIME = datetime(2000, 1, 1, tzinfo=timezone.utc)


class SlaWatchOperator(BaseOperator):
    """
    Watches a run or some of its tasks from the triggerer, and calls back when they are late.

    It needs no edges. Every keyword of ``Sla`` is accepted: as shorthand for one SLA, or as the default for a list.

    :param sla: A duration, an ``Sla``, or a list of them.
    :param poke_interval: Between routine looks; a number is seconds. There is always a look at each deadline.
    :param stale_after: A deadline this old when the run starts is catch-up, and alerts nobody. None: always alert.
    :param recovery_timeout: How long to stay after a miss, waiting for the work to end.
    :param fail_on_miss: Fail, without retry, once the work has ended and every alert is delivered.
    :param fail_on_error: Fail rather than skip on an error of the watcher's own or an undelivered alert.
    :param enabled: False keeps the task, records ``void`` and returns.
    """

    ui_color = "#fde9c9"
    is_sla_watcher: ClassVar[bool] = True
    shallow_copy_attrs: Sequence[str] = ("slas", "watched_dag", "_plans")

    #: Set by ``companion_dag``.
    watched_dag: Any = None
    outside: Outside | None = None
    #: Set by ``add_sla_watcher``.
    adopted_task_ids: frozenset[str] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> SlaWatchOperator:
        # By the time of __init__, Airflow has mixed default_args in with what the user typed.
        watcher = super().__new__(cls)
        if kwargs:  # A copy is made with none.
            vars(watcher)["_typed"] = frozenset(kwargs)
        return watcher

    def __init__(
        self,
        *,
        sla: Duration | Sla | Sequence[Duration | Sla] | None = None,
        deadline: Deadline | None = None,
        watch: Any = None,
        since: str | None = None,
        until: str | None = None,
        if_failed: str | None = None,
        warn_before: Duration | None = None,
        name: str | None = None,
        on_sla_miss_callback: Callbacks | Unset = UNSET,
        on_sla_warning_callback: Callbacks | Unset = UNSET,
        on_sla_recovery_callback: Callbacks | Unset = UNSET,
        poke_interval: Duration | float = timedelta(seconds=5),
        stale_after: Duration | None = timedelta(days=1),
        recovery_timeout: Duration = timedelta(days=1),
        fail_on_miss: bool = False,
        fail_on_error: bool = False,
        enabled: bool = True,
        **kwargs: Any,
    ) -> None:
        passed = locals()
        given = without_inherited(
            {keyword: passed[keyword] for keyword in _DEFAULTS},
            _DEFAULTS,
            vars(self).pop("_typed", ()),
            kwargs["default_args"],
        )
        slas = slas_from(given)
        options = parse_options(given, kwargs)
        _refuse_fail_flags(kwargs.get("dag"), options)
        super().__init__(**base_arguments(kwargs))
        # Not `sla`: on Airflow 2 that attribute switches on the old checker.
        self.slas = slas
        self.options = options
        self._plans: dict[tuple[int, int], Plan] = {}
        # Again, because Airflow 2 finds the DAG of a `with` block only in its own constructor.
        _refuse_fail_flags(self.get_dag(), options)

    @classmethod
    def partial(cls, **kwargs: Any) -> NoReturn:
        raise TypeError("SlaWatchOperator cannot be mapped. Use one watcher, with watch= naming the mapped task.")

    def prepare_template(self) -> None:
        """Airflow calls this once the DAG file has run, which is the first moment at which ids can be checked."""
        plan = self.plan
        where = f"SLA watcher {self.task_id!r} of DAG {self.dag_id!r}"
        if self.options.enabled:
            for hazard in silencers(self.dag, plan):
                warnings.warn(f"{where} can be silenced: {hazard}. companion_dag watches from outside.", stacklevel=2)
        if self.upstream_task_ids:
            warnings.warn(f"{where} watches nothing until its upstream tasks succeed. Remove its edges.", stacklevel=2)

    @property
    def plan(self) -> Plan:
        """Airflow asks several times per parse, and a cluster policy may change the DAG in between."""
        dag = self.watched_dag or self.dag
        shape = len(dag.task_dict), sum(len(task.upstream_task_ids) for task in dag.task_dict.values())
        if shape not in self._plans:
            self._refuse_bad_placement()
            options = replace(
                self.options,
                runs_once=type(dag.timetable).__name__ == "OnceTimetable",
                starts_on_worker=self.why_on_worker is not None,
            )
            self._plans = {shape: Plan.build(self.slas, graph_of(dag), options, self.outside)}
        return self._plans[shape]

    def _refuse_bad_placement(self) -> None:
        if self.is_teardown:
            problem = "is a teardown, which would keep a run going after it is marked failed"
            raise refusal("task_id", self.task_id, problem, "Drop as_teardown()")
        if self.get_closest_mapped_task_group() is not None:
            problem = "is in a mapped task group"
            raise refusal("task_id", self.task_id, problem, "Move the watcher out, and name the group in watch=")
        _refuse_fail_flags(self.dag, self.options)

    @property
    def why_on_worker(self) -> str | None:
        """Why the watcher cannot start in the triggerer, if it cannot."""
        if not compat.CAN_START_IN_TRIGGERER:
            return "this version of Airflow cannot start it in the triggerer"
        if not self.options.enabled:
            return "it is disabled"
        if any(not isinstance(sla.within, timedelta) for sla in self.slas):
            return "a deadline or a template has to be worked out"
        if self.options.starts_on_worker or type(self).execute is not SlaWatchOperator.execute:
            return "it has code to run before it defers"
        if self.upstream_task_ids:
            return "it has upstream tasks"
        if compat.lacks_a_param_default(self.dag):
            return "a param of the DAG has no default"
        return None

    @property
    def start_from_trigger(self) -> bool:  # type: ignore[override]
        return self.get_dag() is not None and self.why_on_worker is None

    @property
    def start_trigger_args(self) -> StartTriggerArgs | None:  # type: ignore[override]
        if not self.start_from_trigger:
            return None
        plan = self.plan
        run = Run(self.dag_id, "", self.task_id, "scheduled", _SOME_TIME, _SOME_TIME)
        return StartTriggerArgs(
            trigger_cls=CLASS_PATH,
            trigger_kwargs={"moment": dump_instant(_SOME_TIME), "plan": plan.packed},
            next_method="execute_complete",
            timeout=deferral_timeout(plan, open_record(plan, run, None).progress, _SOME_TIME),
        )

    def _validate_start_from_trigger_kwargs(self) -> None:
        """Airflow 3.3 would read ``start_trigger_args`` here, before the rest of the DAG exists. They are only text."""

    def due(self, rule: Rule, context: Any) -> Due:
        def render(template: str) -> Any:
            return self.render_template(template, context, self.dag.get_template_env())

        return resolve(self._sla_named(rule.name), self.dag.timezone, render, context)

    def callback_for(self, owed: Owed) -> Callback | None:
        if owed.alert.name not in self.plan.by_name:
            return None
        return callbacks_of(self._sla_named(owed.alert.name), owed.alert.event).get(owed.delivery.callback)

    def _sla_named(self, name: str) -> Sla:
        return next(sla for sla in self.slas if sla.name == name)

    def execute(self, context: Any) -> None:
        visit(self, context, Arrival.START)

    def execute_complete(self, context: Any, event: dict[str, Any] | None = None) -> None:
        error = (event or {}).get("error")
        visit(self, context, Arrival.TRIGGER_FAILED if error else Arrival.EVENT, error)

    def execute_after_nap(self, context: Any, event: object = None) -> None:
        visit(self, context, Arrival.NAP_OVER)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Any) -> Any:
        """Airflow would fail the task when its trigger fails or times out, just when an alert matters most."""
        if next_method != compat.TRIGGER_FAILED:
            return super().resume_execution(next_method, next_kwargs, context)
        failure = next_kwargs or {}
        if "timeout" in str(failure.get("error")).lower():
            return visit(self, context, Arrival.TIMEOUT)
        lines = failure.get("traceback") or [str(failure.get("error"))]
        return visit(self, context, Arrival.TRIGGER_FAILED, lines[-1].strip())


#: The watcher's own keywords, with their defaults.
_DEFAULTS = {
    keyword: parameter.default
    for keyword, parameter in inspect.signature(SlaWatchOperator.__init__).parameters.items()
    if parameter.kind == parameter.KEYWORD_ONLY
}


def slas_from(keywords: dict[str, Any]) -> tuple[Sla, ...]:
    return complete(keywords.get("sla"), Sla(**{name: keywords[name] for name in _SLA_KEYWORDS if name in keywords}))


def _refuse_fail_flags(dag: Any, options: Options) -> None:
    if (options.fail_on_miss or options.fail_on_error) and dag is not None and compat.is_fail_fast(dag):
        flag = "fail_on_miss" if options.fail_on_miss else "fail_on_error"
        raise refusal(flag, True, "would stop every other task of this fail-fast DAG", f"Drop {flag}")
