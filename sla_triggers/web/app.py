"""The page, its API, and the route that monitors read. Each asks for the login itself, since Airflow does not."""

from __future__ import annotations

import contextlib
import gc
import secrets
from collections.abc import Iterator
from typing import Any

import msgspec
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse, Response

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.rights import editable_dag_ids, metadata_for, metadata_of_few_dags
from sla_triggers.adapters.task_logs import connect_to_log_store
from sla_triggers.facts.metadata import FULL_RIGHTS, GetRights
from sla_triggers.facts.route import (
    LARGEST_REQUEST,
    NO_RIGHTS,
    READER_PATH,
    URL_PREFIX,
    dags_looked_at,
    decode_queries,
    encode_answers,
)
from sla_triggers.reporting.buttons import Buttons
from sla_triggers.reporting.page import render
from sla_triggers.reporting.views import Views
from sla_triggers.web import api
from sla_triggers.web.plugin import base_path

app = FastAPI(title="sla_triggers", version="1", openapi_url=None)
app.include_router(api.router)
_VIEWS = ("now", "slas", "sla", "review", "health")
_NOT_READABLE = "There is no such DAG, or you may not read it and its XComs."
_NO_CACHING = {"Cache-Control": "no-store"}


@app.get("/api/v1/openapi.json", include_in_schema=False)
def openapi_schema(_: api.User) -> dict[str, Any]:
    return app.openapi() | {"servers": [{"url": base_path() + URL_PREFIX}]}


@app.exception_handler(HTTPException)
@app.exception_handler(ValueError)
def show_refusal(request: Request, error: Exception) -> Response:
    """Our own ``ValueError`` has its fix in words. A person gets that as a page, and a program as JSON."""
    status, text = (error.status_code, error.detail) if isinstance(error, HTTPException) else (400, str(error))
    if request.scope.get("endpoint") is not page:
        return JSONResponse({"detail": text}, status)
    # Airflow answers 403 for a token that it cannot read, and 401 for one that has run out.
    needs_login = status in (401, 403) and text != _NOT_READABLE
    return _html("refusal", {"text": text, "needs_login": needs_login, "view": "refusal"}, status)


@app.post(READER_PATH, include_in_schema=False)
async def answer_monitor(request: Request, user: api.User) -> Response:
    """This route changes nothing. It is a POST because one request holds several queries."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_REQUEST:
            raise HTTPException(413, f"A request can have at most {LARGEST_REQUEST:,} bytes.")
    return await run_in_threadpool(_answer_queries, body, user, request.headers.get("Authorization", ""))


def _answer_queries(body: bytes, user: Any, token: str) -> Response:
    try:
        queries = decode_queries(body)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HTTPException(422, f"This is not a request of sla_triggers: {str(error)[:200]}") from None
    if (dag_ids := dags_looked_at(queries)) and (reader := metadata_of_few_dags(user, dag_ids)):
        answers = encode_answers(reader.answers(queries), FULL_RIGHTS)
        return Response(answers, media_type="application/json", headers=_NO_CACHING)
    reader = metadata_for(user, token=token)
    if reader is None:
        detail = "This login may read no DAG and no asset. It may have run out."
        return JSONResponse({"detail": detail}, 403, _NO_CACHING | {"WWW-Authenticate": NO_RIGHTS})
    connect_to_log_store()
    answers = encode_answers(reader.answers(queries), reader.ask(GetRights()))
    return Response(answers, media_type="application/json", headers=_NO_CACHING)


@app.get("/", include_in_schema=False)
@app.get("/dags/{dag_id}", include_in_schema=False)
def page(request: Request, user: api.User, view: str = "now") -> HTMLResponse:
    visibility = api.visibility_for(user)
    dag_id = request.path_params.get("dag_id")
    if dag_id is not None and not visibility.may_read(dag_id):
        raise HTTPException(403, _NOT_READABLE)
    view = view if view in _VIEWS else "now"
    editable = editable_dag_ids(user)
    buttons = Buttons(editable, may_edit_all=bool(editable) and editable >= all_dag_ids())
    views = Views(request.query_params, visibility, dag_id, clock.now())
    with _garbage_collection_put_off():
        return _html(view, views.values_for(view) | {"buttons": buttons})


@contextlib.contextmanager
def _garbage_collection_put_off() -> Iterator[None]:
    """
    A view of a busy month holds so many objects that Python would stop the whole API server to walk its memory.

    Of requests that overlap, only the first turns collection off, so it is never off for longer than one request.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _html(template: str, values: dict[str, Any], status: int = 200) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; frame-ancestors 'self'"
    )
    api_url = base_path() + URL_PREFIX + api.router.prefix
    text = render(template, base_url=base_path(), api_url=api_url, nonce=nonce, **values)
    return HTMLResponse(text, status, _NO_CACHING | {"Content-Security-Policy": policy})
