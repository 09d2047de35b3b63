"""A segmentation's surface and crowns, prepared for analysis."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.patches import extract_patch
from dentaljax.geometry.topology import orient_faces_consistently, reverse_winding
from dentaljax.geometry.welding import weld_mesh
from dentaljax.scans.pose import Pose
from dentaljax.segmentation.arch import fit_arch
from dentaljax.segmentation.crown_axes import Axes, CrownSamples, estimate_crown_axes, get_tooth_class
from dentaljax.segmentation.result import Segmentation
from dentaljax.teeth import GINGIVA, Jaw


@dataclass(frozen=True, eq=False)
class Crown:
    fdi: int
    patch: Mesh  # the largest connected part of the tooth's faces, wound outwards
    touches_neighbour: Bool[np.ndarray, " vertices"]
    samples: CrownSamples
    axes: Axes


@dataclass(frozen=True, eq=False)
class JawSurface:
    """Coordinates are the scan's, multiplied by `scale` to give millimetres."""

    mesh: Mesh  # the whole scan, welded and wound outwards
    labels: Int[np.ndarray, " faces"]
    scale: float
    crowns: dict[int, Crown]  # of one jaw, in arch order
    pose: Pose  # rigid, to the template arch

    @classmethod
    def from_segmentation(cls, segmentation: Segmentation, jaw: Jaw) -> "JawSurface":
        """Only the scale of `segmentation.pose` is used, so a label file without a pose gives the same result."""
        numbers = [tooth.fdi for tooth in segmentation.teeth if tooth.jaw == jaw]
        scale = float(np.linalg.norm(segmentation.pose[:3, 0]))
        welded, face_indices = weld_mesh(segmentation.scan)
        mesh = orient_faces_consistently(Mesh(welded.vertices.astype(float) * scale, welded.faces))
        labels = segmentation.face_labels[face_indices]
        patches = {
            fdi: extract_patch(Mesh(mesh.vertices, faces)) for fdi in numbers if len(faces := mesh.faces[labels == fdi])
        }
        require(patches, f"expected teeth of the {jaw} jaw, but the segmentation has none")
        samples = {fdi: CrownSamples.from_mesh(patch) for fdi, (patch, _) in patches.items()}
        areas = np.array([crown.area for crown in samples.values()])
        pose = fit_arch(
            np.array([crown.centroid for crown in samples.values()]),
            np.array([get_tooth_class(fdi) for fdi in samples]),
            np.minimum(areas, np.median(areas)),
            areas @ np.array([crown.weights @ crown.normals for crown in samples.values()]),
        )
        tooth_counts = np.bincount(
            np.concatenate([indices for _, indices in patches.values()]), minlength=len(mesh.vertices)
        )
        is_gingival = np.bincount(mesh.faces[labels == GINGIVA].ravel(), minlength=len(mesh.vertices)) > 0
        crowns = {
            fdi: Crown(
                fdi,
                reverse_winding(patch, samples[fdi].is_wound_inwards),
                (tooth_counts[indices] > 1) & ~is_gingival[indices],
                samples[fdi],
                estimate_crown_axes(samples[fdi], fdi, pose[:3, :3]),
            )
            for fdi, (patch, indices) in patches.items()
        }
        is_wound_inwards = np.average([crown.is_wound_inwards for crown in samples.values()], weights=areas) > 0.5
        return cls(reverse_winding(mesh, bool(is_wound_inwards)), labels, scale, crowns, pose)


def list_jaws(segmentation: Segmentation) -> list[Jaw]:
    """Return the jaws of which `segmentation` has teeth, the upper first."""
    return sorted({tooth.jaw for tooth in segmentation.teeth}, reverse=True)
