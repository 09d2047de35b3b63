"""Segments a sequence of scan files and saves the results."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from dentaljax.errors import format_error, require
from dentaljax.io.input_paths import ScanInput
from dentaljax.io.patients import infer_patients
from dentaljax.outputs.corrections import SavedResult, update_outputs
from dentaljax.outputs.paths import OutputPathAllocator
from dentaljax.outputs.result_fields import format_patient_id
from dentaljax.outputs.save import OutputConflictError
from dentaljax.outputs.summary import NOTE_SEPARATOR, SummaryRow
from dentaljax.segmentation.result import Segmentation
from dentaljax.system.locks import lock_output_directory

THREAD_COUNT = 2  # overlaps NumPy work with network inference; each additional thread holds another scan in memory

SegmentFunction = Callable[[Path], Segmentation]


def segment_files(
    inputs: Sequence[ScanInput],
    segment: SegmentFunction,
    output_directory: Path,
    write: Collection[str] = (),
    overwrite: bool = False,
    patient_ids: Mapping[ScanInput, str] | None = None,
) -> Iterator[SummaryRow]:
    """Yield one row per scan. Results are named and saved in the order of `inputs`, not in order of completion."""
    allocator = OutputPathAllocator(output_directory, inputs)
    patient_ids = patient_ids or infer_patient_ids(inputs)
    for scan, future in _prefetch_segmentations(inputs, segment):
        try:
            prediction = future.result()
            # The lock covers the choice of the path, which a concurrent command could also choose.
            with lock_output_directory(output_directory / scan.name.parent):
                path = allocator.choose_path(scan, prediction.scan)
                saved = update_outputs(prediction, path, write, overwrite, patient_ids[scan])
            allocator.reserve_path(path)
        except Exception as error:  # an error in one file must not stop the batch
            status = "kept" if isinstance(error, OutputConflictError) else "failed"
            notes = format_error(error).removeprefix(f"{scan.path}: ").removeprefix(f"{output_directory}{os.sep}")
            yield SummaryRow(scan.name.as_posix(), status, notes=notes, source_hash=_hash_source(scan))
            continue
        yield summarise_result(scan, saved, path.relative_to(output_directory))


def infer_patient_ids(inputs: Sequence[ScanInput]) -> dict[ScanInput, str]:
    """Return the `id_patient` of each scan, which depends on the paths of the others."""
    paths = {scan: _get_absolute_path(scan) for scan in inputs}
    patient_ids = infer_patients(paths.values()).ids
    return {scan: format_patient_id(patient_ids[path], path) for scan, path in paths.items()}


def summarise_result(scan: ScanInput, saved: SavedResult, label_name: Path) -> SummaryRow:
    result = saved.result
    return SummaryRow(
        scan=scan.name.as_posix(),
        status=result.status,
        jaw=result.jaw,
        tooth_count=None if result.classes else len(result.teeth),
        lowest_confidence=min((round(tooth.confidence, 3) for tooth in result.teeth), default=None),
        labels=label_name.as_posix(),
        notes=NOTE_SEPARATOR.join(_collect_notes(saved)),
        source_hash=_hash_source(scan),
    )


def _get_absolute_path(scan: ScanInput) -> Path:
    return Path(os.path.abspath(scan.path))  # noqa: PTH100 (keeps symlink names)


def _hash_source(scan: ScanInput) -> str:
    return hashlib.sha256(os.fsencode(_get_absolute_path(scan))).hexdigest()[:16]


def _collect_notes(saved: SavedResult) -> Iterator[str]:
    result = saved.result
    if result.classes:
        yield result.class_area_summary
    if result.is_verified:
        yield f"{'corrected' if result.is_corrected else 'accepted'} labels retained"
    else:
        yield from result.review
    yield from (f"backup in {path.name}" for path in saved.backup_paths)


def _prefetch_segmentations(
    inputs: Sequence[ScanInput], segment: SegmentFunction
) -> Iterator[tuple[ScanInput, Future[Segmentation]]]:
    """Yield each input with its future, while up to `THREAD_COUNT` later inputs are being segmented."""

    def segment_input(scan: ScanInput) -> Segmentation:
        require(not scan.error_message, scan.error_message)
        return segment(scan.path)

    executor, pending = ThreadPoolExecutor(THREAD_COUNT), deque[tuple[ScanInput, Future[Segmentation]]]()
    try:
        for scan in inputs:
            pending.append((scan, executor.submit(segment_input, scan)))
            if len(pending) > THREAD_COUNT:
                yield pending.popleft()
        yield from pending
    finally:
        executor.shutdown(cancel_futures=True)
