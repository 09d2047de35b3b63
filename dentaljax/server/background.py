"""The threads that watch the directory and segment its new scans."""

import logging
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np

from dentaljax.inference.batch import segment_files
from dentaljax.outputs import summary_file
from dentaljax.outputs.summary import SummaryRow
from dentaljax.segmentation.result import Segmentation
from dentaljax.server.directory import ServedDirectory, read_signature
from dentaljax.server.index import IndexedScan, ScanIndex
from dentaljax.teeth import Jaw

logger = logging.getLogger(__name__)

MIN_REFRESH_INTERVAL_SECONDS = 2.0
MAX_REFRESH_CPU_FRACTION = 0.03
UNLABELLED_REASON = "the model does not predict the classes in labelling.json: paint them"


class Segmenter(Protocol):
    def __call__(self, path: Path, /, *, jaw: Jaw | None = None) -> Segmentation: ...


class BackgroundTasks:
    def __init__(self, index: ScanIndex, segment: Segmenter, write: Collection[str]) -> None:
        self._index, self._segment, self._write = index, segment, write
        self._is_stopping = threading.Event()
        self.preferred_scans: tuple[IndexedScan, ...] = ()  # of the case that the user is waiting for

    @contextmanager
    def run_threads(self) -> Iterator[None]:
        """Run until the block exits, and then finish the scan in progress."""
        threads = [threading.Thread(target=task, daemon=True) for task in (self._watch_directory, self._segment_queue)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._is_stopping.set()
            self._index.work_available.set()
            for thread in threads:
                thread.join()

    def _watch_directory(self) -> None:
        cpu_seconds = 0.0
        while not self._is_stopping.wait(max(MIN_REFRESH_INTERVAL_SECONDS, cpu_seconds / MAX_REFRESH_CPU_FRACTION)):
            start = time.thread_time()
            try:
                self._index.refresh()
            except Exception as error:  # the directory may be on a share that comes back
                logger.warning("cannot list the directory: %s", self._index.directory.describe_error(error))
            cpu_seconds = time.thread_time() - start

    def _segment_queue(self) -> None:
        index = self._index
        while not self._is_stopping.is_set():
            scans = (*self.preferred_scans, *index.scans.values())
            if scan := next((scan for scan in scans if scan.needs_segmentation), None):
                self._segment_scan(scan)
            else:
                index.work_available.wait()
                index.work_available.clear()

    def _segment_scan(self, scan: IndexedScan) -> None:
        index, directory = self._index, self._index.directory
        index.update_scan(scan, is_segmenting=True)
        signature, error_message = read_signature(scan.input.path), ""
        try:
            for path in (scan.input.path, directory.root / scan.input.name):
                directory.check_inside(path)
            for path in scan.label_candidates:
                directory.check_outputs_inside(path)
            (row,) = segment_files(
                [scan.input], self._predict_labels, directory.root, self._write, patient_ids=index.patient_ids
            )
            logger.debug("%s", row)
            if not row.has_label_file:
                error_message = row.notes
            elif (label_path := directory.root / row.labels) not in scan.label_candidates:
                scan.label_candidates.insert(0, label_path)
            record_summary_row(directory, row)
        except Exception as error:  # an error in one scan must not stop the thread
            error_message = directory.describe_error(error)
        index.refresh_scan(scan)
        if error_message:
            index.update_scan(scan, stored_fields={"status": "failed", "reasons": [error_message]})
        # A file that was still being copied has changed since it was read.
        index.update_scan(scan, is_segmenting=False, needs_segmentation=read_signature(scan.input.path) != signature)

    def _predict_labels(self, path: Path) -> Segmentation:
        """Return the prediction, or class 0 on every face if the directory has classes that the model lacks."""
        classes, result = self._index.directory.read_schema().classes, self._segment(path)
        if classes in ((), result.classes):
            return result
        labels = np.zeros(len(result.scan.faces), np.int8)
        return Segmentation(result.scan, "", labels, (), result.pose, result.units, (UNLABELLED_REASON,), classes)


def record_summary_row(directory: ServedDirectory, row: SummaryRow) -> None:
    """Update summary.csv, unless that name belongs to a link or to another program's file."""
    path = directory.root / summary_file.FILE_NAME
    if not path.is_symlink() and (not path.exists() or summary_file.is_summary(path)):
        summary_file.update_summary(path, [row])
