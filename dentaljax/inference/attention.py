"""A transformer's attention from one query token, interpolated onto the faces of a scan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.names import escape_control_characters
from dentaljax.scans.record import Record
from dentaljax.scans.resampling import resample_to_face_count

if TYPE_CHECKING:
    from dentaljax.checkpoints.store import CheckpointMetadata
    from dentaljax.inference.jax_predictor import JaxPredictor

MAX_QUERY_DISTANCE_MM = 5.0  # from the scan; a more distant point is assumed to be an input error
MAX_NAME_LENGTH = 50  # the characters that fit above one panel


def compute_attention_map(
    predictor: "JaxPredictor", mesh: Mesh, face_index: int, block: int | None = None
) -> Float[np.ndarray, " faces"]:
    """Return the attention from the token nearest to `face_index`, scaled so that uniform attention is 1.

    It is averaged over the heads, and over the blocks unless `block`, counted from 1, selects one.
    """
    import jax

    from dentaljax.models.introspection import capture_block_outputs
    from dentaljax.ops.neighbours import interpolate_inverse_distance

    info, method = predictor.info, predictor.info.method
    resampled = resample_to_face_count(mesh, method.faces)[0]
    capture_outputs = jax.jit(capture_block_outputs, static_argnames=("method", "stage", "classes"))
    outputs = capture_outputs(method, info.stage, len(info.classes), predictor.variables, method.inputs(resampled))
    if block is not None:
        require(1 <= block <= len(outputs), f"--block must be 1 to {len(outputs)} for {method.title}, not {block}")
        outputs = [outputs[block - 1]]
    centres, block_maps = mesh.centres, []
    for output in jax.device_get(outputs):
        token_centres = resampled.centres[output.members].mean(1)
        query_index = np.linalg.norm(token_centres - centres[face_index], axis=1).argmin()
        weights = len(token_centres) * output.attention[:, query_index].mean(0)
        face_weights = interpolate_inverse_distance(weights[None, :, None], token_centres[None], centres[None])
        block_maps.append(np.asarray(face_weights)[0, :, 0])
    return np.mean(block_maps, 0)


def format_attention_title(info: "CheckpointMetadata", name: str) -> str:
    """Return the method and training state of a checkpoint, with its `name` on a second line."""
    finetuned_state = "trained from scratch" if info.origin == "scratch" else "fine-tuned"
    state = finetuned_state if info.stage == "finetune" else "pre-trained only"
    return f"{info.method.title}, {state}\n{escape_control_characters(name)[-MAX_NAME_LENGTH:]}"


def choose_face(scan: Mesh, record: Record, point: Sequence[float] | None) -> int:
    """Return the index of the face of `record.mesh` nearest to `point`, which is in the coordinates of `scan`.

    The default is an occlusal face on one side of the arch.
    """
    if point is None:
        x, _, heights = record.mesh.centres.T
        occlusal_faces = np.flatnonzero(heights >= np.percentile(heights, 85))
        return int(occlusal_faces[x[occlusal_faces].argsort()[3 * len(occlusal_faces) // 4]])
    distances = np.linalg.norm(scan.centres - point, axis=1)
    require(
        distances.min() <= MAX_QUERY_DISTANCE_MM,
        f"--point is {distances.min():.0f} mm from the scan; expected at most {MAX_QUERY_DISTANCE_MM:.0f} mm",
    )
    return int(record.original_to_face[distances.argmin()])
