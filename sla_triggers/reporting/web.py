"""The page in the Airflow UI. Airflow does not authenticate the apps that it mounts, so this one does."""

from __future__ import annotations

import secrets
from typing import Annotated, Any, Literal

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse

from sla_triggers.adapters import clock
from sla_triggers.adapters.rights import readable_dag_ids
from sla_triggers.reporting.page import render
from sla_triggers.reporting.plugin import base_path
from sla_triggers.reporting.source import known_dag_ids
from sla_triggers.reporting.views import Views
from sla_triggers.reporting.visibility import Visibility

app = FastAPI(openapi_url=None)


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
        views = Views(request.query_params, Visibility(readable, known_dag_ids()), dag_id, clock.now())
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"
    )
    text = render(view, base_url=base_path(), nonce=nonce, **views.values_for(view))
    return HTMLResponse(text, headers={"Cache-Control": "no-store", "Content-Security-Policy": policy})
