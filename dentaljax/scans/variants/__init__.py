"""Random variants of a labelled jaw, for data augmentation: dentition, extent, base and mesh density."""

from dentaljax.scans.variants.labelled_mesh import LabelledMesh, Variant, VariantSource
from dentaljax.scans.variants.sampling import sample_variant

VERSION = 3  # part of cache keys: increment when the same seed gives a different variant

__all__ = ["VERSION", "LabelledMesh", "Variant", "VariantSource", "sample_variant"]
