"""`dentaljax.analyse`, and the analysis of a directory of cases. The network runs only for a scan without labels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dentaljax.analysis.case import CaseAnalysis, analyse_segmentations, assign_jaws
from dentaljax.analysis.overrides import LandmarkOverrides, parse_landmark_overrides
from dentaljax.analysis.surface import list_jaws
from dentaljax.errors import UserError, format_error, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.inference.segment import segment
from dentaljax.io.cases import CaseInput, group_cases
from dentaljax.io.input_paths import ScanInput
from dentaljax.io.names import infer_jaw_from_path
from dentaljax.io.read import read_scan
from dentaljax.io.scan_arguments import ScanSource, prefix_errors_with_path
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.label_file import ARRAY_KEYS, ScanMismatchError, is_prediction_file
from dentaljax.labels.schema import read_json_object
from dentaljax.outputs.corrections import read_result, update_outputs
from dentaljax.outputs.paths import OutputPathAllocator
from dentaljax.segmentation.result import Segmentation
from dentaljax.system.locks import lock_output_directory
from dentaljax.teeth import Jaw

if TYPE_CHECKING:
    from dentaljax.inference.jax_predictor import JaxPredictor

type Model = JaxPredictor | str | Path | None


@dataclass(frozen=True)
class _LabelledScan:
    result: Segmentation
    overrides: LandmarkOverrides = field(default_factory=dict)
    is_stored: bool = False


@dataclass(frozen=True)
class CaseResult:
    name: Path
    analysis: CaseAnalysis | None
    error_message: str = ""


def analyse(
    upper: "ScanSource | Segmentation | None" = None,
    lower: "ScanSource | Segmentation | None" = None,
    model: Model = None,
) -> CaseAnalysis:
    """Return the landmarks and measurements of a case. Each jaw is a path, a mesh, a segmentation or None.

    A path's label file is used if it lies beside the scan. `model` is as for `segment`.
    """

    def load_jaw(source: "ScanSource | Segmentation | None", jaw: Jaw) -> _LabelledScan | None:
        if source is None or isinstance(source, Segmentation):
            return _LabelledScan(source) if source else None
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            return _load_labelled_scan(path, read_scan(path), [], model, jaw)
        return _LabelledScan(_segment_jaw(source, model, jaw))

    with ThreadPoolExecutor(2) as executor:  # overlaps one jaw's NumPy work with the other's network inference
        first, second = executor.map(load_jaw, (upper, lower), ("upper", "lower"))
    overrides = _merge_overrides(filter(None, (first, second)))
    return analyse_segmentations(first.result if first else None, second.result if second else None, overrides)


def analyse_files(
    inputs: Sequence[ScanInput], output_directory: Path, label_directory: Path | None = None, model: Model = None
) -> Iterator[CaseResult]:
    """Analyse and save each case of `inputs`. A scan that had no labels also gets a label file."""
    from dentaljax.inference.batch import infer_patient_ids
    from dentaljax.outputs.analysis_files import remove_case, save_case

    patient_ids = infer_patient_ids(inputs)
    allocators = [
        OutputPathAllocator(directory, inputs) for directory in (output_directory, label_directory) if directory
    ]

    def load_input(scan: ScanInput) -> _LabelledScan:
        require(not scan.error_message, f"{scan.path}: {scan.error_message}")
        mesh, named_jaw = read_scan(scan.path), infer_jaw_from_path(scan.path.absolute())
        label_paths = [allocator.choose_path(scan, mesh) for allocator in allocators]
        loaded = _load_labelled_scan(scan.path, mesh, label_paths, model, _parse_jaw(named_jaw))
        if not loaded.is_stored:
            with lock_output_directory(output_directory / scan.name.parent):
                path = allocators[0].choose_path(scan, mesh)
                update_outputs(loaded.result, path, (), False, patient_ids[scan])
            allocators[0].reserve_path(path)
        require(loaded.result.teeth, f"{scan.path}: no teeth found")
        return loaded

    def process_case(case: CaseInput, loaded: dict[ScanInput, _LabelledScan]) -> Iterator[CaseResult]:
        analysis, error_message = None, ""
        try:
            loaded |= {scan: loaded.get(scan) or load_input(scan) for scan in case.scans}
            results = {scan: loaded[scan].result for scan in case.scans}
            overrides = _merge_overrides(loaded[scan] for scan in case.scans)
            analysis = analyse_segmentations(*assign_jaws(results.values()), overrides)
            if case.is_certain or analysis.is_in_occlusion:
                names = {id(result): scan.name.as_posix() for scan, result in results.items()}
                scan_names = {name: names[id(jaw.segmentation)] for name, jaw in analysis.jaws.items()}
                save_case(analysis, output_directory, case.name, scan_names)
        except Exception as error:  # an error in one case must not stop the batch
            analysis, error_message = None, format_error(error)
            for scan in case.scans:  # the tables must not hold absolute paths
                error_message = error_message.replace(str(scan.path), scan.name.as_posix())
        if not case.is_certain and not (analysis and analysis.is_in_occlusion):
            for single_case in case.split():
                yield from process_case(single_case, loaded)
            return
        if error_message:
            remove_case(output_directory, case.name)
        yield CaseResult(case.name, analysis, error_message)

    for case in group_cases(inputs):
        yield from process_case(case, {})


def _load_labelled_scan(
    path: Path, mesh: Mesh, other_label_paths: list[Path], model: Model, jaw: Jaw | None
) -> _LabelledScan:
    """Return verified labels if there are any, or else a stored prediction, unless `model` asks for a new one."""
    adjacent_paths = [Path(f"{base}.json") for base in (path, remove_scan_suffix(path))]
    stored = []
    for label_path in dict.fromkeys([*other_label_paths, *adjacent_paths]):
        if not label_path.is_file() or not any(map(read_json_object(label_path).get, ARRAY_KEYS)):
            continue
        try:
            result, label_file = read_result(label_path, mesh)
        except ScanMismatchError:
            if is_prediction_file(label_path):  # of an earlier scan with this name
                continue
            raise
        with prefix_errors_with_path(label_path):
            overrides = parse_landmark_overrides(label_file.fields)
        if not result.classes and (result.is_verified or overrides or model is None):
            stored.append(_LabelledScan(result, overrides, is_stored=True))
    if stored:
        return max(stored, key=lambda scan: (scan.result.is_verified, scan.result.is_corrected, bool(scan.overrides)))
    with prefix_errors_with_path(path):
        return _LabelledScan(_segment_jaw(mesh, model, jaw))


def _segment_jaw(scan: ScanSource, model: Model, jaw: Jaw | None) -> Segmentation:
    """Segment `scan`. If its shape suggests the other jaw than `jaw`, number it as `jaw` and mark it for review."""
    result = segment(scan, model)
    if result.classes:
        raise UserError("the model predicts custom classes, and the analysis needs teeth")
    if jaw is None or not result.teeth or jaw in list_jaws(result):
        return result
    result = segment(scan, model, jaw)
    return replace(result, review=result.review or (f"it is numbered as {jaw}, but may not be",))


def _parse_jaw(name: str) -> Jaw | None:
    return "upper" if name == "upper" else "lower" if name else None


def _merge_overrides(scans: Iterable[_LabelledScan]) -> LandmarkOverrides:
    return {fdi: points for scan in scans for fdi, points in scan.overrides.items()}
