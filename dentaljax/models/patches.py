"""The inputs, settings and segmenter base class of the methods that operate on point patches."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt16

from dentaljax.config import Count, Fraction, NonNegativeInt, Range
from dentaljax.geometry.mesh import Mesh
from dentaljax.layers.mode import Mode
from dentaljax.models.method import Batch, Example, Inputs, Method, Segmenter, select_query_faces
from dentaljax.models.validation import require_at_most, require_multiple, require_nonempty_mask
from dentaljax.ops.neighbours import gather_rows
from dentaljax.ops.sampling import compute_chain_order, sample_farthest_indices
from dentaljax.scans.features import compute_face_points
from dentaljax.scans.groupings import find_neighbour_indices


def sample_centre_indices(points: Float[np.ndarray, "points 3"], count: int) -> UInt16[np.ndarray, " count"]:
    return np.asarray(sample_farthest_indices(points[None], count), np.uint16)[0]


@dataclass(frozen=True)
class PointInputs(Inputs):
    """Normalised face centroids and their groupings, which are invariant to augmentation."""

    def __call__(self, mesh: Mesh) -> Example:
        points = compute_face_points(mesh, self.normalisation)
        return {"points": points} | self.group_points(points)

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        return {}


@dataclass(frozen=True)
class PatchInputs(PointInputs):
    patches: int
    patch_size: int
    use_chain_order: bool = False

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        centre_index = sample_centre_indices(points, self.patches)
        if self.use_chain_order:
            centre_index = centre_index[np.asarray(compute_chain_order(points[None, centre_index]))[0]]
        centres = points[centre_index]
        return {
            "centre_index": centre_index,
            "patch_index": find_neighbour_indices(centres, points, self.patch_size),
            "nearest_centres": find_neighbour_indices(points, centres, 3),
        }


def extract_patches(batch: Batch) -> tuple[Float[Array, "scans patches 3"], Float[Array, "scans patches points 3"]]:
    """Return the patch centres, and each patch's points relative to its centre."""
    centres = gather_rows(batch["points"], batch["centre_index"])
    return centres, gather_rows(batch["points"], batch["patch_index"]) - centres[:, :, None]


def select_queries(batch: Batch, index_name: str) -> tuple[Float[Array, "scans faces 3"], Int[Array, "scans faces 3"]]:
    """Return the positions of the faces to classify, and their interpolation indices `batch[index_name]`."""
    return select_query_faces(batch, "points"), select_query_faces(batch, index_name)


@dataclass(frozen=True)
class PatchMethod(Method):
    """Settings shared by the four patch-based methods. The defaults are the paper's."""

    settings_fixed_by_weights: ClassVar[tuple[str, ...]] = ("normalisation", "heads")

    patches: Annotated[int, Range(16)] = 512  # the paper's n
    patch_size: Annotated[int, Range(4)] = 64  # k
    mask_ratio: Fraction = 0.3  # m
    patch_widths: tuple[Count, Count, Count] = (128, 256, 512)
    width: Count = 384
    depth: Count = 12
    heads: Count = 6
    drop_path: Fraction = 0.1
    dropout: Fraction = 0.5
    head_faces: NonNegativeInt = 0  # random faces that a fine-tuning step scores in each scan; 0 is all

    @property
    def inputs(self) -> PointInputs:
        return PatchInputs(self.normalisation, self.patches, self.patch_size)

    def get_token_faces(self, batch: Batch) -> list[Int[Array, "scans tokens members"]]:
        return [batch["centre_index"][..., None]]

    def validate_settings(self) -> None:
        require_at_most("model.patches", self.patches, "model.faces", self.faces)
        require_at_most("model.patch_size", self.patch_size, "model.faces", self.faces)
        require_multiple("model.width", self.width, self.heads, "model.heads")
        require_nonempty_mask(self.mask_ratio, self.patches, "patches")


class PatchSegmenter(Segmenter):
    """A segmenter whose head processes faces independently, and so can train on a sample of them."""

    settings: PatchMethod

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        scan_count, face_count, _ = batch["points"].shape
        query_count = self.settings.head_faces
        if not mode.train or not 0 < query_count < face_count:
            return {}
        keys = mode.derive_scan_keys("queries", scan_count)
        return {"queries": jax.vmap(lambda key: jax.random.randint(key, (query_count,), 0, face_count))(keys)}
