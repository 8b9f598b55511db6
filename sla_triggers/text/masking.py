"""Errors in words that hold no secret. A webhook's URL is its password, so no URL keeps its path or query."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator, Mapping

_URL = re.compile(
    r"(?i)\b(?P<scheme>[a-z][a-z0-9+.-]{0,20}://)(?:[^\s/]*@)?(?P<host>[\w.:\[\]-]*)(?P<path>\S*?)(?=[\"'>),.]*(?:\s|$))"
)
#: urllib3 and aiohttp also quote a path with no host.
_PATH_WITHOUT_HOST = re.compile(r"(?i)(\b(?:url|uri|path)\b\W{1,8}|\b(?:GET|POST|PUT) )/[^\s\"')]+")
#: A shorter argument is a word such as "ops", and masking it would only garble the error.
_SHORTEST_SECRET = 6
_LONGEST_ERROR = 500
#: Where HTTP and SMTP libraries keep a reply's status.
_STATUS_ATTRIBUTES = ("status_code", "status", "code", "smtp_code")


class CallbackError(Exception):
    """
    A failed call of a callback. Its text holds no secret, so it can go in the record.

    :param cause: The callback's own error in a line, masked. It is only for logs, as is ``stack``.
    """

    def __init__(self, text: str, cause: str = "", stack: str = "") -> None:
        super().__init__(text)
        self.cause = cause or text
        self.stack = stack

    @classmethod
    def of(cls, error: BaseException, redact: Callable[[str], str], arguments: object = ()) -> CallbackError:
        """Wrap a callback's error. Any text in ``arguments``, which it was set up with, may be a token."""
        if isinstance(error, CallbackError):
            return error
        secrets = sorted(_possible_secrets(arguments), key=len, reverse=True)

        def mask(text: str) -> str:
            for secret in secrets:
                text = text.replace(secret, "***")
            return redact(text)

        return cls(_type_and_status(error), describe_error(error, mask), describe_stack(error, mask))


def describe_error(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Return one short, masked line that can be stored."""
    text = redact(f"{type(error).__name__}: {error}")[: 10 * _LONGEST_ERROR]  # The patterns are slow on long text.
    return storable(mask_url_paths(text)[:_LONGEST_ERROR])


def storable(text: str) -> str:
    """Replace what PostgreSQL's JSON refuses: a NUL, or half of a surrogate pair."""
    return text.replace("\0", " ").encode(errors="replace").decode()


def describe_stack(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """Return the traceback without its lines of source, where a secret may be written out."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    lines = []
    for link in reversed(chain):
        lines.append("Traceback (most recent call last):")
        for frame, line_number in traceback.walk_tb(link.__traceback__):
            lines.append(f'  File "{frame.f_code.co_filename}", line {line_number}, in {frame.f_code.co_name}')
        lines.append(describe_error(link, redact))
    return "\n".join(lines)


def mask_url_paths(text: str) -> str:
    text = _URL.sub(lambda url: url["scheme"] + url["host"] + ("/***" if url["path"] else ""), text)
    return _PATH_WITHOUT_HOST.sub(r"\1/***", text)


def _type_and_status(error: BaseException) -> str:
    for holder in (getattr(error, "response", None), error):
        for attribute in _STATUS_ATTRIBUTES:
            status = getattr(holder, attribute, None)
            if isinstance(status, int) and 100 <= status < 600:
                return f"{type(error).__name__} (status {int(status)})"
    return type(error).__name__


def _possible_secrets(value: object) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _possible_secrets(member)
