"""The names of the files that `segment` writes, and the embedded checksum that shows whether one was modified."""

import hashlib
import re
from pathlib import Path, PurePath

OUTPUT_FORMATS = ("ply", "vtp", "stl", "png", "html", "solids", "gingiva", "oriented")  # the JSON is always written
CUSTOM_CLASS_OUTPUT_FORMATS = ("ply", "png")
OUTPUT_PATH = re.compile(
    r"(.+)\.(?:(?:fdi|classes)(?:\.(?:ply|vtp|png|html|gingiva\.stl|oriented\.stl)|/\d\d\.stl)"
    r"|solids/(?:\d\d|gingiva)\.stl)",
    re.IGNORECASE | re.DOTALL,
)
ANALYSIS_SUFFIX, KEYPOINT_SUFFIX = ".analysis.json", "__kpt.json"

CHECKSUM_PLACEHOLDER = "dentaljax:" + "0" * 16
CHECKSUM = re.compile(rb"dentaljax:[0-9a-f]{16}")
VERIFIED_TAG = "verified"  # follows the checksum in a mesh file whose labels were corrected or accepted
PREDICTION_ARRAY = "PredictedLabel"  # a VTP's copy of its predicted `Label`, which editors preserve when they save
MESH_HEADER_BYTES = 512


def get_output_path(base: Path, output_format: str, numbering: str = "fdi") -> Path:
    """Return the path of one output of `base`; for stl and solids, a directory. `numbering` marks it as an output."""
    suffixes = {"json": ".json", "stl": ".fdi", "solids": ".solids"}
    suffixes |= {name: f".fdi.{name}.stl" for name in ("gingiva", "oriented")}
    suffix = suffixes.get(output_format, f".{numbering}.{output_format}")
    return base.with_name(base.name + suffix)


def get_output_base(path: PurePath) -> Path | None:
    """Return the path of the label file of `path` without `.json`, or None if `path` is not named as an output."""
    match = OUTPUT_PATH.fullmatch(path.as_posix())
    return Path(match[1]) if match else None


def insert_checksum(content: bytes) -> bytes:
    """Return `content` with its first `CHECKSUM_PLACEHOLDER` replaced by a hash of all of `content`."""
    checksum = f"dentaljax:{hashlib.sha256(content).hexdigest()[:16]}"
    return content.replace(CHECKSUM_PLACEHOLDER.encode(), checksum.encode(), 1)


def has_valid_checksum(path: Path) -> bool:
    """Return whether `path` is an unmodified file from `segment`."""
    content = path.read_bytes()
    template, checksum_count = CHECKSUM.subn(CHECKSUM_PLACEHOLDER.encode(), content, count=1)
    return bool(checksum_count) and insert_checksum(template) == content


def is_predicted_mesh(path: Path) -> bool:
    """Return whether `path`, under any name, is an unmodified PLY, VTP or STL file of a prediction."""
    with path.open("rb") as file:
        header = file.read(MESH_HEADER_BYTES)
    match = CHECKSUM.search(header)
    if not match or header.startswith(f" {VERIFIED_TAG}".encode(), match.end()):
        return False
    return has_valid_checksum(path)
