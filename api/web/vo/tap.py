"""The routes of TAP 1.1: synchronous queries, asynchronous jobs (UWS) and service metadata (VOSI)."""

import asyncio
import time
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from oddsky.api.web.context import RequestContext
from oddsky.api.web.downloads import MEDIA_TYPES
from oddsky.api.web.examples import ADQL_EXAMPLES
from oddsky.api.web.rows import Row
from oddsky.api.web.sandbox.executor import MAX_ROWS
from oddsky.api.web.vo.jobs import RETENTION_PERIOD, Job, JobManager, Phase
from oddsky.api.web.vo.query import DEFAULT_ROW_LIMIT, execute_tap_query
from oddsky.api.web.vo.responses import VoParameters, create_error_votable, render_xml
from oddsky.api.web.vo.tables import TapSchema
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, InvalidInputError, NotFoundError

MAX_WAIT_SECONDS = 30
MAX_WAIT_DIGITS = 9
POLL_INTERVAL_SECONDS = 0.02
MAX_JOB_PARAMETERS = 49
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"

router = APIRouter(prefix="/tap", include_in_schema=False)


def _get_job_manager(request: Request) -> JobManager:
    job_manager: JobManager = request.app.state.job_manager
    return job_manager


def _get_requested_job(request: Request, job_id: str) -> Job:
    job = _get_job_manager(request).jobs_by_id.get(job_id)
    if job is None or (job.is_owner and not request.state.is_owner):
        raise NotFoundError(f"Unknown job {job_id[:MAX_QUOTED_LENGTH]!r}. It may have expired.")
    return job


RequestedJob = Annotated[Job, Depends(_get_requested_job)]
"""The FastAPI dependency that supplies the job in the path, if the client may access it."""


@router.get("")
def _describe_service() -> Response:
    return PlainTextResponse("This is a TAP service. Enter this URL in TOPCAT or pyvo.")


@router.api_route("/sync", methods=["GET", "POST"])
def _execute_sync_query(context: RequestContext, parameters: VoParameters) -> Response:
    result = execute_tap_query(context, parameters)
    return Response(result.content, media_type=result.media_type)


@router.get("/availability")
def _get_availability() -> Response:
    return render_xml("availability.xml")


@router.get("/capabilities")
def _get_capabilities(request: Request) -> Response:
    return render_xml(
        "capabilities.xml",
        base_url=_get_base_url(request),
        media_types=MEDIA_TYPES,
        default_row_limit=DEFAULT_ROW_LIMIT,
        max_row_limit=MAX_ROWS,
        timeout_seconds=_get_job_manager(request).timeout_seconds,
        retention_seconds=int(RETENTION_PERIOD.total_seconds()),
    )


@router.get("/examples")
def _list_examples() -> Response:
    return render_xml("examples.xhtml", "application/xhtml+xml", examples=ADQL_EXAMPLES)


@router.get("/tables")
@router.get("/tables/{table_name}")
def _describe_tables(
    context: RequestContext, parameters: VoParameters, table_name: str | None = None
) -> Response:
    with context.open_read_transaction() as connection:
        metadata = TapSchema.from_database(connection).rows
    requested_table = next((table for table in metadata["tables"] if table["table_name"] == table_name), None)
    if table_name and not requested_table:
        raise NotFoundError(
            f"Unknown table {table_name[:MAX_QUOTED_LENGTH]!r}. /tap/tables lists the tables."
        )
    columns_by_table: dict[str, list[Row]] = {}
    if table_name or parameters.get("DETAIL") != "min":
        for column in metadata["columns"]:
            columns_by_table.setdefault(column["table_name"], []).append(column)
    return render_xml(
        "tables.xml",
        schemas=metadata["schemas"],
        tables=metadata["tables"],
        columns_by_table=columns_by_table,
        foreign_keys=metadata["keys"],
        requested_table=requested_table,
    )


@router.get("/async")
def _list_jobs() -> Response:
    return render_xml("jobs.xml")


@router.post("/async")
def _create_job(request: Request, parameters: VoParameters) -> Response:
    job_manager = _get_job_manager(request)
    job_parameters = {name: value for name, value in parameters.items() if name != "PHASE"}
    job = job_manager.create_job(job_parameters, is_owner=request.state.is_owner)
    if parameters.get("PHASE", "").upper() == "RUN":
        job_manager.start_job(job)
    return _redirect_to_job(request, job)


@router.get("/async/{job_id}")
async def _describe_job(request: Request, job: RequestedJob, parameters: VoParameters) -> Response:
    """Describe a job, after waiting up to WAIT seconds for it to leave PHASE (default: its current one)."""
    initial_phase = job.phase
    if parameters.get("PHASE", initial_phase) == initial_phase:
        deadline = time.monotonic() + _parse_wait_seconds(parameters)
        while job.phase == initial_phase and job.is_active and time.monotonic() < deadline:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
    return _render_job(request, job)


@router.api_route("/async/{job_id}", methods=["POST", "DELETE"])
def _update_or_delete_job(request: Request, job: RequestedJob, parameters: VoParameters) -> Response:
    if request.method == "DELETE" or parameters.get("ACTION", "").upper() == "DELETE":
        _get_job_manager(request).delete_job(job)
        return RedirectResponse(f"{_get_base_url(request)}/async", HTTPStatus.SEE_OTHER)
    return _update_job_resource(request, job, "phase" if "PHASE" in parameters else "parameters", parameters)


@router.get("/async/{job_id}/results/result")
def _get_job_result(job: RequestedJob) -> Response:
    if job.phase != Phase.COMPLETED or job.result is None:
        raise HTTPException(
            HTTPStatus.NOT_FOUND, job.error or f"The job has no result: its phase is {job.phase}."
        )
    return Response(job.result.content, media_type=job.result.media_type)


@router.get("/async/{job_id}/{resource}")
def _get_job_resource(request: Request, job: RequestedJob, resource: str) -> Response:
    if resource in ("parameters", "results"):
        return _render_job(request, job, resource)
    if resource == "error" and job.error:
        return create_error_votable(job.error, HTTPStatus.OK)
    text_resources = {
        "phase": str(job.phase),
        "executionduration": str(job.timeout_seconds),
        "destruction": job.expires_at.strftime(TIME_FORMAT),
        "quote": "",
        "owner": "",
        "error": "",
    }
    if resource not in text_resources:
        raise NotFoundError(
            f"Unknown job resource {resource[:MAX_QUOTED_LENGTH]!r}. "
            f"Choose from: parameters, results, {', '.join(text_resources)}."
        )
    return PlainTextResponse(text_resources[resource])


@router.post("/async/{job_id}/{resource}")
def _update_job_resource(
    request: Request, job: RequestedJob, resource: str, parameters: VoParameters
) -> Response:
    if resource == "phase":
        _change_job_phase(_get_job_manager(request), job, parameters.get("PHASE", "").upper())
    elif resource == "parameters":
        _update_job_parameters(job, parameters)
    elif resource not in ("executionduration", "destruction"):  # UWS lets a server ignore changes to these
        raise InvalidInputError(
            f"The job resource {resource[:MAX_QUOTED_LENGTH]!r} cannot be changed; phase and parameters can."
        )
    return _redirect_to_job(request, job)


def _change_job_phase(job_manager: JobManager, job: Job, action: str) -> None:
    if action == "RUN":
        job_manager.start_job(job)
    elif action == "ABORT":
        job.abort()
    else:
        raise InvalidInputError(f"PHASE must be RUN or ABORT, got {action[:MAX_QUOTED_LENGTH]!r}.")


def _update_job_parameters(job: Job, parameters: dict[str, str]) -> None:
    if job.phase != Phase.PENDING:
        raise InvalidInputError(
            f"Only a PENDING job's parameters can be changed, but this job is {job.phase}. Create a new job."
        )
    parameter_count = len(job.parameters | parameters)
    if parameter_count > MAX_JOB_PARAMETERS:
        raise InvalidInputError(
            f"A job can have at most {MAX_JOB_PARAMETERS} parameters, got {parameter_count}."
        )
    job.parameters |= parameters


def _parse_wait_seconds(parameters: dict[str, str]) -> int:
    """Return WAIT, capped at MAX_WAIT_SECONDS. Any other text, such as UWS's -1, gives the maximum."""
    text = parameters.get("WAIT", "0")[:MAX_WAIT_DIGITS]
    return min(int(text), MAX_WAIT_SECONDS) if text.isascii() and text.isdigit() else MAX_WAIT_SECONDS


def _get_base_url(request: Request) -> str:
    """Return the service's URL as the client sees it, including any token prefix."""
    scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.url.scheme
    return f"{str(request.base_url.replace(scheme=scheme)).rstrip('/')}/tap"


def _redirect_to_job(request: Request, job: Job) -> Response:
    return RedirectResponse(f"{_get_base_url(request)}/async/{job.id}", HTTPStatus.SEE_OTHER)


def _render_job(request: Request, job: Job, resource: str | None = None) -> Response:
    """Render a job's UWS document, or only its `resource`: parameters or results."""
    return render_xml(
        "job.xml", job=job, resource=resource, base_url=_get_base_url(request), time_format=TIME_FORMAT
    )
