"""The buildable datasets, and detection of their source layouts."""

from pathlib import Path

from dentaljax.errors import UserError
from dentaljax.io.discovery import is_mesh, list_files
from tfds_builders import braces, iosseg, scan_folder, synthetic, teeth3ds
from tfds_builders.archives import check_archives_extracted
from tfds_builders.plan import BuildPlan

DATASET_NAMES = ("teeth3ds", "iosseg", "scan_folder", "braces", "synthetic")


def detect_dataset_name(source: Path) -> str:
    """Return the name of the dataset whose layout `source` has. Reject a directory with no labels as ambiguous."""
    files = list_files(Path(source).absolute())
    for name, module in (("teeth3ds", teeth3ds), ("iosseg", iosseg), ("scan_folder", scan_folder)):
        if module.matches_layout(files):
            return name
    check_archives_extracted(files)
    if not any(map(is_mesh, files)):
        raise UserError(f"{source} contains no scans")
    raise UserError(
        f"{source}: cannot detect the dataset, as there are no label files and no known layout: "
        "specify its name (teeth3ds, iosseg, scan_folder or braces)"
    )


def make_plan(
    name: str,
    source: Path | None,
    *,
    split: str,
    labelled: bool | None,
    patients: tuple[int, int, int],
    corrected: bool = False,
) -> BuildPlan:
    if name not in DATASET_NAMES:
        raise UserError(f"unknown dataset name {name!r}; expected one of {', '.join(DATASET_NAMES)}")
    if name == "synthetic":
        if source is not None:
            raise UserError(f"the synthetic dataset takes no source directory; got {source}")
        return synthetic.plan(patients)
    if source is None:
        raise UserError(f"the {name} dataset needs a source directory: set --source or data.dir")
    if name == "teeth3ds":
        return teeth3ds.plan(source, split)
    if name == "iosseg":
        return iosseg.plan(source, corrected)
    if name == "braces":
        return braces.plan(source)
    return scan_folder.plan(source, use_labels=labelled is not False)
