"""`segment` and `analyse` for other programs. Nothing is stored."""

from collections.abc import AsyncIterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import UploadFile

from dentaljax.analysis.encoding import encode_case
from dentaljax.errors import UserError, require
from dentaljax.inference.batch import infer_patient_ids
from dentaljax.io.input_paths import ScanInput
from dentaljax.outputs.save import plan_outputs
from dentaljax.server.context import Context, Model
from dentaljax.server.routes.responses import BINARY_REQUEST, BINARY_SCHEMA
from dentaljax.server.uploads import create_upload_directory, parse_file_name, receive_file
from dentaljax.teeth import FDI_BY_CLASS, Jaw

LABEL_FILE_SCHEMA = orjson.loads(files("dentaljax.labels").joinpath("label_file.schema.json").read_bytes())
CHUNK_BYTES = 2**20
FORM_SCHEMA = {"type": "object", "properties": dict.fromkeys(FDI_BY_CLASS, BINARY_SCHEMA), "minProperties": 1}

router = APIRouter(tags=["inference"])


@router.post(
    "/segment",
    openapi_extra=BINARY_REQUEST,
    response_class=Response,
    responses={200: {"content": {"application/json": {"schema": LABEL_FILE_SCHEMA}}}},
)
async def segment_scan(
    request: Request,
    context: Context,
    filename: Annotated[str, Query(description="Its suffix gives the format; the rest, `id_patient`")],
    jaw: Annotated[Jaw | None, Query(description="Overrides the predicted jaw")] = None,
) -> Response:
    """Return the label file that `dentaljax segment` writes for the scan in the body."""
    name = parse_file_name(filename)
    with context.jobs.reserve_slot(), create_upload_directory() as directory:
        path = await receive_file(request.stream(), directory / name)
        content = await context.jobs.run_job(partial(_encode_prediction, context.model, path, name, jaw))
    return Response(content, media_type="application/json")


@router.post(
    "/analyse",
    openapi_extra={"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": FORM_SCHEMA}}}},
    response_model=dict[str, Any],
)
async def analyse_scans(request: Request, context: Context) -> Response:
    """Return the teeth and measurements of `<case>.analysis.json` for the files `upper` and `lower`."""
    with context.jobs.reserve_slot(), create_upload_directory() as directory:
        paths: dict[str, Path] = {}
        async with request.form(max_files=len(FDI_BY_CLASS)) as form:
            require(form, "expected a multipart form with the files `upper`, `lower` or both")
            for key, file in form.multi_items():
                if key not in FDI_BY_CLASS or key in paths or not isinstance(file, UploadFile):
                    raise UserError(f"expected one file in each of the fields `upper` and `lower`, not {key!r:.40}")
                paths[key] = await receive_file(
                    _read_chunks(file), directory / key / parse_file_name(file.filename or "")
                )
        content = await context.jobs.run_job(partial(_encode_analysis, context.model, paths))
    return Response(content, media_type="application/json")


@router.get("/label-file.schema.json")
async def get_label_file_schema() -> dict[str, Any]:
    """Return the JSON Schema of the label file."""
    return LABEL_FILE_SCHEMA


async def _read_chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(CHUNK_BYTES):
        yield chunk


def _encode_prediction(model: Model, path: Path, name: Path, jaw: Jaw | None) -> bytes:
    (patient_id,) = infer_patient_ids([ScanInput(Path(path.anchor, name), name)]).values()
    label_path = path.with_name(f"{path.name}.json")
    return plan_outputs(model.segment(path, jaw=jaw), label_path, (), {"id_patient": patient_id}).contents[label_path]


def _encode_analysis(model: Model, paths: dict[str, Path]) -> bytes:
    fields = encode_case(model.analyse(paths.get("upper"), paths.get("lower")))
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
