"""`make bench`: sla_triggers beside Deadline Alerts and a plain helper task, in one stack."""

import argparse
import subprocess
import sys

from benchmarks import live
from benchmarks.arena import Arena
from benchmarks.results import draw

PARTS = {
    part.__name__: part for part in (live.idle, live.full, live.burst, live.on_time, live.bare, live.fleet, live.report)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["offline", *PARTS], default=["offline", *PARTS])
    parser.add_argument("--chart", metavar="FILE", help="draw the lags into this image")
    options = parser.parse_args()
    lags = {}
    with Arena() as arena:
        if "offline" in options.only:
            subprocess.run([sys.executable, "-m", "benchmarks.offline"], env=arena.env, check=True)
        if parts := [part for name, part in PARTS.items() if name in options.only]:
            arena.open()
        for part in parts:
            for line in part(arena, lags):
                print(line, flush=True)
            arena.sweep()
    if options.chart and lags:
        draw(lags, options.chart)


if __name__ == "__main__":
    main()
