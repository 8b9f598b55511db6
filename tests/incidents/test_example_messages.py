"""
Keeps example_messages.txt up to date, so that a change of wording shows in review.

If the wording has changed, this test rewrites that file and fails once. Read the difference as someone who has just
been woken, and commit it.
"""

from pathlib import Path

import pendulum
import pytest

from sla_triggers import Learned, Sla, companion_dag, monitor_dag
from sla_triggers.adapters.version import AIRFLOW_3
from sla_triggers.testing import simulate
from tests.declare.helpers import Asset, ExternalTaskSensor, Step, new_dag, steps, watcher
from tests.incidents.helpers import USUAL_FINANCE, every, finance_dags, run_at, surroundings, usual_days, with_today

FILE = Path(__file__).with_name("example_messages.txt")
LABELS = {"owner": "finance", "runbook": "https://wiki.example/close"}
USUAL = [{"vendor": (0, "5m"), "train": ("5m", "45m"), "ship": ("45m", "50m")}] * 6
BOARD_PACK = {"deadline": "07:00", "watch": Asset("board_pack")}
FAILS = (240, {"extract": (0, 10), "reconcile": (10, 14, "failed")})


def watched(timeline, history=USUAL, silences=(), dag=None, **sla):
    with new_dag("ml", start_date=pendulum.datetime(2026, 1, 1, tz="Europe/London"), **(dag or {})):
        ExternalTaskSensor(task_id="vendor", external_dag_id="other") >> Step(task_id="train") >> Step(task_id="ship")
        task = watcher(**{"sla": "1h", **sla})
    return simulate(task, timeline, history=history, silences=silences)


def monitored(slas, timeline, dags=None, until=None, **keywords):
    slas = [Sla(**sla) for sla in (slas if isinstance(slas, list) else [slas])]
    monitor = monitor_dag("monitor", sla=slas, labels=LABELS, **keywords)
    return simulate(monitor, timeline, dags=finance_dags() if dags is None else dags, until=until)


def job(schedule="*/5 * * * *", **keywords):
    with new_dag("job", schedule=schedule, **keywords) as dag:
        Step(task_id="work", outlets=[Asset("feed")])
    return [dag]


def companion():
    with new_dag("sales", schedule="0 0 * * *") as dag:
        steps("work")
    return simulate(companion_dag(dag, sla="1h").get_task("sla"), None)


def after_an_outage():
    with surroundings(channel_down=(0, 3)):
        timeline = {"job": every(5, 3, fails=lambda number: number % 7 == 0 or number > 33)}
        return monitored({"within": "3m", "dag": "job"}, timeline, job(), "4h", repeat_after=None)[-3:]


def storm():
    timeline = {f"dag{number:02}": [(0, "2h" if number < 29 else "9h")] for number in range(30)}
    return monitored({"within": "1h", "dag": "dag*"}, timeline, [], "3h")[20::21]


SLOW_TRAINING = {"vendor": (0, "5m"), "train": ("5m", "90m"), "ship": ("90m", "95m")}
CASES = {
    "A watcher: a slow task": lambda: watched(SLOW_TRAINING, warn_before="10m", remind_every="20m", labels=LABELS),
    "A watcher: a failure": lambda: watched({"vendor": (0, "5m"), "train": ("5m", "9m", "failed")}),
    "A watcher: a sensor that waits": lambda: watched({"vendor": (0, None)}, history=()),
    "A watcher: a sensor that lost the time": lambda: watched({"vendor": (0, "50m"), "train": ("50m", None)}),
    "A watcher: nothing has started": lambda: watched({}, watch="train", until="started"),
    "A watcher: a task's own limit": lambda: watched(SLOW_TRAINING, watch="train", since="task_start"),
    "A watcher: a learned limit": lambda: watched(SLOW_TRAINING, sla=Learned())[:1],
    "A watcher: a forecast": lambda: watched(
        {**SLOW_TRAINING, "vendor": (0, "30m"), "train": ("30m", None)}, predict=True
    )[:1],
    "A watcher: a warning that comes to nothing": lambda: watched(USUAL[0], warn_before="20m"),
    "A watcher: skipped work": lambda: watched({"ship": (None, "5m", "skipped")}, watch="ship", if_skipped="miss"),
    "A watcher: a silence": lambda: watched(SLOW_TRAINING, silences=[("ml", 0, "70m")])[:1],
    "A companion: no run": companion,
    "A monitor: a failure upstream": lambda: monitored(
        [BOARD_PACK, {"deadline": "09:00", "dag": "close_report"}, {"deadline": "06:00", "watch": Asset("ledger")}],
        with_today(USUAL_FINANCE, ledger_daily=FAILS),
        until="5h",
    ),
    "A monitor: a pause upstream": lambda: monitored(
        BOARD_PACK, with_today(USUAL_FINANCE, ledger_daily=("-2h", "1d", "paused")), until="8h"
    ),
    "A monitor: a forecast after a failure": lambda: monitored(
        BOARD_PACK | {"predict": True, "if_failed": "wait"}, with_today(USUAL_FINANCE, ledger_daily=FAILS), until="6h"
    ),
    "A monitor: time lost upstream": lambda: monitored(
        BOARD_PACK,
        with_today(
            USUAL_FINANCE,
            ledger_daily=(240, {"extract": (0, 160), "reconcile": (160, 170)}),
            publish=(410, {"render": (0, 30)}),
        ),
    ),
    "A monitor: a repair by hand": lambda: monitored(
        {"deadline": "07:00", "dag": "ledger_daily"},
        {"ledger_daily": [run_at(*FAILS), {"start": "5h", "end": "320m", "type": "manual"}]},
    )[1:],
    "A monitor: an import error": lambda: monitored(
        BOARD_PACK, with_today(USUAL_FINANCE, ledger_daily=("1h", "1d", "import_error")), until="8h"
    ),
    "A monitor: no run upstream": lambda: monitored(BOARD_PACK, usual_days(USUAL_FINANCE), until="8h"),
    "A monitor: no producer": lambda: monitored({"within": "1h", "watch": Asset("file")}, {Asset("file"): [0, "3h"]}),
    "A monitor: a paused DAG's own runs": lambda: monitored(
        {"within": "3m", "dag": "job", "since": "scheduled_start"},
        {"job": [(0, "5h", "paused"), ("5h", "301m")]},
        job(),
    ),
    "A monitor: a paused DAG's age": lambda: monitored(
        {"within": "1h", "dag": "job", "since": "last_update"}, {"job": [(0, "1m"), ("2m", "5h", "paused")]}, job()
    ),
    "A monitor: a run that holds the next back": lambda: monitored(
        {"within": "90m", "dag": "job", "since": "scheduled_start"},
        {"job": [("1h", None)]},
        job("0 * * * *", max_active_runs=1),
        "4h",
        repeat_after=None,
    )[1:],
    "A monitor: a feed that keeps failing": lambda: monitored(
        {"within": "100m", "watch": Asset("feed")},
        {"job": every(30, 3, took=25, fails=lambda number: number > 1)},
        job("*/30 * * * *"),
    ),
    "A monitor: a hole": lambda: monitored(
        {"deadline": "06:00", "watch": Asset("feed"), "every_run": True},
        {
            "job": [
                ("-24h", "-1439m"),
                *((f"-{hour}h", 60 - 3600 * hour) for hour in range(23, 0, -1)),
                (0, 60, "failed"),
            ]
        },
        job("0 * * * *"),
    ),
    "A monitor: the third miss in a row": lambda: monitored(
        {"within": "3m", "dag": "job", "alert_after": 3}, {"job": every(5, 1, fails=lambda number: number < 5)}, job()
    ),
    "A monitor: flapping": lambda: monitored(
        {"within": "3m", "dag": "job"},
        {"job": every(5, 5, fails=lambda number: number in (1, 3, 5) or 8 < number < 25)},
        job(),
    )[4:],
    "A monitor: a channel comes back": after_an_outage,
    "A monitor: a storm": storm,
    "A monitor: an SLA that matches nothing": lambda: monitored({"within": "1h", "dag": "ledgr"}, {}, until="1m"),
}


@pytest.mark.skipif(not AIRFLOW_3, reason="Airflow 2 has other logical dates and run ids.")
def test_the_example_messages_are_up_to_date():
    parts = ["Each message is shown as sla.summary and then as sla.details. test_example_messages.py writes this file."]
    for title, play in CASES.items():
        with surroundings():
            alerts = play()
        assert alerts, title
        parts += [f"== {title}", *(f"{alert.summary}\n--\n{alert.details}" for alert in alerts)]
    old, new = FILE.read_text(), "\n\n".join(parts) + "\n"
    if new != old:
        FILE.write_text(new)
    assert new == old, f"The wording has changed. Read the changes to {FILE.name}, and commit them."
