"""Three teams behind one DAG that is paused, then fails, and then is slow."""

import re

import pytest

from tests.harness.deployment import DEPLOYED

TEAMS = {"data": "teams_transform", "finance": "teams_finance", "bi": "teams_export"}


@pytest.mark.stress
@pytest.mark.concurrent
def test_each_team_gets_one_miss_that_names_ingest_and_one_recovery(airflow):
    def heard(count):
        def calls():
            return [call for call in airflow.heard() if call.get("dag_id") in TEAMS.values()]

        airflow.wait_for(f"{count} alerts", lambda: len(calls()) >= count, 240)
        return calls()

    airflow.deploy(DEPLOYED / "three_teams.py")
    airflow.wait_for_dag("teams_export")
    airflow.start_monitor("teams_monitor")
    for number, kind in enumerate(("paused", "failed", "running")):
        airflow.trigger("teams_finance")
        ingest = None if kind == "paused" else airflow.trigger("teams_ingest")
        if kind == "failed":
            ingest.release("work", fail=True)
        earlier_calls = 6 * number  # Each round gives each of the three teams a miss and a recovery.
        misses = {call["labels"]["owner"]: call for call in heard(earlier_calls + 3)[earlier_calls:]}
        assert {team: (call["event"], call["cause"]["kind"], call["chain"]) for team, call in misses.items()} == {
            team: ("miss", kind, ["teams_ingest", *list(TEAMS.values())[:position]])
            for position, team in enumerate(TEAMS, 1)
        }
        # Airflow overwrites a sensor's start at each poke, which here is every 12 s.
        waited = re.search(r"next poke after (\d+)s", misses["finance"]["summary"])
        assert not waited or int(waited[1]) > 20
        if kind != "running":
            ingest = airflow.trigger("teams_ingest")
        ingest.release("work")
        recoveries = heard(earlier_calls + 6)[earlier_calls + 3 :]
        assert {call["labels"]["owner"]: (call["event"], call["incident_id"]) for call in recoveries} == {
            team: ("recovery", call["incident_id"]) for team, call in misses.items()
        }
    airflow.stop_monitor("teams_monitor")
    assert len({call["incident_id"] for call in heard(18)}) == 9 == len(heard(18)) / 2
