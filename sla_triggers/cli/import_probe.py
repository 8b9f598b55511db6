"""Tries ``TriggererCallback`` targets as the triggerer would. Arguments: a file for the answer, then the paths."""

import json
import sys
from pathlib import Path

from sla_triggers.loop.requests import CannotRunInTriggerer
from sla_triggers.runtime.callbacks.targets import import_target

if __name__ == "__main__":
    problems = {}
    for path in sys.argv[2:]:
        try:
            import_target(path)
        except CannotRunInTriggerer as error:
            problems[path] = str(error)
    Path(sys.argv[1]).write_text(json.dumps(problems))
