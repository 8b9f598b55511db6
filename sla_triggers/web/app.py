"""The page, and the route that monitors read. Airflow does not authenticate a plugin's app, so each route does."""

from __future__ import annotations

import secrets
from typing import Annotated, Any, Literal

import msgspec
from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, Response

from sla_triggers.adapters import clock
from sla_triggers.adapters.metadata.dags import all_dag_ids
from sla_triggers.adapters.rights import metadata_for, readable_dag_ids
from sla_triggers.formats.route import LARGEST_REQUEST, READER_PATH, decode_queries, encode_answers
from sla_triggers.reporting.page import render
from sla_triggers.reporting.views import Views
from sla_triggers.reporting.visibility import Visibility
from sla_triggers.web.plugin import base_path

app = FastAPI(openapi_url=None)


@app.post(READER_PATH)
async def read(request: Request, user: Annotated[Any, Depends(get_user)]) -> Response:
    """It only reads. It is a POST because one request holds several queries."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > LARGEST_REQUEST:
            raise HTTPException(413, f"A request can have at most {LARGEST_REQUEST:,} bytes.")
    answers = await run_in_threadpool(_answer, body, user)
    return Response(answers, media_type="application/json", headers={"Cache-Control": "no-store"})


def _answer(body: bytes, user: Any) -> bytes:
    try:
        queries = decode_queries(body)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise HTTPException(422, f"This is not a request of sla_triggers: {str(error)[:200]}") from None
    return encode_answers(metadata_for(user).answers(queries))


@app.get("/")
@app.get("/dags/{dag_id}")
def page(
    request: Request,
    user: Annotated[Any, Depends(get_user)],
    dag_id: str | None = None,
    view: Literal["now", "slas", "sla"] = "now",
) -> HTMLResponse:
    readable = readable_dag_ids(user)
    if dag_id is not None and dag_id not in readable:
        raise HTTPException(403, "There is no such DAG, or you may not read it and its XComs.")
    try:
        views = Views(request.query_params, Visibility(readable, all_dag_ids()), dag_id, clock.now())
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"
    )
    text = render(view, base_url=base_path(), nonce=nonce, **views.values_for(view))
    return HTMLResponse(text, headers={"Cache-Control": "no-store", "Content-Security-Policy": policy})
