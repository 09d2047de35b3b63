"""Detects copies of a scan that differ in pose, units, trimming, resolution or triangulation, by geometric hashing.

Four nearby keypoints form a tetrahedron, whose six quantised edge lengths are hashed. A scan's signature holds the
hashes of a few tetrahedra whose lengths are near the centres of their bins, so that a copy has the same hashes.
A query looks all of its tetrahedra up in the sorted hashes of every signature.
"""

import base64
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32, UInt64

from dentaljax.geometry.keypoints import find_keypoints
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.units import MM_PER_UNIT, infer_units

# Checkpoints store signatures: changing these three, the hash or the keypoints invalidates the stored ones.
MIN_EDGE_MM, MAX_EDGE_MM = 3.0, 18.0
BIN_MM = 0.25

SIGNATURE_KEYPOINT_COUNT = 80
SIGNATURE_HASH_COUNT = 192
SIGNATURE_MAX_OFFSET, QUERY_MAX_OFFSET = 0.38, 0.41  # of an edge length from its bin's centre, in bins
MIN_MATCH_COUNT = 5
KEYPOINT_UNIT_MM = 0.005  # of the stored 16-bit coordinates
EDGE_STARTS, EDGE_ENDS = np.triu_indices(4, 1)


@dataclass(frozen=True)
class Shape:
    """Base64 keypoints and hashes. Only `signature`, which has no coordinates, may be stored in a checkpoint."""

    keypoints: str
    signature: str


def compute_shape(mesh: Mesh) -> Shape:
    """Return the keypoints and signature of the welded, consistently wound `mesh`, in any unit that `segment` reads."""
    keypoints = find_keypoints(Mesh(mesh.vertices * np.float32(MM_PER_UNIT[infer_units(mesh)]), mesh.faces))
    keypoints[:, :3] -= keypoints[:1, :3]
    quantised = np.rint(keypoints / KEYPOINT_UNIT_MM).astype("<i2")
    hashes = _select_signature_hashes(keypoints[:SIGNATURE_KEYPOINT_COUNT]).astype("<u4")
    return Shape(base64.b64encode(quantised.tobytes()).decode(), base64.b64encode(hashes.tobytes()).decode())


class SignatureIndex:
    """An inverted index of signatures, in which a query takes time logarithmic in their number."""

    def __init__(self, signatures: Iterable[str]) -> None:
        arrays = [np.frombuffer(base64.b64decode(signature), "<u4") for signature in signatures]
        hashes = np.concatenate([np.empty(0, np.uint32), *arrays])
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._signature_indices = np.repeat(np.arange(len(arrays)), np.array([*map(len, arrays)], int))[order]

    def count_matches(self, shape: Shape) -> dict[int, int]:
        """Return the number of hashes that `shape` shares with each signature, by index, where it shares any."""
        if not len(self._hashes):
            return {}
        keypoints = np.frombuffer(base64.b64decode(shape.keypoints), "<i2").reshape(-1, 4) * KEYPOINT_UNIT_MM
        hashes = np.unique(_hash_tetrahedra(keypoints, QUERY_MAX_OFFSET)[0])
        starts = np.searchsorted(self._hashes, hashes)
        is_found = self._hashes.take(starts, mode="clip") == hashes
        rows = map(slice, starts[is_found], np.searchsorted(self._hashes, hashes[is_found], "right"))
        return Counter(index for row in rows for index in self._signature_indices[row].tolist())

    def find_duplicates(self, shape: Shape) -> list[int]:
        """Return the indices of the signatures that come from the same scan as `shape`."""
        return sorted(index for index, count in self.count_matches(shape).items() if count >= MIN_MATCH_COUNT)


def _select_signature_hashes(keypoints: Float[np.ndarray, "keypoints 4"]) -> UInt32[np.ndarray, " hashes"]:
    """Return hashes of tetrahedra that share no triangle, so that a local similarity of two jaws matches few."""
    hashes, tetrahedra, offsets = _hash_tetrahedra(keypoints, SIGNATURE_MAX_OFFSET)
    selected: set[int] = set()
    used_triangles: set[tuple[int, ...]] = set()
    for index in np.argsort(offsets):
        triangles = set(combinations(tetrahedra[index].tolist(), 3))
        if used_triangles.isdisjoint(triangles):
            used_triangles |= triangles
            selected.add(int(hashes[index]))
        if len(selected) == SIGNATURE_HASH_COUNT:
            break
    return np.array(sorted(selected), np.uint32)


def _hash_tetrahedra(
    keypoints: Float[np.ndarray, "keypoints 4"], max_offset: float
) -> tuple[UInt32[np.ndarray, " tetrahedra"], Int[np.ndarray, "tetrahedra 4"], Float[np.ndarray, " tetrahedra"]]:
    """Return the hash, keypoint indices and largest offset of each tetrahedron with no offset above `max_offset`."""
    positions, signs = keypoints[:, :3], keypoints[:, 3]
    lengths = np.linalg.norm(positions[:, None] - positions, axis=2)
    bins = np.rint(lengths / BIN_MM)
    offsets = np.abs(lengths / BIN_MM - bins)
    tetrahedra = _list_four_cliques((lengths > MIN_EDGE_MM) & (lengths < MAX_EDGE_MM) & (offsets < max_offset))
    # Only the agreement of signs counts, since reversing the winding negates them all.
    edge_hashes = _mix_bits((2 * bins + (signs[:, None] == signs)).astype(np.uint64))
    edges = tetrahedra[:, EDGE_STARTS].T, tetrahedra[:, EDGE_ENDS].T
    ab, ac, ad, bc, bd, cd = edge_hashes[edges]
    # Sums make the hash independent of the keypoints' order.
    hashes = _mix_bits(np.stack([ab + ac + ad, ab + bc + bd, ac + bc + cd, ad + bd + cd])).sum(axis=0)
    return hashes.astype(np.uint32), tetrahedra, offsets[edges].max(axis=0)


def _list_four_cliques(adjacent: Bool[np.ndarray, "nodes nodes"]) -> Int[np.ndarray, "cliques 4"]:
    upper_triangle = np.triu(adjacent, 1)
    cliques = np.argwhere(upper_triangle)
    for _ in range(2):
        rows, nodes = np.divmod(np.flatnonzero(upper_triangle[cliques.T].all(axis=0)), len(upper_triangle))
        cliques = np.column_stack([cliques[rows], nodes])
    return cliques


def _mix_bits(values: UInt64[np.ndarray, "*shape"]) -> UInt64[np.ndarray, "*shape"]:
    for _ in range(2):
        values = (values ^ (values >> 29)) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ (values >> 32)
