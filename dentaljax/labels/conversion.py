"""Conversions between vertex labels, face labels and colours."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int, UInt8

from dentaljax.geometry.mesh import Mesh
from dentaljax.teeth import GINGIVA, IGNORE_LABEL, PRIMARY_TEETH

Palette = Mapping[tuple[int, int, int], int]  # RGB colour to FDI number


@dataclass(frozen=True, eq=False)
class VertexLabels:
    fdi: Int[np.ndarray, " vertices"]
    instances: Int[np.ndarray, " vertices"]


@dataclass(frozen=True, eq=False)
class FaceLabels:
    fdi: Int[np.ndarray, " faces"]
    is_prediction: bool = False  # model output that was neither corrected nor accepted
    vertices: VertexLabels | None = None  # as stored in the label file

    def mask_primary_teeth(self) -> "FaceLabels":
        """Return a copy with primary teeth set to `IGNORE_LABEL`, since they have no class and are not gingiva."""

        def mask_labels(fdi: Int[np.ndarray, " labels"]) -> Int[np.ndarray, " labels"]:
            return np.where(np.isin(fdi, PRIMARY_TEETH), IGNORE_LABEL, fdi)

        vertices = self.vertices and replace(self.vertices, fdi=mask_labels(self.vertices.fdi))
        return replace(self, fdi=mask_labels(self.fdi), vertices=vertices)

    def get_vertex_labels(self, mesh: Mesh) -> VertexLabels:
        """Return the label file's vertex labels, or derive them with one instance per FDI number."""
        if self.vertices:
            return self.vertices
        fdi = convert_face_to_vertex_labels(mesh, self.fdi)
        return VertexLabels(fdi, fdi)


def convert_vertex_to_face_labels(mesh: Mesh, labels: Int[np.ndarray, " vertices"]) -> Int[np.ndarray, " faces"]:
    """Return each face's majority corner label, or its first corner's if all three differ."""
    return _select_majority_label(labels[mesh.faces])


def _select_majority_label(corners: Int[np.ndarray, "faces 3"]) -> Int[np.ndarray, " faces"]:
    return np.where(corners[:, 1] == corners[:, 2], corners[:, 1], corners[:, 0])


def propagate_vertex_corrections(
    mesh: Mesh, labels: Int[np.ndarray, " faces"], corrected: Int[np.ndarray, " vertices"]
) -> Int[np.ndarray, " faces"]:
    """Return the face `labels` updated from the `corrected` vertex labels. Unedited borders are preserved."""
    original_corners, corrected_corners = convert_face_to_vertex_labels(mesh, labels)[mesh.faces], corrected[mesh.faces]
    is_face_label = original_corners == labels[:, None]
    propagated = _select_majority_label(
        np.where(
            is_face_label, corrected_corners, np.take_along_axis(corrected_corners, is_face_label.argmax(1)[:, None], 1)
        )
    )
    renumbered_labels = np.setdiff1d(original_corners, original_corners[original_corners == corrected_corners])
    return np.where(
        (original_corners != corrected_corners).any(1) | np.isin(labels, renumbered_labels), propagated, labels
    )


def convert_face_to_vertex_labels(mesh: Mesh, labels: Int[np.ndarray, " faces"]) -> Int[np.ndarray, " vertices"]:
    """Return each vertex's most frequent face label, the lowest on a tie. Unreferenced vertices are `GINGIVA`."""
    corners, votes = mesh.faces.ravel(), np.repeat(labels, 3)
    result = np.full(len(mesh.vertices), GINGIVA, labels.dtype)
    result[corners] = votes
    # Only border vertices need a vote count.
    is_border = np.zeros(len(result), bool)
    is_border[corners[result[corners] != votes]] = True
    if (is_border_corner := is_border[corners]).any():
        vertices, rows = np.unique(corners[is_border_corner], return_inverse=True)
        label_values, columns = np.unique(votes[is_border_corner], return_inverse=True)
        counts = np.bincount(rows * len(label_values) + columns, minlength=len(vertices) * len(label_values))
        result[vertices] = label_values[counts.reshape(len(vertices), -1).argmax(1)]
    return result


def convert_colours_to_fdi(colours: UInt8[np.ndarray, "faces 3"], palette: Palette) -> Int[np.ndarray, " faces"]:
    """Return the FDI number of each colour, or `IGNORE_LABEL` if it is not in `palette`."""
    channel_weights = np.array([65_536, 256, 1])
    codes, fdi = colours @ channel_weights, np.full(len(colours), IGNORE_LABEL, np.int64)
    for colour, number in palette.items():
        fdi[codes == channel_weights @ colour] = number
    return fdi
