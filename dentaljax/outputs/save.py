"""Saves a `Segmentation`: its label file and, optionally, meshes, an image and a 3D page."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.names import UNNAMED_PATIENT, escape_control_characters, parse_patient_label
from dentaljax.io.output_files import (
    CHECKSUM_PLACEHOLDER,
    CUSTOM_CLASS_OUTPUT_FORMATS,
    OUTPUT_FORMATS,
    PREDICTION_ARRAY,
    VERIFIED_TAG,
    get_output_path,
    has_valid_checksum,
    insert_checksum,
)
from dentaljax.io.patients import infer_patient
from dentaljax.io.scan import Scan
from dentaljax.io.write import encode_ply, encode_stl, encode_vtp
from dentaljax.labels.conversion import convert_face_to_vertex_labels
from dentaljax.labels.label_file import encode_label_file
from dentaljax.labels.schema import CUSTOM_NUMBERING
from dentaljax.outputs.result_fields import build_result_fields, format_patient_id
from dentaljax.rendering.colours import build_palette
from dentaljax.segmentation.result import Segmentation
from dentaljax.system.files import write_files_atomically
from dentaljax.system.locks import lock_output_directory
from dentaljax.teeth import GINGIVA


class OutputConflictError(UserError):
    """An output path holds a file that was edited or not written by dentaljax."""


@dataclass
class OutputPlan:
    """The changes that saving one result makes to its directory."""

    contents: dict[Path, bytes] = field(default_factory=dict)
    stale_paths: list[Path] = field(default_factory=list)  # meshes of teeth that the labels no longer hold
    conflicts: list[Path] = field(default_factory=list)  # user-modified files that would be replaced or removed

    def apply(self, backed_up_paths: Collection[Path] = ()) -> list[Path]:
        """Write the files, and return the backups that were made of `backed_up_paths`."""
        backups = {get_backup_path(path): path.read_bytes() for path in backed_up_paths}
        write_files_atomically(backups | self.contents)
        for path in self.stale_paths:
            path.unlink()
        return list(backups)


def get_backup_path(path: Path) -> Path:
    """Return a path that includes the content hash of `path`, so that backups with different content never collide."""
    return path.with_name(f"{path.name}.{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.bak")


def check_output_kinds(formats: Collection[str], has_tooth_classes: bool = True) -> tuple[str, ...]:
    """Return the supported output formats, after checking that they include `formats`."""
    supported_formats = OUTPUT_FORMATS if has_tooth_classes else CUSTOM_CLASS_OUTPUT_FORMATS
    for output_format in formats:
        require(
            output_format in ("json", *supported_formats),
            f"cannot write {output_format!r}: choose from {', '.join(supported_formats)}",
        )
    return ("json", *supported_formats)


def save(result: Segmentation, path: str | Path, write: Collection[str] = (), overwrite: bool = False) -> list[Path]:
    """Write the label file at `path` and the formats in `write` (see `OUTPUT_FORMATS`). Return the written paths.

    Unmodified earlier outputs of that name are updated. Any other existing output file, and a label file with corrected
    or accepted labels, raises `OutputConflictError` unless `overwrite` is true.
    """
    path = Path(path).expanduser()
    require(path.suffix == ".json", f"path must end in .json, not {path}")
    metadata = {"id_patient": format_patient_id(infer_patient(path.absolute()), path.absolute())}
    with lock_output_directory(path.parent):
        plan = plan_outputs(result, path, [write] if isinstance(write, str) else write, metadata)
        if plan.conflicts and not overwrite:
            raise OutputConflictError(
                f"{plan.conflicts[0]} is not an unmodified prediction: overwrite=True replaces it"
            )
        plan.apply()
    return list(plan.contents)


def plan_outputs(
    result: Segmentation,
    path: Path,
    formats: Collection[str],
    metadata: Mapping[str, Any],
    vertex_labels: Int[np.ndarray, " vertices"] | None = None,
) -> OutputPlan:
    """Encode the JSON at `path`, the requested `formats`, and every other format that exists unmodified."""
    _, *optional_formats = check_output_kinds(formats, has_tooth_classes=not result.classes)
    result.check_labels()
    if result.is_verified:
        result = replace(result, review=())  # the reasons are about the prediction
    content = insert_checksum(encode_label_file(build_result_fields(result, metadata, vertex_labels)))
    plan = OutputPlan({path: content})
    if path.exists() and not is_replaceable_label_file(path, result.is_verified) and path.read_bytes() != content:
        plan.conflicts.append(path)
    for output_format in optional_formats:
        output_path = get_output_path(
            path.with_suffix(""), output_format, CUSTOM_NUMBERING if result.classes else "fdi"
        )
        existing_paths = [output_path] if output_path.exists() else []
        if output_format in ("stl", "solids"):
            existing_paths = sorted(output_path.glob("[1-8][1-8].stl"))
        if output_format == "solids":
            existing_paths += output_path.glob("gingiva.stl")
        modified_paths = [file for file in existing_paths if not has_valid_checksum(file)]
        if output_format in formats:
            plan.conflicts += modified_paths
        elif not output_path.exists() or (modified_paths and modified_paths == existing_paths):
            continue
        skipped_paths = [] if output_format in formats else modified_paths
        contents = _encode_output(result, output_format, output_path, _format_title(path, metadata))
        plan.contents |= {
            file: insert_checksum(content) for file, content in contents.items() if file not in skipped_paths
        }
        plan.stale_paths += [file for file in existing_paths if file not in contents and file not in skipped_paths]
    return plan


def is_replaceable_label_file(path: Path, has_verified_replacement: bool) -> bool:
    """Return whether `path` is an unmodified prediction, or a correction from `save` that verified labels replace."""
    content = path.read_bytes()
    if not has_valid_checksum(path) or b'\n"accepted": true' in content:
        return False
    return has_verified_replacement or b'\n"corrected": ' not in content


def _format_title(path: Path, metadata: Mapping[str, Any]) -> str:
    """Return the stem of `path`, after the patient if the stem does not name one, as `upper` does not."""
    patient = str(metadata.get("id_patient", UNNAMED_PATIENT))
    is_redundant = patient == UNNAMED_PATIENT or parse_patient_label(patient) in parse_patient_label(path.stem)
    return escape_control_characters(path.stem if is_redundant else f"{patient}: {path.stem}")


def _encode_output(result: Segmentation, output_format: str, path: Path, title: str) -> dict[Path, bytes]:
    scan, labels = result.scan, result.face_labels
    comment = f"{CHECKSUM_PLACEHOLDER} {VERIFIED_TAG}" if result.is_verified else CHECKSUM_PLACEHOLDER
    coordinate_system = scan.coordinate_system if isinstance(scan, Scan) else ""
    match output_format:
        case "ply":
            palette, vertex_labels = build_palette(result.classes), convert_face_to_vertex_labels(scan, labels)
            return {path: encode_ply(scan, labels, palette[labels], palette[vertex_labels], comment, coordinate_system)}
        case "vtp":
            cell_arrays = {} if result.is_verified else {PREDICTION_ARRAY: labels}
            return {path: encode_vtp(scan, labels, comment, coordinate_system, cell_arrays)}
        case "stl":
            crowns = {tooth.fdi: Mesh(scan.vertices, scan.faces[labels == tooth.fdi]) for tooth in result.teeth}
            return {path / f"{fdi}.stl": encode_stl(crown, comment, coordinate_system) for fdi, crown in crowns.items()}
        case "solids":
            from dentaljax.analysis.solids import build_solids

            solids = build_solids(result).items()
            return {path / f"{name}.stl": encode_stl(solid, comment, coordinate_system) for name, solid in solids}
        case "gingiva":
            gingiva = Mesh(scan.vertices, scan.faces[labels == GINGIVA])
            return {path: encode_stl(gingiva, comment, coordinate_system)} if len(gingiva.faces) else {}
        case "oriented":
            return {path: encode_stl(scan.apply_transform(result.pose), comment)}
        case "png":
            from dentaljax.rendering.png import render_png

            return {
                path: render_png(result) + CHECKSUM_PLACEHOLDER.encode()
            }  # after the last chunk, as chunks have checksums
        case _:
            from dentaljax.rendering.viewer import render_viewer_page

            return {path: render_viewer_page(result, title).encode()}
