"""What a long outage costs a monitor, on a simulated clock. Run as a script, with a throwaway AIRFLOW_HOME."""

import time
from collections import defaultdict
from statistics import median

from benchmarks.results import against
from sla_triggers import Sla
from sla_triggers.facts.metadata import ListRunChanges
from sla_triggers.loop.requests import Ask, Save
from sla_triggers.record.codec import pack
from sla_triggers.record.stored_record import StoredRecord
from sla_triggers.simulation.play import Player
from tests.declare.helpers import new_dag, play, steps

HOURS = 7 * 24


def main():
    """Each of the monitor's runs lasts an hour, so the first is compared with the last."""
    sizes = defaultdict(list)
    looks = defaultdict(list)
    perform = Player._perform
    began = [time.process_time()]

    def measured(self, request, run):
        spent = time.process_time()
        if isinstance(request, Save):
            sizes[run.run_id].append(len(pack(request.record.whole)))
        elif isinstance(request, Ask) and any(isinstance(query, ListRunChanges) for query in request.queries):
            looks[run.run_id].append(spent - began[0])
            began[0] = spent
        result = perform(self, request, run)
        began[0] += time.process_time() - spent  # The pretend Airflow's time is not the monitor's.
        return result

    Player._perform = measured
    Player._dump = lambda _, record: StoredRecord.of(record)
    with new_dag("often", schedule="* * * * *") as dag:
        steps("work")
    alerts = play(Sla("30s", dag=dag, since="scheduled_start"), {dag: [(0, None, "paused")]}, until=f"{HOURS}h")
    first, *_, last, _ = sizes
    print(f"A 1-minute DAG that is paused for a week: {len(alerts)} messages")
    print(
        against(
            f"Its largest save against the first hour's ({max(sizes[first]):,} bytes)",
            max(sizes[last]) / max(sizes[first]),
            2,
        )
    )
    print(
        against(
            f"Its CPU per look against the first hour's ({median(looks[first]) * 1000:.1f} ms)",
            median(looks[last]) / median(looks[first]),
            2,
        )
    )


if __name__ == "__main__":
    main()
