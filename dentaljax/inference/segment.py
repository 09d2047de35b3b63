"""`dentaljax.segment`: loads the scan and the networks for `segmentation.scan`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dentaljax.errors import require
from dentaljax.io.names import infer_jaw_from_path
from dentaljax.io.scan_arguments import ScanSource, load_scan, prefix_errors_with_path
from dentaljax.segmentation.result import Segmentation
from dentaljax.segmentation.scan import segment_scan
from dentaljax.teeth import FDI_BY_CLASS, Jaw

if TYPE_CHECKING:
    from dentaljax.inference.jax_predictor import JaxPredictor


def segment(scan: ScanSource, model: "JaxPredictor | str | Path | None" = None, jaw: Jaw | None = None) -> Segmentation:
    """Segment and number the teeth of `scan`, a mesh or mesh file in any pose.

    `model` is a loaded network, a workdir or an exported file; by default, the shipped weights. `jaw` overrides the
    predicted jaw.
    """
    from dentaljax.inference.jax_predictor import load, resolve_predictor

    require(jaw is None or jaw in FDI_BY_CLASS, f"jaw must be upper or lower, not {jaw!r}")
    predictor, mesh = resolve_predictor(model), load_scan(scan)
    with prefix_errors_with_path(scan):
        result = segment_scan(mesh, predictor, load_fallback=load, jaw=jaw)
    path_jaw = infer_jaw_from_path(Path(scan).absolute()) if isinstance(scan, str | os.PathLike) else None
    if path_jaw and result.jaw and path_jaw != result.jaw:
        return replace(result, review=(*result.review, f"its name says {path_jaw}, but it is numbered as {result.jaw}"))
    return result
