"""`make faults`: many seeds of the fault simulation, or the whole story of one."""

import argparse
import gc
import logging
import sys
from collections import Counter

from tests.simulation.monitor import broken_promises_of_a_monitor
from tests.simulation.promises import broken_promises
from tests.simulation.test_estates import check_estate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=10_000, help="how many to play")
parser.add_argument("--seed", type=int, help="play only this one, and print its log")
parser.add_argument("--monitor", action="store_true", help="play a monitor instead of a watcher")
parser.add_argument("--estates", action="store_true", help="check which data a deadline needs, in generated estates")
parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
options = parser.parse_args()
logging.disable(logging.WARNING)  # Each damaged Variable is logged.
gc.freeze()  # Or each collection would go through all of Airflow's modules.
seeds = range(options.first, options.first + options.seeds) if options.seed is None else [options.seed]

if options.estates:
    failures, applied = 0, Counter()
    for seed in seeds:
        verdict = check_estate(seed)
        applied.update(verdict.applied)
        failures += bool(verdict.broken)
        if options.seed is not None:
            print(*verdict.story(), sep="\n")
        for text in verdict.broken.values():
            print(f"Seed {seed}: {text}", flush=True)
    print(f"Estates in which each property applied: {dict(applied)}\nSeeds that broke a property: {failures}")
    sys.exit(bool(failures))

failures, unrecorded, faults, calls = 0, 0, Counter(), Counter()
for seed in seeds:
    broken, platform = (broken_promises_of_a_monitor if options.monitor else broken_promises)(seed)
    faults.update(platform.struck), calls.update(str(call.alert.event) for call in platform.calls)
    if options.seed is not None:
        print(f"Exact times: {platform.scenario.times}", *platform.scenario.tasks.values(), sep="\n")
        print(*getattr(platform.scenario, "work", ()), *platform.log, sep="\n")
    failures, unrecorded = failures + bool(broken), unrecorded + bool(platform.unrecorded)
    for text in broken:
        print(f"Seed {seed}: {text}", flush=True)
print(f"Faults: {dict(faults)}\nCalls: {dict(calls)}")
print(f"Seeds with a message of which no record could be kept: {unrecorded}\nSeeds that broke a promise: {failures}")
sys.exit(bool(failures))
