"""One SLA as the user declares it, and how a watcher completes a list of them."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from enum import Enum
from typing import Any, TypeAlias, TypeVar

from sla_triggers.facts.graph import Target
from sla_triggers.spec.business_hours import BusinessHours, parse_business_hours
from sla_triggers.spec.callbacks import Callback, Callbacks, accepts, callback_name, is_async, parse_callbacks
from sla_triggers.spec.choices import (
    Event,
    IfFailed,
    IfPaused,
    IfSkipped,
    Since,
    Until,
    is_whole_number,
    parse_flag,
    parse_share,
)
from sla_triggers.spec.days_off import parse_days_off
from sla_triggers.spec.labels import parse_labels
from sla_triggers.spec.learned import Learned
from sla_triggers.spec.limits import MAX_ALERT_AFTER, MAX_SLAS
from sla_triggers.spec.notify import NotifyArgument, parse_notify
from sla_triggers.spec.time_of_day import TimeOfDay, parse_deadline
from sla_triggers.text.durations import format_duration, is_template, parse_duration
from sla_triggers.text.errors import Refusal, as_list, from_keywords, refusal, under
from sla_triggers.text.names import EXCLUDE_PREFIX, composed, numbered, short_list

T = TypeVar("T")

MAX_NAME_LENGTH = 250
_DEFAULT_PROBABILITY = 0.9
_DEFAULT_IF_FAILED = {Since.TASK_START: IfFailed.IGNORE, Since.LAST_UPDATE: IfFailed.WAIT}
TAG_PREFIX = "tag:"
# Assets are recognised by the name of their class, which differs between Airflow's versions.
_ASSET_CLASSES = frozenset({"Asset", "Dataset", "AssetRef"})
# Both "!asset:orders" and "asset:!orders" leave an asset out.
_ASSET_SELECTOR = re.compile(r"(?i)(?P<outer_not>!?)\s*(?:asset|dataset)\s*:\s*(?P<inner_not>!?)\s*(?P<name>\S.*)")
#: The keys that people give an SLA in place of the right one, each with its fix.
FIXES_FOR_WRONG_KEYS = {
    **dict.fromkeys(("dag_id", "dag_ids", "tag", "tags"), "Use 'dag', which takes ids, globs and 'tag:NAME'"),
    **dict.fromkeys(("task", "tasks", "task_id", "task_ids"), "Use 'watch'"),
    **dict.fromkeys(("asset", "assets", "dataset"), "Use 'watch', with 'asset:' before the name"),
    **dict.fromkeys(("sla", "duration", "limit", "timeout"), "Use 'within'"),
    **dict.fromkeys(("timezone", "holidays"), "Put it inside 'deadline' or 'during'"),
    **dict.fromkeys(("time", "business_days", "days_later", "day_of_month"), "Put it inside 'deadline'"),
    **dict.fromkeys(("days", "weekdays"), "Use 'days_off', or put 'business_days' inside 'deadline'"),
    **dict.fromkeys(("conn_id", "to"), "Put it inside 'notify'"),
    **dict.fromkeys(("email", "slack", "channel", "webhook", "pagerduty"), "Use 'notify', with the id of a Connection"),
    **dict.fromkeys(("callback", "callbacks", "on_miss"), "Use 'on_sla_miss_callback'"),
    **dict.fromkeys(("group_by", "repeat_after", "poke_interval", "maintenance"), "Move it to the monitor's top"),
    "defaults": "Put each default directly at the top, beside 'sla'",
}

Duration: TypeAlias = dt.timedelta | str
DeadlineArgument: TypeAlias = (
    str | dt.time | Sequence[str | dt.time] | dt.datetime | TimeOfDay | Mapping[str, Any] | Callable[[Any], Any]
)


class Unset(Enum):
    """Marks a callback argument that was left out, since None is refused there."""

    UNSET = "unset"


UNSET = Unset.UNSET
#: The keywords that say who is told.
RECIPIENT_KEYWORDS = (*(event.argument for event in Event), "notify")


@dataclass(frozen=True)
class Sla:
    """
    When some work is due, and who hears if it is late. Fields left unset come from the watcher.

    :param within: A ``timedelta``, text such as ``"1h30m"``, or a template that renders to one; or ``Learned()``.
    :param deadline: Instead of ``within``: a time of day, a ``TimeOfDay``, an aware datetime, a template or a
        ``callable(context)``.
    :param watch: Tasks, ``@task`` results, groups, their ids or globs over those. Default: the whole run. In a
        monitor, also assets. ``"!id"`` leaves one out, here and in ``dag``.
    :param dag: Only in a monitor: the DAGs to watch, as ids, globs, ``"tag:NAME"`` or DAGs.
    :param during: ``BusinessHours``, outside which ``within`` does not count.
    :param since: Where ``within`` counts from: ``"run_start"`` (default), ``"scheduled_start"`` or ``"task_start"``.
        In a monitor, also ``"last_update"``.
    :param until: ``"finished"`` (default) or ``"started"``.
    :param if_failed: ``"miss"`` at once, ``"wait"`` for a repair until the deadline, or ``"ignore"``.
    :param if_skipped: ``"met"`` (default), ``"miss"`` or ``"ignore"``, when all of the watched work was skipped.
    :param if_paused: Only in a monitor: ``"miss"`` (default), or ``"ignore"`` to owe nothing while the DAG is paused.
    :param lookback: Only in a monitor: the data must be from at most this long before the time of day.
    :param every_run: Only in a monitor: each scheduled run that leads to the time of day is needed, not just the last.
    :param days_off: Day names, dates or a code such as ``"GB-ENG"``. Nothing is owed of a run on such a day.
    :param in_backfills: A limit from the run's or a task's own start also holds in backfills.
    :param warn_before: How long before the deadline to call ``on_sla_warning_callback``.
    :param predict: True or a probability: call ``on_sla_warning_callback`` once a miss is that likely. True is 0.9.
    :param remind_every: How often to call ``on_sla_miss_callback`` again while the work stays late.
    :param alert_after: People hear of a miss only if it makes this many in a row, on one DAG or asset.
    :param target: The share of deadlines that should be met, such as ``"99%"``, for reports.
    :param labels: Text for alerts and reports, added to the watcher's. ``owner`` and ``runbook`` go in the summary.
    :param name: Shown in alerts and reports. Default: derived from the other fields.
    :param on_sla_miss_callback: One callback or a list; ``[]`` means none.
    :param on_sla_warning_callback: Called ``warn_before`` the deadline if the work is still outstanding. It also
        hears when the SLA cannot be judged; if it is not given, the miss callbacks do.
    :param on_sla_recovery_callback: Called when the work succeeds after a miss.
    :param notify: The id of a Connection, ``{"conn_id": ..., "to": ...}``, or a list of those. Each gets the warnings,
        misses and recoveries from the triggerer, beside the callbacks. ``[]`` means none.
    """

    within: Duration | Learned | None = None
    _: KW_ONLY
    deadline: DeadlineArgument | None = None
    watch: Any = None
    dag: Any = None
    during: BusinessHours | Mapping[str, Any] | str | None = None
    since: str | None = None
    until: str | None = None
    if_failed: str | None = None
    if_skipped: str | None = None
    if_paused: str | None = None
    lookback: Duration | None = None
    every_run: bool | None = None
    days_off: Any = None
    in_backfills: bool | None = None
    warn_before: Duration | None = None
    predict: bool | float | str | None = None
    remind_every: Duration | None = None
    alert_after: int | None = None
    target: str | float | None = None
    labels: Mapping[str, Any] | None = field(default=None, hash=False)
    name: str | None = None
    on_sla_miss_callback: Callbacks | Unset = UNSET
    on_sla_warning_callback: Callbacks | Unset = UNSET
    on_sla_recovery_callback: Callbacks | Unset = UNSET
    notify: NotifyArgument | Unset = UNSET

    def __post_init__(self) -> None:
        if self.deadline is not None and self.within is not None:
            raise refusal("deadline", self.deadline, "is given beside a duration", "Keep one of the two")
        if self.deadline is not None and self.since is not None:
            problem = "has no meaning beside a deadline"
            raise refusal("since", self.since, problem, "Drop since=, or give a duration instead of deadline=")
        if self.deadline is not None and self.during is not None:
            fix = "Give the deadline its days with TimeOfDay(business_days=...)"
            yaml_fix = 'Give the deadline its days, as in `deadline: {time: "09:00", business_days: mon-fri}`'
            raise refusal("during", self.during, "has no meaning beside a deadline", fix, yaml_fix)
        for argument, parse in PARSERS.items():
            if (value := getattr(self, argument)) is not None:
                with under(argument):
                    object.__setattr__(self, argument, parse(argument, value))
        for event in Event:
            if (value := getattr(self, event.argument)) is not UNSET:
                object.__setattr__(self, event.argument, parse_callbacks(event.argument, value))
        if self.notify is not UNSET:
            object.__setattr__(self, "notify", parse_notify("notify", self.notify))


Declared: TypeAlias = Duration | Learned | Sla | Mapping[str, Any]


def sla_entries(declared: object) -> list[Any]:
    """Return the entries of an ``sla=``, with each dict made an ``Sla``."""
    return map_entries(_sla_of_dict, as_list(declared))


def _sla_of_dict(entry: object) -> object:
    return from_keywords("sla", Sla, entry, FIXES_FOR_WRONG_KEYS) if isinstance(entry, Mapping) else entry


def map_entries(function: Callable[[Any], T], entries: Sequence[Any]) -> list[T]:
    """Call a function on each entry of an ``sla=``, and have a refusal say which entry it is about."""
    results = []
    for number, entry in enumerate(entries, start=1):
        try:
            results.append(function(entry))
        except ValueError as error:
            refused = Refusal.of(error)
            name = entry.get("name") if isinstance(entry, Mapping) else getattr(entry, "name", None)
            where = f'Entry {number} of sla ("{name}"): ' if name else f"Entry {number} of sla: "
            if len(entries) == 1 and not isinstance(entry, Mapping):
                where = ""
            in_yaml = (f'SLA "{name}": ' if name else f"SLA {number}: ") + refused.in_yaml
            raise Refusal(f"{where}{error}", ("sla", number - 1, *refused.keys), in_yaml) from error.__cause__
    return results


def parse_within(argument: str, value: Any) -> Duration | Learned:
    if isinstance(value, Mapping):
        return from_keywords(argument, Learned, value)
    if isinstance(value, str) and value.strip().lower() in ("auto", "learned"):
        return Learned()
    if isinstance(value, Learned):
        return value
    return str(value) if is_template(value) else parse_duration(argument, value)


def _parse_predict(argument: str, value: Any) -> float:
    """Return the probability, or 0 for no forecast."""
    if str(value).strip().isalpha():
        return _DEFAULT_PROBABILITY if parse_flag(argument, value) else 0.0
    return parse_share(argument, value)


def _parse_remind_every(argument: str, value: Any) -> dt.timedelta:
    if (interval := parse_duration(argument, value)) < dt.timedelta(seconds=5):
        raise refusal(argument, value, "would flood the channel", 'Give at least "5s"; "1h" is usual')
    return interval


def _parse_alert_after(argument: str, value: Any) -> int:
    if not is_whole_number(value, 1, MAX_ALERT_AFTER):
        fix = f"Give a whole number from 1 to {MAX_ALERT_AFTER}. To allow more time, lengthen the SLA"
        raise refusal(argument, value, "is not a number of misses in a row", fix)
    return int(str(value).strip())


def _parse_deadline_argument(argument: str, value: Any) -> Any:
    if is_async(value):
        raise refusal(argument, value, "is async, and nothing would await it", "Make it a plain `def`")
    if callable(value) and not accepts(value, 1):
        raise refusal(argument, value, "cannot be called with one argument", "Make it take the task's context")
    return value if callable(value) or is_template(value) else parse_deadline(value)


def _parse_name(argument: str, value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= MAX_NAME_LENGTH or "\0" in value:
        raise refusal(
            argument, value, "is not a usable name", f"Give text of 1 to {MAX_NAME_LENGTH} characters, in quotes"
        )
    return composed(value).replace("\N{NO-BREAK SPACE}", " ").strip()


def _parse_watch(argument: str, value: Any) -> tuple[Target, ...]:
    targets = tuple(dict.fromkeys(_targets_in(value)))
    if not targets:
        raise refusal(argument, value, "is empty", "Name at least one task, or drop watch= to watch the whole run")
    # Beside assets, "!tmp_*" can only mean assets.
    has_assets = any(target.is_asset for target in targets)
    return tuple(
        replace(target, is_asset=has_assets) if target.node_id[:1] == EXCLUDE_PREFIX else target for target in targets
    )


def _targets_in(value: Any) -> Iterator[Target]:
    if isinstance(value, Target):
        yield value
    elif isinstance(value, str) and (match := _ASSET_SELECTOR.fullmatch(value.strip())):
        yield Target((match["outer_not"] or match["inner_not"]) + match["name"], is_asset=True)
    elif _ASSET_CLASSES.intersection(cls.__name__ for cls in type(value).__mro__):
        yield Target(getattr(value, "name", None) or value.uri, is_asset=True)
    elif isinstance(value, str):
        # No Airflow id holds a comma.
        yield from map(Target, _selectors_in(value))
    elif hasattr(value, "iter_references"):  # A @task result.
        for operator, _key in value.iter_references():
            yield from _targets_in(operator)
    elif isinstance(getattr(value, "node_id", None), str) and value.node_id:  # A task or a group.
        yield Target(value.node_id, value.dag_id if value.has_dag() else None)
    elif isinstance(value, Mapping):
        fix = 'Give names alone, such as "load" or "asset:orders". For a limit on each task, write an SLA for each'
        raise refusal("watch", value, "has keys with values", fix)
    elif isinstance(value, Iterable) and not isinstance(value, bytes):
        for member in sorted(value, key=str) if isinstance(value, (set, frozenset)) else value:
            yield from _targets_in(member)
    else:
        fix = "Pass a task, a group, an id, or what calling a @task function returns"
        yaml_fix = 'Give text in quotes, such as "load_*" or "asset:orders"'
        raise refusal("watch", value, "is not a task or a group", fix, yaml_fix)


def _selectors_in(text: str) -> list[str]:
    selectors = [re.sub(r"^!\s*", EXCLUDE_PREFIX, part.strip()) for part in text.split(",") if part.strip()]
    # No id can hold an accent apart from its letter. A tag can, so it is left as it is.
    return [selector if ":" in selector else composed(selector) for selector in selectors]


def _parse_dags(argument: str, value: Any) -> tuple[str, ...]:
    selectors: list[str] = []
    for dag in sorted(value, key=str) if isinstance(value, (list, tuple, set, frozenset)) else [value]:
        text = dag if isinstance(dag, str) else getattr(dag, "dag_id", None)
        if not isinstance(text, str):
            fix = 'Give its id in quotes, a glob such as "sales_*", or "tag:NAME"'
            raise refusal(argument, dag, "is not a DAG", fix)
        selectors += (re.sub(r"(?i)^(!?)tag\s*:\s*", rf"\1{TAG_PREFIX}", selector) for selector in _selectors_in(text))
    if not selectors:
        raise refusal(argument, value, "is empty", 'Name at least one DAG, or give "*" for all')
    return tuple(dict.fromkeys(selectors))


PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "within": parse_within,
    "deadline": _parse_deadline_argument,
    "watch": _parse_watch,
    "dag": _parse_dags,
    "during": parse_business_hours,
    "since": Since.parse,
    "until": Until.parse,
    "if_failed": IfFailed.parse,
    "if_skipped": IfSkipped.parse,
    "if_paused": IfPaused.parse,
    "lookback": parse_duration,
    "every_run": parse_flag,
    "warn_before": parse_duration,
    "predict": _parse_predict,
    "remind_every": _parse_remind_every,
    "alert_after": _parse_alert_after,
    "days_off": parse_days_off,
    "in_backfills": parse_flag,
    "target": parse_share,
    "labels": parse_labels,
    "name": _parse_name,
}


def assets_of(sla: Sla) -> list[str]:
    return [target.node_id for target in sla.watch or () if target.is_asset]


def refuse_what_needs_a_monitor(sla: Sla) -> None:
    fix = "Give this Sla to monitor_dag, which watches across runs and DAGs"
    if sla.dag is not None:
        raise refusal("dag", sla.dag, "of an Sla cannot be seen by a watcher inside a run", fix)
    if assets_of(sla):
        raise refusal("watch", assets_of(sla), "holds assets, which a watcher inside a run cannot see", fix)
    if sla.since == Since.LAST_UPDATE:
        raise refusal("since", sla.since, "spans runs", fix)
    if sla.lookback or sla.every_run:
        argument = "lookback" if sla.lookback else "every_run"
        raise refusal(argument, getattr(sla, argument), "spans runs, and a watcher judges each run by itself", fix)
    if sla.if_paused:
        raise refusal("if_paused", sla.if_paused, "cannot be followed by a watcher, which does not see a pause", fix)


def callbacks_of(sla: Sla, event: Event) -> dict[str, Callback]:
    """Return an event's callbacks and the SLA's ``notify``, by name, so that a delivery survives an edit of a list."""
    groups: list[Any] = [getattr(sla, event.argument), sla.notify]
    callbacks = [callback for group in groups if group is not UNSET for callback in group]
    return dict(zip(numbered(map(callback_name, callbacks)), callbacks, strict=True))


def resolve_slas(declared: object, defaults: Sla) -> tuple[Sla, ...]:
    """Turn a watcher's ``sla=`` and its other keywords into named SLAs with every field settled."""
    entries = sla_entries(declared)
    if not entries:
        raise refusal("sla", declared, "is empty", "Give at least one Sla, or pass enabled=False")
    if len(entries) > MAX_SLAS:
        raise ValueError(f"sla= holds {len(entries):,} SLAs, and one watcher takes at most {MAX_SLAS:,}. Use several.")
    slas = map_entries(lambda entry: _with_defaults(entry, defaults), entries)
    if defaults.deadline is not None and all(sla.deadline is None for sla in slas):
        raise refusal("deadline", defaults.deadline, "is given beside durations", "Keep either sla= or deadline=")
    return _with_names(slas)


def _with_defaults(entry: object, defaults: Sla) -> Sla:
    """Fill in what an entry of ``sla=`` leaves unset. The entry is an ``Sla``, a bare duration or None."""
    if not isinstance(entry, Sla):
        entry = replace(defaults, within=None if entry is None else parse_within("sla", entry))
    values = {keyword.name: getattr(entry, keyword.name) for keyword in fields(Sla)}
    values |= {name: getattr(defaults, name) for name, value in values.items() if value in (None, UNSET)}
    if entry.within is not None:
        values["deadline"] = None
        values["since"] = values["since"] or (Since.LAST_UPDATE if assets_of(entry) else Since.RUN_START)
    elif entry.deadline is not None:
        values["since"] = values["during"] = None
    values["labels"] = {**(defaults.labels or {}), **(entry.labels or {})}
    values["until"] = values["until"] or Until.FINISHED
    values["if_skipped"] = values["if_skipped"] or IfSkipped.MET
    if values["if_failed"] is None:
        values["if_failed"] = _DEFAULT_IF_FAILED.get(values["since"], IfFailed.MISS)
    sla = Sla(**values)
    _refuse_contradictions(sla)
    return sla


def _refuse_contradictions(sla: Sla) -> None:
    timed_by_task = sla.since == Since.TASK_START
    if sla.within is None and sla.deadline is None:
        text = 'The work has no due time. Give "2h" as its within or sla=, or "09:00" as its deadline.'
        raise Refusal(text, in_yaml='It has no due time. Add one such as `within: 2h` or `deadline: "09:00"`.')
    if timed_by_task and sla.until == Until.STARTED:
        fix = 'Use since="run_start" or since="scheduled_start"'
        raise refusal("until", sla.until, 'is always met with since="task_start"', fix)
    if sla.in_backfills and sla.since not in (Since.RUN_START, Since.TASK_START):
        fix = 'Give a duration with since="run_start" or since="task_start"'
        raise refusal("in_backfills", True, "would make every backfill late, since it is for the past", fix)
    if sla.days_off and (assets_of(sla) or sla.since == Since.LAST_UPDATE):
        fix = "Give the days with during=BusinessHours(...), or with TimeOfDay(business_days=..., holidays=...)"
        yaml_fix = "Give the days inside `during`, or as `business_days` and `holidays` inside `deadline`"
        problem = "days_off is about runs, and this SLA is about data"
        raise Refusal(f"{problem}. {fix}.", ("days_off",), f"{problem}. {yaml_fix}.")
    if sla.deadline is None and (sla.lookback or sla.every_run):
        argument = "lookback" if sla.lookback else "every_run"
        fix = f'Drop {argument}, or give a time of day such as deadline="09:00" in place of the duration'
        raise refusal(argument, getattr(sla, argument), "says which data a time of day needs", fix)
    if sla.since == Since.LAST_UPDATE and (sla.alert_after or 1) > 1:
        problem = "would never be reached by data that has stopped coming, which misses only once"
        raise refusal("alert_after", sla.alert_after, problem, "Drop alert_after, and allow a greater age")
    if sla.watch is None and (timed_by_task or sla.until == Until.STARTED):
        argument = "since" if timed_by_task else "until"
        raise refusal(argument, getattr(sla, argument), "is about particular tasks", "Name them with watch=")
    within, warn_before = sla.within, sla.warn_before
    if isinstance(within, dt.timedelta) and isinstance(warn_before, dt.timedelta) and warn_before >= within:
        problem = f"is not shorter than the SLA's {format_duration(within)}"
        raise refusal("warn_before", format_duration(warn_before), problem, "Shorten it, or every run would warn")


def _with_names(slas: Sequence[Sla]) -> tuple[Sla, ...]:
    given = Counter(sla.name for sla in slas if sla.name)
    for position, sla in reversed(list(enumerate(slas))):
        if sla.name and (count := given[sla.name]) > 1:
            with under("sla", position):
                raise refusal("name", sla.name, f"is used by {count} SLAs", "Give each its own name")
    derived = iter(numbered((_derived_name(sla) for sla in slas if not sla.name), taken=given))
    return tuple(sla if sla.name else replace(sla, name=next(derived)) for sla in slas)


def _derived_name(sla: Sla) -> str:
    subject = short_list(sorted(target.node_id for target in sla.watch), 3) if sla.watch else "run"
    if sla.dag:
        subject = f"{subject} of {short_list(sla.dag, 3)}" if sla.watch else short_list(sla.dag, 3)
    verb = " started" if sla.until == Until.STARTED else ""
    if sla.deadline is None:
        within = format_duration(sla.within) if isinstance(sla.within, dt.timedelta) else sla.within
        origin = "" if sla.since == Since.RUN_START else f" of {sla.since}".replace("_", " ")
        due = f"within {within}{origin}"
    elif isinstance(sla.deadline, dt.datetime):
        # An instant that the DAG file computes changes at each parse, and a name must not.
        due = "by its deadline"
    else:
        due = f"by {callback_name(sla.deadline) if callable(sla.deadline) else sla.deadline}"
    # The cuts leave room within MAX_NAME_LENGTH for the number that a repeated name gets.
    return f"{subject[:120]}{verb} {due[:110]}"
