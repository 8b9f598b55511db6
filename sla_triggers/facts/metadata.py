"""What can be asked about a whole Airflow, and the answers. The queries are also the messages of the reader's route."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar, get_args

import msgspec
import pendulum
from msgspec import Meta, Struct

from sla_triggers.facts.graph import Graph
from sla_triggers.facts.snapshot import Instance
from sla_triggers.text.durations import Instant, ZoneKey, utc, zone_of

T = TypeVar("T")
Ordered = TypeVar("Ordered", bound=float)
# PostgreSQL refuses a NUL in a query.
Name: TypeAlias = Annotated[str, Meta(max_length=250, pattern=r"^[^\x00]*$")]
AssetName: TypeAlias = Annotated[str, Meta(max_length=3000, pattern=r"^[^\x00]*$")]
Offset: TypeAlias = Annotated[int, Meta(ge=0, le=10**9)]
RollupPeriod: TypeAlias = Literal["hour", "day", "week", "month", "quarter", "year"]
#: DAGs and assets come this many at a time; runs, tasks and events ten times as many.
PAGE_SIZE = 500
MOST_ROWS = 10 * PAGE_SIZE
#: A schedule comes with up to this many of its ticks.
TICKS_PER_QUERY = 24
QUERIES_PER_REQUEST = 100
NAMES_PER_QUERY = 1_000
RUNS_PER_QUERY = 50
PAST_RUNS_PER_QUERY = 500
#: The answer to ``GetRights`` for a login from which nothing is hidden.
FULL_RIGHTS = ""
ACTIVE = ("queued", "running")
STARTED_BY_ASSETS = ("asset_triggered", "dataset_triggered")


class CannotRead(Exception):
    """Airflow's metadata could not be read. The text says why, and is fit for an alert."""


class Misconfigured(CannotRead):
    """The metadata cannot be read until somebody changes a setting. The text gives the fix."""


class Page(Struct, Generic[T]):
    items: list[T]
    #: The last page has no next offset.
    next_offset: int | None = None
    #: For DAGs and assets: how many the login may read, and whether there are others.
    total: int = 0
    is_partial: bool = False

    @classmethod
    def of(cls, rows: Sequence[T], offset: int, size: int = MOST_ROWS) -> Page[T]:
        end = offset + size
        return cls(list(rows[offset:end]), next_offset=end if end < len(rows) else None, total=len(rows))

    def with_items(self, items: Iterable[Any]) -> Page[Any]:
        return Page(list(items), next_offset=self.next_offset, total=self.total, is_partial=self.is_partial)


class DagInfo(NamedTuple):
    dag_id: str
    tags: frozenset[str] = frozenset()
    is_paused: bool = False
    has_import_errors: bool = False
    #: True if no DAG file holds this DAG now.
    is_stale: bool = False
    next_run_after: datetime | None = None
    owner: str = ""
    max_active_runs: int | None = None
    #: The version changes whenever the serialised DAG does.
    version: str = ""

    @property
    def is_gone(self) -> bool:
        """True if the DAG was removed. A DAG whose file does not import is stale too, but its runs are still due."""
        return self.is_stale and not self.has_import_errors


class Tick(NamedTuple):
    """A moment for which a DAG's timetable asks for a run."""

    at: datetime
    #: How much later on the wall clock the tick is, if daylight saving skipped its usual time.
    moved_by: timedelta = timedelta(0)
    #: The logical date of the tick's run, or the date of its partition.
    logical_date: datetime | None = None
    partition_key: str | None = None


class Rollup(NamedTuple):
    """A DAG gathers an asset's partitions, and runs once for each period."""

    period: RollupPeriod
    timezone: ZoneKey = "UTC"
    waits_for_all: bool = True

    def period_start(self, moment: datetime) -> datetime:
        """Return the start of the period that holds a partition of this date."""
        local = pendulum.instance(moment.astimezone(zone_of(self.timezone)))
        return utc(local.first_of("quarter") if self.period == "quarter" else local.start_of(self.period))

    def period_end(self, moment: datetime) -> datetime:
        start = pendulum.instance(self.period_start(moment).astimezone(zone_of(self.timezone)))
        return utc(start.add(months=3) if self.period == "quarter" else start.add(**{f"{self.period}s": 1}))


class Condition(Struct, frozen=True, omit_defaults=True):
    """The assets that start a DAG's runs: a single one, or else ``parts`` that are joined by ``&`` or ``|``."""

    #: An asset's name or URI, or the name of an alias.
    asset: str | None = None
    rollup: Rollup | None = None
    parts: tuple[Condition, ...] = ()
    needs_all: bool = False

    def evaluate(self, of_asset: Callable[[str], Ordered]) -> Ordered:
        """Given a value for each asset, return the least of those that are all needed, and the most of the others."""
        if self.asset is not None:
            return of_asset(self.asset)
        values = [part.evaluate(of_asset) for part in self.parts]
        return min(values) if self.needs_all else max(values)


class Schedule(NamedTuple):
    timezone: ZoneKey = "UTC"
    #: True if the clock starts the DAG's runs, and not only assets or people.
    is_timed: bool = False
    #: The next ticks. None if the timetable cannot tell them.
    ticks: tuple[Tick, ...] | None = ()
    #: True if the ticks change only when the DAG does. The ticks of an interval also depend on earlier runs.
    is_fixed: bool = False
    #: A key that is the same for all DAGs that have the same fixed ticks from here on.
    shared_as: str = ""
    condition: Condition | None = None
    #: True if the condition has to be met for each partition by itself.
    is_partitioned: bool = False

    @classmethod
    def of(
        cls, timezone: ZoneKey, ticks: Iterable[Tick] | None, count: int, *, is_fixed: bool, shared_as: str = ""
    ) -> Schedule:
        """Take the first ``count`` of the ticks. ``ticks`` is None if the clock starts no runs."""
        try:
            next_ticks = tuple(itertools.islice(ticks or (), count))
            return cls(timezone, is_timed=ticks is not None, ticks=next_ticks, is_fixed=is_fixed, shared_as=shared_as)
        except Exception:  # A custom timetable can raise anything.
            return cls(timezone, is_timed=True, ticks=None)


class RunInfo(NamedTuple):
    dag_id: str
    run_id: str
    run_type: str
    state: str
    run_after: datetime
    start: datetime | None = None
    end: datetime | None = None
    is_cleared: bool = False
    #: The date of the run's partition, or else its logical date. A scheduled run has none here, as its tick says all.
    logical_date: datetime | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.dag_id, self.run_id


class TaskChange(NamedTuple):
    dag_id: str
    run_id: str
    instance: Instance


class RunStates(NamedTuple):
    instances: list[Instance]
    #: None unless it was asked for. It can be ``NO_RUN``.
    run_state: str | None = None


class AssetInfo(NamedTuple):
    asset_id: int
    name: str
    uri: str
    #: Each producer's DAG id and task id. A task that writes through an alias is known by the asset's last update.
    producers: tuple[tuple[str, str], ...] = ()
    last_update: datetime | None = None
    #: True if a DAG declares the asset. Airflow keeps an undeclared asset, and a new asset can then take its name.
    is_active: bool = True
    #: The names of the aliases through which the asset has been updated.
    aliases: tuple[str, ...] = ()

    def is_called(self, name: str) -> bool:
        """True for the asset's name, its URI, and the name of one of its aliases."""
        return name == self.name or name.rstrip("/") == self.uri.rstrip("/") or name in self.aliases


class AssetEvent(NamedTuple):
    asset_id: int
    at: datetime
    dag_id: str | None = None
    run_id: str | None = None
    #: The run that made the update, if it still exists.
    run: RunInfo | None = None


class Trigger(NamedTuple):
    """A task that starts runs of another DAG, as ``TriggerDagRunOperator`` does. It is not a deferral's trigger."""

    dag_id: str
    task_id: str
    triggered: str


class Sensor(NamedTuple):
    """A task that waits for another DAG, as ``ExternalTaskSensor`` does."""

    dag_id: str
    task_id: str
    awaited_dag_id: str


class Output(NamedTuple):
    """An asset that a task updates, and the DAGs that this asset schedules."""

    task_id: str
    asset: str
    consumers: tuple[str, ...] = ()


class TaskFailure(NamedTuple):
    """The last try of a task instance that has failed, or that waits to retry."""

    try_number: int
    #: The number of the last try that is allowed.
    max_tries: int
    ended_at: datetime | None = None
    #: The exception's type. None if the log has none, may not be read, or could not be read in time.
    error: str | None = None
    #: The first line of the exception's text. It can hold data, so it is None unless ``error_text`` is switched on.
    error_text: str | None = None


class Pause(NamedTuple):
    since: datetime
    #: The user who paused the DAG, if the audit log names one.
    by: str | None = None


class Query(Struct, Generic[T], frozen=True, tag=True, forbid_unknown_fields=True):
    """A question whose answer is a ``T``. What does not exist, or may not be read, is None or left out."""


class Listing(Query[Page[T]], frozen=True, kw_only=True):
    offset: Offset = 0

    def at(self, offset: int) -> Listing[T]:
        return msgspec.structs.replace(self, offset=offset)


class ListDags(Listing[DagInfo], frozen=True):
    pass


class ListAssets(Listing[AssetInfo], frozen=True):
    pass


class ListInputs(Listing[AssetInfo], frozen=True):
    """The assets that schedule a DAG, also by their name, their URI or an alias."""

    dag_id: Name


class ListRuns(Listing[RunInfo], frozen=True):
    """A DAG's latest runs, newest first."""

    dag_id: Name
    latest: Annotated[int, Meta(ge=1, le=MOST_ROWS)]
    only_successful: bool = False


class ListRunsBefore(Listing[RunInfo], frozen=True):
    """The latest of a DAG's runs that started before the given time, newest first."""

    dag_id: Name
    before: Instant
    latest: Annotated[int, Meta(ge=1, le=MOST_ROWS)]


class ListRunsSince(Listing[RunInfo], frozen=True):
    """A DAG's runs that have been queued, have started or have ended since the given time."""

    dag_id: Name
    since: Instant


class ListRunChanges(Listing[RunInfo], frozen=True):
    """
    The runs that are active, and those that have ended since the given time. A backfill's queued runs are left out.

    :param search_all: Read the whole table. Without it, an old run that has ended by itself can be missing.
    """

    since: Instant
    search_all: bool = False


class ListTasks(Listing[Instance], frozen=True):
    dag_id: Name
    run_id: Name


class ListWatchedTasks(Listing[TaskChange], frozen=True):
    """These tasks in some runs of one DAG, and any other task of those runs that is under way or has failed."""

    dag_id: Name
    run_ids: Annotated[tuple[Name, ...], Meta(max_length=PAST_RUNS_PER_QUERY)]
    task_ids: frozenset[Name]


class ListTaskChanges(Listing[TaskChange], frozen=True):
    """The tasks of running runs that have started or ended since the given time."""

    since: Instant


class ListEvents(Listing[AssetEvent], frozen=True):
    """The updates of assets, oldest first. With ``latest``, only that many, newest first."""

    asset_id: Offset | None = None
    since: Instant | None = None
    latest: Annotated[int, Meta(ge=1, le=MOST_ROWS)] | None = None
    only_first: bool = False
    #: False leaves out the runs that made the updates, which take longer to read than the updates do.
    with_runs: bool = True


class ListTriggers(Listing[Trigger], frozen=True):
    pass


class ListSensors(Listing[Sensor], frozen=True):
    pass


class ListOutputs(Listing[Output], frozen=True):
    dag_id: Name


class ListConsumedEvents(Listing[AssetEvent], frozen=True):
    """The updates that started a run, oldest first."""

    dag_id: Name
    run_id: Name


class GetDag(Query[DagInfo | None], frozen=True):
    dag_id: Name


class GetAsset(Query[AssetInfo | None], frozen=True):
    """The asset with this name. Of several, it is the asset that a DAG declares, and otherwise the newest."""

    name: AssetName


class GetGraph(Query[Graph | None], frozen=True):
    dag_id: Name


class GetSchedule(Query[Schedule], frozen=True):
    dag_id: Name
    after: Instant
    count: Annotated[int, Meta(ge=1, le=TICKS_PER_QUERY)] = TICKS_PER_QUERY


class GetRun(Query[RunInfo | None], frozen=True):
    dag_id: Name
    run_id: Name


class WasStartedByTask(Query[bool], frozen=True):
    """For Airflow 3, whose database says whether a manual run came from ``TriggerDagRunOperator``."""

    dag_id: Name
    run_id: Name


class GetRunStates(Query[list[RunStates | None]], frozen=True):
    """What watchers look at. The answer has an item for each run, which is None if its DAG may not be read."""

    #: DAG ids and run ids.
    runs: Annotated[tuple[tuple[Name, Name], ...], Meta(max_length=RUNS_PER_QUERY)]
    #: The tasks to read in each of the runs. None means all.
    task_ids: frozenset[Name] | None = None
    with_run_state: bool = False


class GetScheduledRun(Query[RunInfo | None], frozen=True):
    """The run for one tick."""

    dag_id: Name
    at: Instant


class GetTaskFailure(Query[TaskFailure | None], frozen=True):
    """The answer is None if the task instance has not failed, and does not wait to retry."""

    dag_id: Name
    run_id: Name
    task_id: Name
    map_index: Annotated[int, Meta(ge=-1, le=10**9)] = -1


class GetPause(Query[Pause | None], frozen=True):
    """The answer is None if the DAG is not paused, or the audit log does not show since when."""

    dag_id: Name


class IsSchedulerAlive(Query[bool], frozen=True):
    pass


class GetRights(Query[str], frozen=True):
    """
    A digest of what the login could read when the other queries of the same request were answered.

    This query is not sent over the route, because every reply of the route carries its answer.
    """


class FindHiddenDags(Query[list[str]], frozen=True):
    """The DAGs among ``names`` that exist, and that the login may not read."""

    names: Annotated[tuple[Name, ...], Meta(max_length=NAMES_PER_QUERY)]


class FindHiddenAssets(Query[list[str]], frozen=True):
    """The assets among ``names`` that exist, and that the login may not read."""

    names: Annotated[tuple[AssetName, ...], Meta(max_length=NAMES_PER_QUERY)]


AnyQuery: TypeAlias = (
    ListDags
    | ListAssets
    | ListInputs
    | ListRuns
    | ListRunsBefore
    | ListRunsSince
    | ListRunChanges
    | ListTasks
    | ListWatchedTasks
    | ListTaskChanges
    | ListEvents
    | ListTriggers
    | ListSensors
    | ListOutputs
    | ListConsumedEvents
    | GetTaskFailure
    | GetPause
    | GetDag
    | GetAsset
    | GetGraph
    | GetSchedule
    | GetRun
    | GetRunStates
    | GetScheduledRun
    | IsSchedulerAlive
    | WasStartedByTask
    | FindHiddenDags
    | FindHiddenAssets
)


def read_all_pages(
    ask: Callable[[Sequence[Listing[T]]], list[Page[T]]], listings: Sequence[Listing[T]]
) -> list[list[T]]:
    """Return the items of each listing. The first pages are asked for together."""
    first_pages = ask(listings) if listings else []
    return [
        page.items + (read_all_pages(ask, [listing.at(page.next_offset)])[0] if page.next_offset else [])
        for listing, page in zip(listings, first_pages, strict=True)
    ]


def answer_type(query: Query[Any]) -> Any:
    """Return the type that a query's class declares for its answer, as in ``Query[bool]``."""
    (base,) = vars(type(query))["__orig_bases__"]
    (declared_type,) = get_args(base)
    return Page[declared_type] if isinstance(query, Listing) else declared_type  # type: ignore[valid-type]
