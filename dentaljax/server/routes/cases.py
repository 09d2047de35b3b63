"""The cases of the served directory: their list, measurements and exports."""

from functools import partial
from http import HTTPStatus
from typing import Literal

from fastapi import APIRouter, Response

from dentaljax.io.names import escape_control_characters
from dentaljax.server.context import Context, RequestedCase
from dentaljax.server.directory import make_identifier
from dentaljax.server.errors import RequestError
from dentaljax.server.routes.responses import describe_binary_response, make_download
from dentaljax.server.schemas import CaseList, CaseMeasurements, CaseSummary, TableProgress

ExportName = Literal["analysis.html", "analysis.json", "teeth.csv", "cases.csv", "solids.zip"]

router = APIRouter(tags=["cases"])


@router.get("/cases", response_model=CaseList, responses={204: {"description": "`known_version` is current"}})
def list_cases(context: Context, known_version: str = "") -> CaseList | Response:
    version = make_identifier(context.index.instance_id, context.index.revision)
    if version == known_version:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    cases = context.index.summarise_cases()
    accepted_count = sum(scan.status == "accepted" for case in cases for scan in case.scans)
    train_command, serve_command = map(escape_control_characters, context.format_commands(accepted_count))
    return CaseList(
        version=version,
        directory=escape_control_characters(str(context.directory.root)),
        cases=cases,
        accepted_count=accepted_count,
        train_command=train_command,
        serve_command=serve_command,
    )


@router.get("/cases/{case_id}")
def get_case(case: RequestedCase, context: Context) -> CaseSummary:
    """Return the case's scans. Those that are queued move to the front of the queue."""
    context.background.preferred_scans = case.scans
    return case.summarise()


@router.get("/cases/{case_id}/measurements")
async def get_measurements(case: RequestedCase, context: Context) -> CaseMeasurements:
    """Return the landmarks, measurements and contact map of the case, with its drafts applied."""
    with context.jobs.reserve_slot():
        return await context.jobs.run_job(partial(context.analyser.encode_measurements, case))


@router.get("/cases/{case_id}/exports/{name}", **describe_binary_response("application/octet-stream"))
async def export_case(case: RequestedCase, context: Context, name: ExportName) -> Response:
    """Return one file for the case, with its drafts applied. Nothing is stored."""
    analyser = context.analyser
    export = analyser.export_solids if name == "solids.zip" else partial(analyser.export_file, pattern=f"*{name}")
    with context.jobs.reserve_slot():
        return make_download(await context.jobs.run_job(partial(export, case)), f"{case.name.name}.{name}")


@router.post("/tables", status_code=HTTPStatus.ACCEPTED)
def start_tables(context: Context) -> TableProgress:
    """Start writing every case's analysis files, `teeth.csv` and `cases.csv` into the served directory."""
    context.analyser.start_tables()
    return context.analyser.table_progress


@router.get("/tables")
def get_table_progress(context: Context) -> TableProgress:
    return context.analyser.table_progress


@router.get("/tables/{name}", **describe_binary_response("application/octet-stream"))
def get_table(context: Context, name: Literal["teeth.csv", "cases.csv"]) -> Response:
    if not (path := context.directory.check_inside(context.directory.root / name)).is_file():
        raise RequestError(HTTPStatus.NOT_FOUND, f"{name} has not been written: send POST /api/v1/tables first")
    return make_download(path.read_bytes(), name)
