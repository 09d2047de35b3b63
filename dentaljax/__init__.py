"""Masked self-supervised learning and tooth segmentation on 3D dental scans."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dentaljax import ops
    from dentaljax.errors import UserError
    from dentaljax.geometry.mesh import Mesh
    from dentaljax.inference.analyse import analyse
    from dentaljax.inference.embed import embed
    from dentaljax.inference.jax_predictor import load
    from dentaljax.inference.segment import segment
    from dentaljax.io.read import read_scan
    from dentaljax.outputs.save import save

__version__ = "0.4.0"
__all__ = ["Mesh", "UserError", "analyse", "embed", "load", "ops", "read_scan", "save", "segment"]

_MODULE_BY_EXPORT = {
    "Mesh": "geometry.mesh",
    "UserError": "errors",
    "analyse": "inference.analyse",
    "embed": "inference.embed",
    "load": "inference.jax_predictor",
    "read_scan": "io.read",
    "save": "outputs.save",
    "segment": "inference.segment",
}


def __getattr__(name: str) -> Any:
    """Import the export `name` on first access, so that `import dentaljax` does not import JAX."""
    if name == "ops":
        return importlib.import_module("dentaljax.ops")
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'dentaljax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dentaljax.{_MODULE_BY_EXPORT[name]}"), name)
