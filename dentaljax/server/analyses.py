"""The measurements of the directory's cases, and the files that are exported from them."""

import io
import threading
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dentaljax.analysis.case import CaseAnalysis, analyse_segmentations, assign_jaws
from dentaljax.analysis.encoding import encode_case
from dentaljax.analysis.measurements import DEFINITIONS
from dentaljax.analysis.overrides import parse_landmark_overrides
from dentaljax.errors import UserError, require
from dentaljax.io.output_files import ANALYSIS_SUFFIX
from dentaljax.outputs.analysis_files import CASES_FILE_NAME, TEETH_FILE_NAME, remove_case, save_case, update_tables
from dentaljax.outputs.save import plan_outputs
from dentaljax.rendering.viewer import encode_array
from dentaljax.reports.case_views import CONTACT_STOPS, get_contact_colours
from dentaljax.server.directory import read_signature
from dentaljax.server.documents import Document, DocumentStore
from dentaljax.server.index import IndexedCase, IndexedScan, ScanIndex
from dentaljax.server.schemas import CaseMeasurements, MeasurementDefinition, TableProgress
from dentaljax.server.uploads import create_upload_directory
from dentaljax.teeth import Jaw

TABLE_NAMES = (TEETH_FILE_NAME, CASES_FILE_NAME)


class AnalysedCase(NamedTuple):
    analysis: CaseAnalysis
    scans: dict[Jaw, IndexedScan]


class CaseAnalyser:
    def __init__(self, index: ScanIndex, documents: DocumentStore) -> None:
        self._index, self._directory, self._documents = index, index.directory, documents
        self._analyse_versions = lru_cache(1)(self._analyse_case)
        self._table_lock = threading.Lock()
        self._failures: dict[IndexedCase, str] = {}  # these cases have a row in cases.csv, but no files
        self.table_progress = TableProgress()

    def analyse_current(self, case: IndexedCase) -> AnalysedCase:
        """Return the analysis of `case` as the editor shows it, with its drafts applied."""
        versions = tuple(document.version for document in self._load_current_documents(case).values())
        return self._analyse_versions(case, versions)

    def encode_measurements(self, case: IndexedCase) -> CaseMeasurements:
        analysis, scans = self.analyse_current(case)
        contact_colours = {}
        for jaw, scan in scans.items():
            if (distances := analysis.compute_contact_map(jaw)) is not None:
                colours = np.column_stack([get_contact_colours(distances), np.isfinite(distances)])
                contact_colours[scan.id] = encode_array(np.rint(255 * colours).astype(np.uint8))
        return CaseMeasurements(
            analysis=encode_case(analysis),
            definitions={
                key: MeasurementDefinition(
                    title=item.title,
                    unit=item.unit,
                    usual_range=item.usual_range,
                    group=item.group,
                    is_unusual=(value := analysis.measurements[key]) is not None and not item.is_usual(value),
                )
                for key, item in DEFINITIONS.items()
            },
            contact_colours=contact_colours,
            contact_legend=list(CONTACT_STOPS),
        )

    def export_file(self, case: IndexedCase, pattern: str) -> bytes:
        """Return the file matching `pattern` among those that `analyse` writes for `case` alone."""
        with create_upload_directory() as directory:
            _save_analysis(self.analyse_current(case), directory, case.name)
            update_tables(directory)
            return next(directory.rglob(pattern)).read_bytes()

    def export_solids(self, case: IndexedCase) -> bytes:
        """Return a zip archive of what `segment --write solids` writes for the scans of `case`."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for document in self._load_current_documents(case).values():
                with create_upload_directory() as directory:
                    plan = plan_outputs(document.result, directory / document.label_path.name, ["solids"], {})
                for path, content in plan.contents.items():
                    if path.suffix == ".stl":
                        archive.writestr(path.relative_to(directory).as_posix(), content)
        return buffer.getvalue()

    def rebuild_files(self, scan: IndexedScan) -> str:
        """Update the analysis files of the case of `scan` and the tables, where they exist. Return any error."""
        for case in self._index.list_cases():
            if scan in case.scans and (case in self._failures or self._get_analysis_path(case).exists()):
                self._save_stored_case(case)
                if any((self._directory.root / name).exists() for name in TABLE_NAMES):
                    self._update_tables()
                return self._failures.get(case, "")
        return ""

    def start_tables(self) -> None:
        """Analyse each case whose files are missing or out of date, and write the tables, in a background thread."""
        if self._table_lock.acquire(blocking=False):
            cases = self._index.list_cases()
            self.table_progress = TableProgress(is_running=True, case_count=len(cases))
            threading.Thread(target=self._write_tables, args=[cases], daemon=True).start()

    def _write_tables(self, cases: Sequence[IndexedCase]) -> None:
        progress, self._failures = self.table_progress, {}
        try:
            for case in cases:
                if self._is_out_of_date(case):
                    self._save_stored_case(case)
                progress.finished_count += 1
            self._update_tables()
        except (UserError, OSError) as error:
            progress.error = self._directory.describe_error(error)
        finally:
            self._table_lock.release()
            progress.is_running = False

    def _update_tables(self) -> None:
        root = self._directory.root
        for path in (*root.rglob(f"*{ANALYSIS_SUFFIX}"), *(root / name for name in TABLE_NAMES)):
            self._directory.check_inside(path)
        update_tables(root, {case.name.as_posix(): message for case, message in self._failures.copy().items()})

    def _get_analysis_path(self, case: IndexedCase) -> Path:
        return self._directory.check_inside(self._directory.root / f"{case.name}{ANALYSIS_SUFFIX}")

    def _is_out_of_date(self, case: IndexedCase) -> bool:
        signature = read_signature(self._get_analysis_path(case))
        inputs = [input_signature for scan in case.scans for input_signature in scan.signatures]
        return not signature or any(not other or other[0] >= signature[0] for other in inputs)

    def _save_stored_case(self, case: IndexedCase) -> None:
        """Write the analysis of the label files, without drafts, as `dentaljax analyse` would."""
        self._failures.pop(case, None)
        try:
            _save_analysis(self._analyse_case(case, None), self._directory.root, case.name)
        except Exception as error:  # an error in one case must not stop the rest
            self._failures[case] = self._directory.describe_error(error)
            remove_case(self._directory.root, case.name)  # its files would describe earlier labels

    def _load_current_documents(self, case: IndexedCase) -> dict[IndexedScan, Document]:
        """Skip a scan that has no teeth or cannot be opened, if the case has another."""
        scans = [scan for scan in case.scans if scan.status not in ("failed", "no teeth found") or scan.has_draft]
        return {scan: self._documents.load_document(scan) for scan in scans or case.scans}

    def _analyse_case(self, case: IndexedCase, versions: tuple[str, ...] | None) -> AnalysedCase:
        """`versions` is the cache key of the current state. None selects the stored state."""
        results, overrides = {}, dict[int, dict[str, np.ndarray]]()
        if versions is None:
            documents = {scan: self._documents.load_document(scan, use_cache=False) for scan in case.scans}
        else:
            documents = self._load_current_documents(case)
        for scan, document in documents.items():
            result, annotations = (
                (document.stored_result, document.stored) if versions is None else (document.result, document.current)
            )
            require(not result.classes, f"{scan.input.name} has custom classes; measurements need numbered teeth")
            results[result] = scan
            overrides |= parse_landmark_overrides({"landmarks": annotations.landmarks})
        analysis = analyse_segmentations(*assign_jaws(results), overrides)
        return AnalysedCase(analysis, {name: results[jaw.segmentation] for name, jaw in analysis.jaws.items()})


def _save_analysis(case: AnalysedCase, directory: Path, name: Path) -> None:
    save_case(case.analysis, directory, name, {jaw: scan.input.name.as_posix() for jaw, scan in case.scans.items()})
