"""What the reader's route must refuse, under any auth manager."""

import subprocess
import sys
from datetime import timedelta

import httpx

from sla_triggers.facts.metadata import (
    GetDag,
    GetGraph,
    GetRun,
    GetRunStates,
    ListAssets,
    ListDags,
    ListEvents,
    ListOutputs,
    ListRunChanges,
    ListRuns,
    ListRunsBefore,
    ListRunsSince,
    ListTaskChanges,
    ListTasks,
    ListWatchedTasks,
    Page,
    RunStates,
)
from sla_triggers.facts.route import READER_PATH, URL_PREFIX, decode_answers, encode_queries
from tests.harness.versions import AIRFLOW_3


def ask(airflow, *queries, user="admin"):
    """Return the answers that a monitor gets. On Airflow 2 they come from a new process, and no login limits them."""
    body = encode_queries(queries)
    if AIRFLOW_3:
        url, headers = airflow.url + URL_PREFIX + READER_PATH, {"Authorization": f"Bearer {airflow.log_in(user)}"}
        reply = httpx.post(url, content=body, headers=headers, trust_env=False, timeout=60).raise_for_status().content
    else:
        command = [sys.executable, airflow.home / "config" / "query_probe.py"]
        done = subprocess.run(command, input=body, env=airflow.env, capture_output=True)
        assert done.returncode == 0, done.stderr[-3000:]
        reply = done.stdout.splitlines()[-1]
    return decode_answers(queries, reply)[0]


def check_the_route(airflow, token, readable, hidden):
    """:param hidden: A new run of the DAG `undisclosed`, which the user of the token may not read."""

    def post(body, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = airflow.url + URL_PREFIX + READER_PATH
        return httpx.post(url, content=body, headers=headers, trust_env=False, timeout=60)

    hidden.wait_task("work", "running")
    admin = airflow.log_in("admin")
    dag_id, run_id = hidden.dag_id, hidden.run_id
    since = hidden.started_at - timedelta(seconds=1)
    lists = [ListDags(), ListAssets(), ListRunChanges(since), ListTaskChanges(since), ListEvents(since=since)]
    by_name = [
        GetDag(dag_id),
        GetGraph(dag_id),
        GetRun(dag_id, run_id),
        ListTasks(dag_id, run_id),
        ListWatchedTasks(dag_id, (run_id,), frozenset({"work"})),
        ListRuns(dag_id, 1),
        ListRunsBefore(dag_id, since + timedelta(hours=1), 5),
        ListRunsSince(dag_id, since),
        ListOutputs(dag_id),
    ]
    for query in lists:
        is_disclosed = [
            dag_id in post(encode_queries([query]), user).raise_for_status().text for user in (admin, token)
        ]
        assert is_disclosed == [True, False], query
    full, limited = (decode_answers(by_name, post(encode_queries(by_name), user).content)[0] for user in (admin, token))
    assert all(getattr(answer, "items", answer) for answer in full)
    assert limited == [None, None, None, *[Page([])] * 6]
    for others in ((), ((readable, "absent"),), tuple((f"absent{number}", "absent") for number in range(30))):
        looks = [GetRunStates(((dag_id, run_id), *others), with_run_state=True)]
        full, limited = (decode_answers(looks, post(encode_queries(looks), user).content)[0] for user in (admin, token))
        assert (full[0][0].run_state, limited[0][0]) == ("running", None)
    looks = [GetRunStates(((readable, "absent"),), with_run_state=True)]
    assert decode_answers(looks, post(encode_queries(looks), token).content)[0] == [[RunStates([], "missing")]]
    full, limited = (decode_answers(lists, post(encode_queries(lists), user).content)[0][0] for user in (admin, token))
    assert (full.is_partial, limited.is_partial, limited.total) == (False, True, len(limited.items))
    assert readable in [dag.dag_id for dag in limited.items]

    for signed_out in (None, "not.a.token"):
        reply = post(encode_queries(lists), signed_out)
        assert reply.status_code in (401, 403)
        assert "answers" not in reply.text
    for body, status, why in (
        (b"not json", 422, "malformed"),
        (b"[" * 60_000, 422, "not a request"),
        (b'{"queries": [{"type": "DropTable"}]}', 422, "DropTable"),
        (b'{"queries": [{"type": "ListDags", "offset": -1}]}', 422, "offset"),
        (encode_queries([GetDag("a\0b")]), 422, "dag_id"),
        (encode_queries([ListDags()] * 101), 422, "length <= 100"),
        (b" " * 300_000, 413, "at most 256,000 bytes"),
    ):
        reply = post(body, admin)
        assert reply.status_code == status, reply.text
        assert why in reply.text, reply.text
    assert hidden.finish("work") == "success"
