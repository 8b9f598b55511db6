"""Answers a request of the reader's route from the database. It reads the request from stdin."""

import sys

from sla_triggers.adapters.metadata import DatabaseMetadata
from sla_triggers.facts.metadata import FULL_RIGHTS
from sla_triggers.facts.route import decode_queries, encode_answers

if __name__ == "__main__":
    queries = decode_queries(sys.stdin.buffer.read())
    print(encode_answers(DatabaseMetadata().answers(queries), FULL_RIGHTS).decode())
