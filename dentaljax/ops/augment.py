"""Random rotation, scaling, translation, mirroring and warping. Cached groupings are not updated."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from dentaljax.config import Augmentation
from dentaljax.ops.primitives import compute_sine
from dentaljax.teeth import MIRRORED_CLASS


def _make_euler_rotation(angles: Float[Array, "3"]) -> Float[Array, "3 3"]:
    (cx, cy, cz), (sx, sy, sz) = jnp.cos(angles), jnp.sin(angles)
    return jnp.array(
        [
            [cz * cy, cz * sy * sx - sz * cx, cz * sy * cx + sz * sx],
            [sz * cy, sz * sy * sx + cz * cx, sz * sy * cx - cz * sx],
            [-sy, cy * sx, cy * cx],
        ]
    )


def _sample_displacement(key: Array, points: Float[Array, "*items 3"]) -> Float[Array, "*items 3"]:
    """Return a smooth random displacement of about unit amplitude, with wavelengths near the arch length."""
    directions, frequencies, phases = jax.random.normal(key, (3, 3, 4))
    amplitudes = compute_sine(_apply_matrix(1.2 * frequencies.T, points) + 10 * phases[0])
    return _apply_matrix(directions, amplitudes) * jnp.array([0.7, 0.7, 0.35])


def _sample_axis_angle_rotation(key: Array, probability: float) -> Float[Array, "3 3"]:
    """With `probability`, return a rotation about a random axis, biased to small angles; otherwise the identity."""
    axis_key, angle_key = jax.random.split(key)
    axis, (trigger, magnitude) = jax.random.normal(axis_key, (3,)), jax.random.uniform(angle_key, (2,))
    angle = jnp.pi * magnitude**2 * (trigger < probability)
    cross = jnp.cross(jnp.eye(3), axis / jnp.linalg.norm(axis))
    return jnp.eye(3) + jnp.sin(angle) * cross + (1 - jnp.cos(angle)) * _apply_matrix(cross.T, cross)


def _apply_matrix(matrix: Float[Array, "outputs inputs"], vectors: Float[Array, "*items inputs"]) -> Array:
    """Multiply column by column: this keeps full precision on a GPU, and fuses with adjacent operations."""
    first, *rest = (vectors[..., axis, None] * column for axis, column in enumerate(matrix.T))
    return sum(rest, first)


@partial(jax.jit, static_argnames=("settings", "has_tooth_labels"))
def augment_batch(
    keys: Key[Array, " scans"], batch: dict[str, Array], settings: Augmentation, has_tooth_labels: bool = True
) -> dict[str, Array]:
    """Transform the geometric arrays of `batch`, identified by key. Other arrays are returned unchanged."""

    def augment_scan(key: Array, scan: dict[str, Array]) -> dict[str, Array]:
        samples = jax.random.uniform(key, (8,), minval=-1)
        scale, shift = 1 + settings.scale * samples[3], settings.shift * samples[4:7]
        is_mirrored = settings.mirror & (samples[7] < 0)
        matrix = _make_euler_rotation(settings.rotation * samples[:3]).at[:, 0].multiply(jnp.where(is_mirrored, -1, 1))
        if settings.tumble:
            matrix = _apply_matrix(matrix.T, _sample_axis_angle_rotation(jax.random.fold_in(key, 2), settings.tumble))
        rotate_vectors = partial(_apply_matrix, matrix)

        def transform_points(points: Array) -> Array:
            if settings.warp:
                points += settings.warp * _sample_displacement(jax.random.fold_in(key, 1), points)
            if settings.ripple:
                points += settings.ripple * _sample_displacement(jax.random.fold_in(key, 3), 4 * points)
            if settings.stretch:
                points *= 1 + settings.stretch * jax.random.uniform(jax.random.fold_in(key, 4), (3,), minval=-1)
            return scale * rotate_vectors(points) + shift

        transforms: dict[str, Callable[[Array], Array]] = {
            "points": transform_points,
            "corners": transform_points,
            "box_points": lambda points: scale * rotate_vectors(points - 0.5) + 0.5,
            "normals": rotate_vectors,
            "handedness": lambda sign: jnp.where(is_mirrored, -sign, sign),
            "labels": lambda labels: jnp.where(
                is_mirrored & has_tooth_labels & (labels >= 0), jnp.array(MIRRORED_CLASS, labels.dtype)[labels], labels
            ),
        }
        return {name: transforms[name](array) if name in transforms else array for name, array in scan.items()}

    return jax.vmap(augment_scan)(keys, batch)
