"""The ``sla-triggers`` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import TextIO

from sla_triggers import __version__
from sla_triggers.adapters.outside_tasks import use_database_for_secrets
from sla_triggers.model.durations import parse_duration


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if options.command == "demo":
        from sla_triggers.cli.demo import demo

        return demo(keep=options.keep)
    try:
        with _take_stdout() as out:
            return _ask_airflow(options, out)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        return 0


def _ask_airflow(options: argparse.Namespace, out: TextIO) -> int:
    use_database_for_secrets()
    from sqlalchemy.exc import DBAPIError

    from sla_triggers.cli.check import check
    from sla_triggers.cli.redeliver import redeliver
    from sla_triggers.cli.report import report

    try:
        if options.command == "redeliver":
            return redeliver(out, options.dag_id, options.since)
        return check(out) if options.command == "check" else report(out, options.dag_id, options.since, options.output)
    except DBAPIError as error:
        fix = "Run this where the `airflow` command runs, with the same AIRFLOW_HOME and settings"
        print(f"Airflow's database cannot be read: {str(error.orig).strip()}\n{fix}.", file=sys.stderr)
        return 2


def _take_stdout() -> TextIO:
    """Keep standard output for the result. Airflow, its plugins and DAG files print there too; they get stderr."""
    sys.stdout.flush()
    out = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="")
    os.dup2(2, 1)
    return out


def _since(text: str) -> timedelta:
    try:
        return parse_duration("--since", text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sla-triggers", description="Alerts for late Airflow runs and tasks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="watch a late run on a throwaway Airflow")
    demo.add_argument("--keep", action="store_true", help="leave the UI up until Ctrl-C")

    report = commands.add_parser("report", help="show how the SLAs have done")
    redeliver = commands.add_parser("redeliver", help="send the alerts that never arrived; exits 1 if any fails")
    for command, since in ((report, "30d"), (redeliver, "7d")):
        command.add_argument("--dag-id", metavar="ID", type=str.strip, help="only this DAG, with its companion")
        command.add_argument(
            "--since", metavar=since, type=_since, default=since, help=f"how far back (default: {since})"
        )
    report.add_argument(
        "--output", type=lambda text: text.strip().lower(), choices=["table", "json", "csv", "html"], default="table"
    )

    commands.add_parser("check", help="find what would lose an alert; exits 1 if anything would")
    return parser
