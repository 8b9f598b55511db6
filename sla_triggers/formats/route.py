"""The messages of the route through which a monitor reads Airflow 3."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from sla_triggers.model.metadata import AnyQuery, Query, answer_type

URL_PREFIX = "/sla-triggers"
#: The number changes when an older server could misread a request, or an older monitor a reply.
READER_PATH = "/reader/v1"
LARGEST_REQUEST = 64_000
_MOST_QUERIES = 10


class _Request(Struct, forbid_unknown_fields=True):
    queries: Annotated[list[AnyQuery], Meta(max_length=_MOST_QUERIES)]


class _Reply(Struct):
    answers: list[Raw]


def encode_queries(queries: Sequence[Query[Any]]) -> bytes:
    return msgspec.json.encode({"queries": queries})


def decode_queries(body: bytes) -> Sequence[Query[Any]]:
    """Raises ``msgspec.DecodeError``, which says what is wrong and where."""
    return msgspec.json.decode(body, type=_Request).queries


def encode_answers(answers: Sequence[Any]) -> bytes:
    return msgspec.json.encode({"answers": answers})


def decode_answers(queries: Sequence[Query[Any]], body: bytes) -> list[Any]:
    answers = msgspec.json.decode(body, type=_Reply).answers
    return [msgspec.json.decode(one, type=answer_type(query)) for query, one in zip(queries, answers, strict=True)]
