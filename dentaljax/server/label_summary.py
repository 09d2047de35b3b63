"""Reads a label file's status for the case list, without parsing its arrays where possible."""

from pathlib import Path
from typing import Any

import numpy as np
import orjson

from dentaljax.io.names import escape_control_characters
from dentaljax.io.output_files import has_valid_checksum
from dentaljax.labels.label_file import LabelFile
from dentaljax.labels.schema import CUSTOM_NUMBERING, NUMBERINGS, LabelSchema, convert_to_fdi, parse_numbering
from dentaljax.teeth import GINGIVA, infer_jaw

FIRST_ARRAY = b',\n"labels": '


def read_label_summary(path: Path, schema: LabelSchema) -> dict[str, Any]:
    """Return the `ScanSummary` fields that the label file at `path` determines and, if it is unmodified, its `pose`."""
    if has_valid_checksum(path) and FIRST_ARRAY in (content := path.read_bytes()):
        header = orjson.loads(content[: content.index(FIRST_ARRAY)] + b"}")
        confidences = [tooth["confidence"] for tooth in header.get("teeth", ())]
        return {
            "status": "accepted" if header.get("accepted") or "corrected" in header else header["status"],
            "jaw": header["jaw"],
            "tooth_count": len(confidences) if "teeth" in header else None,
            "lowest_confidence": min(confidences, default=None),
            "reasons": header["review"],
            "pose": header["pose"],
        }
    label_file = LabelFile.read(path)
    fields, summary = label_file.fields, dict[str, Any](status="accepted")
    if label_file.is_prediction:
        reasons = fields["review"] if isinstance(fields.get("review"), list) else []
        summary["status"] = fields["status"] if fields.get("status") in ("review", "no teeth found") else "ok"
        summary["reasons"] = [escape_control_characters(str(reason)) for reason in reasons]
    if fields.get("numbering", CUSTOM_NUMBERING if schema.classes else "") == CUSTOM_NUMBERING:
        return summary
    numbering = parse_numbering(fields.get("numbering")) or schema.numbering or NUMBERINGS["fdi"]
    fdi = convert_to_fdi(label_file.arrays[min(label_file.changed_keys or label_file.arrays)], numbering)
    return summary | {"jaw": infer_jaw(fdi), "tooth_count": len(np.unique(fdi[fdi > GINGIVA]))}
