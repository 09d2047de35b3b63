"""The scans of the served directory: adding, reading and correcting them."""

from functools import partial
from http import HTTPStatus
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response

from dentaljax.errors import UserError, require
from dentaljax.io.names import escape_control_characters
from dentaljax.segmentation.crown_selection import select_crown
from dentaljax.server.context import Context, RequestedScan
from dentaljax.server.payloads import encode_mesh, encode_state, load_thumbnail
from dentaljax.server.routes.responses import BINARY_REQUEST, describe_binary_response
from dentaljax.server.schemas import Acceptance, AcceptanceResult, Edit, FaceSelection, ScanState
from dentaljax.server.uploads import add_scan, create_upload_directory, parse_file_name, receive_file
from dentaljax.teeth import GINGIVA

router = APIRouter(prefix="/scans", tags=["scans"])


@router.post("", status_code=HTTPStatus.NO_CONTENT, openapi_extra=BINARY_REQUEST)
async def upload_scan(request: Request, context: Context, filename: str) -> None:
    """Store the scan in the body as `filename` in the served directory, and queue it for segmentation."""
    name, parent = parse_file_name(filename), context.directory.get_state_path("uploads")
    with context.jobs.reserve_slot(), create_upload_directory(parent) as upload_directory:
        await receive_file(request.stream(), upload_directory / name)
        await context.jobs.run_job(partial(add_scan, upload_directory, name, context.directory))
        await context.jobs.run_job(context.index.refresh)


@router.post("/resegment", status_code=HTTPStatus.NO_CONTENT)
def resegment_scans(context: Context) -> None:
    """Queue every scan that is neither accepted nor edited, to replace its prediction by the current model's."""
    for scan in context.index.scans.values():
        if scan.status != "accepted" and not scan.has_draft:
            context.index.update_scan(scan, needs_segmentation=True)


@router.get("/{scan_id}", response_model=ScanState, responses={204: {"description": "`known_version` is current"}})
def get_state(scan: RequestedScan, context: Context, known_version: str = "") -> ScanState | Response:
    """Return the scan's labels, with its draft applied."""
    document = context.documents.load_document(scan)
    return Response(status_code=HTTPStatus.NO_CONTENT) if document.version == known_version else encode_state(document)


@router.get("/{scan_id}/mesh", **describe_binary_response("application/octet-stream"))
def get_mesh(scan: RequestedScan, context: Context) -> Response:
    """Return the faces in the file's order, on merged vertices. The header `Scan-Hash` identifies the mesh.

    The body is little-endian: the vertex and face counts (uint32), then for each vertex three coordinates (float32),
    for each face three vertex indices (uint32), and for each face its three neighbours (uint32).
    """
    mesh = context.documents.load_mesh(scan)
    return Response(encode_mesh(mesh.surface), media_type="application/octet-stream", headers={"Scan-Hash": mesh.hash})


@router.get("/{scan_id}/thumbnail", **describe_binary_response("image/png"))
def get_thumbnail(scan: RequestedScan, context: Context) -> Response:
    return Response(load_thumbnail(scan, context.index, context.documents), media_type="image/png")


@router.get("/{scan_id}/crown")
def get_crown(scan: RequestedScan, context: Context, face: Annotated[int, Query(ge=0)]) -> FaceSelection:
    """Return the faces of the unnumbered crown that includes `face`. Nothing is changed."""
    document = context.documents.load_document(scan)
    labels = document.current.face_labels
    require(face < len(labels), f"face must be below {len(labels):,}, not {face:,}")
    mesh = document.mesh.surface.apply_transform(document.stored_result.pose.astype(np.float32))
    return FaceSelection(faces=select_crown(mesh, labels <= GINGIVA, face).tolist())


@router.patch("/{scan_id}/draft", status_code=HTTPStatus.NO_CONTENT)
def edit_draft(scan: RequestedScan, context: Context, edit: Edit) -> None:
    """Add an edit to the scan's draft, which is stored on disk. The label file is unchanged."""
    context.documents.apply_edit(scan, edit)


@router.delete("/{scan_id}/draft", status_code=HTTPStatus.NO_CONTENT)
def discard_draft(scan: RequestedScan, context: Context, version: str) -> None:
    """Delete the scan's draft. If `version` is out of date, the status is 409."""
    context.documents.discard_draft(scan, version)


@router.post("/{scan_id}/accept")
def accept_scan(scan: RequestedScan, context: Context, acceptance: Acceptance) -> AcceptanceResult:
    """Write the draft to the label file, mark it as accepted, and rebuild the files that derive from it."""
    saved = context.documents.accept_document(scan, acceptance.version)
    notes = [f"A file that was edited elsewhere is kept as {path.name}" for path in saved.backup_paths]
    try:
        error_message = context.analyser.rebuild_files(scan)
    except (UserError, OSError) as error:  # the labels are already saved
        error_message = context.directory.describe_error(error)
    if error_message:
        notes.append(f"The measurements were not rebuilt: {error_message}")
    return AcceptanceResult(notes=list(map(escape_control_characters, notes)))
