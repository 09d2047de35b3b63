"""The per-scan result of `dentaljax segment`, as a console line and as a row of summary.csv."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dentaljax.io.names import escape_control_characters

COLUMNS = ("scan", "status", "jaw", "teeth", "lowest_confidence", "labels", "notes")
NOTE_SEPARATOR = "; "


@dataclass(frozen=True)
class SummaryRow:
    scan: str  # relative to the input directory, since its parents' names can identify patients
    status: str  # `Segmentation.status`, or "kept" or "failed"
    jaw: str = ""
    tooth_count: int | None = None
    lowest_confidence: float | None = None
    labels: str = ""  # the label file's path, relative to the output directory
    notes: str = ""
    source_hash: str = ""  # of the scan's absolute path, which distinguishes scans with the same name

    @property
    def has_label_file(self) -> bool:
        return bool(self.labels)

    def to_dict(self) -> dict[str, object]:
        return {
            "scan": self.scan,
            "status": self.status,
            "jaw": self.jaw,
            "teeth": self.tooth_count,
            "lowest_confidence": self.lowest_confidence,
            "labels": self.labels,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        tooth_summary = f"{self.jaw} jaw, {self.tooth_count} teeth, " if self.tooth_count else ""
        destination = f" -> {self.labels}" if self.has_label_file else ""
        return escape_control_characters(
            f"{self.scan}: {tooth_summary}{self.status}{destination}" + (f": {self.notes}" if self.notes else "")
        )


def format_status_counts(rows: Sequence[SummaryRow]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(row.status for row in rows).most_common())
