"""The messages of the route through which a monitor reads Airflow 3."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from sla_triggers.model.metadata import QUERIES_PER_REQUEST, AnyQuery, Query, answer_type

URL_PREFIX = "/sla-triggers"
#: The number changes when an older server could misread a request, or an older monitor a reply.
READER_PATH = "/reader/v1"
LARGEST_REQUEST = 256_000
#: A reply ends with the few answers that take it past this. The rest are then asked for again.
_FULL_REPLY = 2_000_000


class _Request(Struct, forbid_unknown_fields=True):
    queries: Annotated[list[AnyQuery], Meta(max_length=QUERIES_PER_REQUEST)]


class _Reply(Struct):
    answers: Annotated[list[Raw], Meta(min_length=1)]


def encode_queries(queries: Sequence[Query[Any]]) -> bytes:
    return msgspec.json.encode({"queries": queries})


def decode_queries(body: bytes) -> Sequence[Query[Any]]:
    """Raises ``msgspec.DecodeError``, which says what is wrong and where."""
    return msgspec.json.decode(body, type=_Request).queries


def encode_answers(answers: Iterable[Sequence[Any]]) -> bytes:
    """:param answers: A few at a time, and worked out only when they are taken."""
    encoded: list[Raw] = []
    for some in answers:
        encoded += (Raw(msgspec.json.encode(one)) for one in some)
        if sum(map(len, encoded)) > _FULL_REPLY:
            break
    return msgspec.json.encode(_Reply(encoded))


def decode_answers(queries: Sequence[Query[Any]], body: bytes) -> list[Any]:
    """Return those of the first queries, or of all."""
    answers = msgspec.json.decode(body, type=_Reply).answers
    return [msgspec.json.decode(one, type=answer_type(query)) for query, one in zip(queries, answers, strict=False)]
