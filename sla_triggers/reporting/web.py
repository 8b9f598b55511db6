"""The page in the Airflow UI. Airflow does not authenticate the apps that it mounts, so this one does."""

from __future__ import annotations

from typing import Annotated, Any

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import HTMLResponse

from sla_triggers.adapters import clock
from sla_triggers.adapters.rights import readable_dag_ids
from sla_triggers.model.durations import parse_duration
from sla_triggers.reporting.page import render_page
from sla_triggers.reporting.plugin import base_path
from sla_triggers.reporting.source import summarise

app = FastAPI(openapi_url=None)


@app.get("/")
@app.get("/dags/{dag_id}")
def page(user: Annotated[Any, Depends(get_user)], dag_id: str | None = None, since: str = "30d") -> HTMLResponse:
    try:
        window = parse_duration("since", since)
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    readable = readable_dag_ids(user, dag_id)
    if dag_id is not None and dag_id not in readable:
        raise HTTPException(403, "There is no such DAG, or you may not read it and its XComs.")
    summary = summarise(clock.now(), window, readable)
    return HTMLResponse(render_page(summary, window, base_path(), in_ui=True), headers={"Cache-Control": "no-store"})
