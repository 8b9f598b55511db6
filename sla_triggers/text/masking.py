"""Errors in words that hold no secret. A webhook's URL is its password, so no URL keeps its path or query."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping

_URL = re.compile(r"(?i)\b([a-z][a-z0-9+.-]{0,20}://)(?:[^\s/]*@)?([\w.:\[\]-]*)(\S*?)(?=[\"'>),.]*(?:\s|$))")
#: urllib3 and aiohttp also quote a path with no host.
_PATH = re.compile(r"(?i)(\b(?:url|uri|path)\b\W{1,8}|\b(?:GET|POST|PUT) )/[^\s\"')]+")
#: A shorter argument is a word such as "ops", and masking it would only garble the error.
_SHORTEST_SECRET = 6
_LONGEST_ERROR = 500
#: Where HTTP and SMTP libraries keep a reply's status.
_STATUS_ATTRIBUTES = ("status_code", "status", "code", "smtp_code")


class CallbackError(Exception):
    """
    A failed call of a callback. Its text is ours, so it can go in the record.

    :param cause: The callback's own error in a line, masked. It is only for logs, as is ``stack``.
    """

    def __init__(self, text: str, cause: str = "", stack: str = "") -> None:
        super().__init__(text)
        self.cause, self.stack = cause or text, stack

    @classmethod
    def of(cls, error: BaseException, redact: Callable[[str], str], arguments: object = ()) -> CallbackError:
        """:param arguments: What the callback was set up with. Any text in there may be a token."""
        if isinstance(error, CallbackError):
            return error
        secrets = sorted(_texts_in(arguments), key=len, reverse=True)

        def hide(text: str) -> str:
            for secret in secrets:
                text = text.replace(secret, "***")
            return redact(text)

        return cls(_type_and_status(error), describe_error(error, hide), describe_stack(error, hide))


def describe_error(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Return one short line, free of what PostgreSQL's JSON refuses."""
    text = without_paths(redact(f"{type(error).__name__}: {error}")[: 10 * _LONGEST_ERROR])[:_LONGEST_ERROR]
    return text.replace("\0", " ").encode(errors="replace").decode()


def describe_stack(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Return the traceback without its lines of source, where a secret may be written out."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    lines = []
    for one in reversed(chain):
        lines.append("Traceback (most recent call last):")
        lines += (
            f'  File "{frame.f_code.co_filename}", line {number}, in {frame.f_code.co_name}'
            for frame, number in traceback.walk_tb(one.__traceback__)
        )
        lines.append(describe_error(one, redact))
    return "\n".join(lines)


def without_paths(text: str) -> str:
    return _PATH.sub(r"\1/***", _URL.sub(lambda url: url[1] + url[2] + ("/***" if url[3] else ""), text))


def _type_and_status(error: BaseException) -> str:
    holders = getattr(error, "response", None), error
    values = (getattr(holder, name, None) for holder in holders for name in _STATUS_ATTRIBUTES)
    status = next((int(one) for one in values if isinstance(one, int) and 100 <= one < 600), None)
    return type(error).__name__ + (f" (status {status})" if status else "")


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        items: Iterable[object] = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from _texts_in(item)
