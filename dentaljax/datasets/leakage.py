"""Rejects test scans that occur in a network's training or validation data."""

from collections.abc import Iterable

from dentaljax.errors import require
from dentaljax.geometry.hashing import hash_geometry
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.near_duplicates import Shape, SignatureIndex, compute_shape
from dentaljax.geometry.topology import orient_faces_consistently
from dentaljax.geometry.welding import weld_mesh

TEST_SPLITS = ("test", "all")

type ScanIdentity = tuple[str, str, Shape]  # scan id, geometry hash and shape


def identify_scan(scan_id: str, mesh: Mesh) -> ScanIdentity:
    """Return the identity of `mesh`, which is unprepared, as read from its file."""
    welded = weld_mesh(mesh)[0]
    return scan_id, hash_geometry(welded), compute_shape(orient_faces_consistently(welded))


def check_test_leakage(
    seen_hashes: Iterable[str],
    seen_signatures: Iterable[str],
    test_scans: Iterable[ScanIdentity],
    weights_name: str = "the network",
) -> None:
    """Raise `UserError` if one of `test_scans` matches a geometry hash or a signature of the training data."""
    hashes, signatures = set(seen_hashes), SignatureIndex(seen_signatures)
    leaked_ids = [
        scan_id
        for scan_id, geometry_hash, shape in test_scans
        if geometry_hash in hashes or signatures.find_duplicates(shape)
    ]
    require(
        not leaked_ids,
        f"data leakage: {len(leaked_ids)} test scans ({', '.join(leaked_ids[:3])}), or near-duplicates of them, "
        f"occur in the training or validation data of {weights_name}",
    )
