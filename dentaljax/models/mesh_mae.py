"""Mesh-MAE: a U-Net over faces, clusters and transformer tokens, pre-trained by reconstructing masked surface.

Besides each face's class, it predicts the offset to the tooth's centroid, which separates teeth whose class is
uncertain.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dentaljax.config import Count, Fraction, Range, Stage
from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.layers.basic import Linear
from dentaljax.layers.initialisers import SMALL_NORMAL_INITIALISER
from dentaljax.layers.mesh_blocks import (
    ClusterBlock,
    EdgeFeatures,
    FaceBlock,
    Features,
    Points,
    Pool,
    ReluMlp,
    TokenBlock,
    Unpool,
    normalise_rms,
)
from dentaljax.layers.mesh_geometry import Surface, compute_norm, compute_surface, saturate_offsets, split_into_cells
from dentaljax.layers.mode import Mode
from dentaljax.models import method
from dentaljax.models.method import Batch, Example, Inputs, Method, Objective, ObjectiveOutput
from dentaljax.models.validation import require_at_most, require_multiple, require_nonempty_mask
from dentaljax.ops.losses import compute_binary_cross_entropy
from dentaljax.ops.masking import argsort_visible_first, count_masked, sample_random_mask
from dentaljax.ops.neighbours import compute_squared_distances, gather_rows
from dentaljax.scans.features import CROWN_FRAME_UNIT_MM
from dentaljax.scans.groupings import build_mesh_hierarchy
from dentaljax.teeth import CLASS_NAMES, FACE_ATTRIBUTES, GINGIVA, IGNORE_LABEL

# The length that is normalised to 1 at each level.
FACE_SCALE_MM, CLUSTER_SCALE_MM, TOOTH_SCALE_MM, ARCH_SCALE_MM = 1.0, 2.5, 4.0, 20.0
# Higher for the attributes that few faces have.
ATTRIBUTE_LOSS_WEIGHTS = {"upper": 0.2, "primary": 0.5, "braces": 2.0, "supernumerary": 3.0}


@dataclass(frozen=True)
class MeshInputs(Inputs):
    faces_per_cluster: int
    clusters_per_token: int
    neighbour_count: int

    def __call__(self, mesh: Mesh) -> Example:
        return build_mesh_hierarchy(mesh, self.faces_per_cluster, self.clusters_per_token, self.neighbour_count)


@dataclass(frozen=True)
class MeshMAE(Method):
    """The defaults also apply to stored checkpoints that omit a setting."""

    name: ClassVar[str] = "mesh_mae"
    title: ClassVar[str] = "Mesh-MAE"
    settings_fixed_by_weights: ClassVar[tuple[str, ...]] = ("heads",)

    cluster_faces: Count = 8
    token_clusters: Count = 8
    neighbours: Count = 12
    widths: tuple[Count, Count, Count] = (32, 96, 128)  # of faces, clusters and tokens
    depths: tuple[Count, Count, Count, Count, Count] = (
        2,
        2,
        4,
        2,
        2,
    )  # encoder: faces, clusters, tokens; decoder: clusters, faces
    heads: Annotated[int, Range(2)] = 4
    drop_path: Fraction = 0.05
    mask_ratio: Fraction = 0.5
    face_attributes: bool = False  # also predict `FACE_ATTRIBUTES`, and whether the mesh contains both jaws

    @property
    def faces_per_token(self) -> int:
        return self.cluster_faces * self.token_clusters

    @property
    def token_count(self) -> int:
        return self.faces // self.faces_per_token

    @property
    def inputs(self) -> MeshInputs:
        return MeshInputs("", self.cluster_faces, self.token_clusters, self.neighbours)

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Autoencoder(self) if stage == "pretrain" else Segmenter(classes, self)

    def get_token_faces(self, batch: Batch) -> list[Int[Array, "scans tokens members"]]:
        return [batch["order"].reshape(-1, self.token_count, self.faces_per_token)]

    def validate_settings(self) -> None:
        for name in ("faces", "cluster_faces", "token_clusters"):
            value = getattr(self, name)
            require(value.bit_count() == 1, f"model.{name} must be a power of two, not {value}")
        min_face_count, cluster_count = 4 * self.faces_per_token, self.token_count * self.token_clusters
        require(self.token_count >= 4, f"model.faces must be at least {min_face_count} (4 tokens), not {self.faces}")
        require_at_most("model.neighbours", self.neighbours, "the number of clusters", cluster_count)
        require_multiple("model.widths[2]", self.widths[2], self.heads, "model.heads")
        require_nonempty_mask(self.mask_ratio, self.token_count, "tokens")
        require(
            self.normalisation == "per_axis",
            f"model.normalisation must be per_axis, not {self.normalisation}: Mesh-MAE's inputs are in millimetres",
        )


class Level(NamedTuple):
    features: Features
    points: Points
    edge_features: Array  # per neighbour: gates, relative position embeddings or squared distances


def compute_batch_surface(batch: Batch) -> Surface:
    return compute_surface(CROWN_FRAME_UNIT_MM * batch["corners"], batch["face_neighbours"], batch["handedness"])


class Backbone(nn.Module):
    settings: MeshMAE

    @nn.compact
    def __call__(
        self, surface: Surface, batch: Batch, mode: Mode, mask: Bool[Array, "scans tokens"] | None = None
    ) -> tuple[Level, Level, Level]:
        settings, dtype = self.settings, mode.dtype
        face_width, cluster_width, token_width = settings.widths
        points, edges = surface.points, surface.edges
        face_features = jnp.concatenate([surface.normals, jnp.log(surface.areas + 0.01)[..., None] / 2 + 0.7], -1)
        if mask is not None:
            points, face_features, edges = _mask_faces(mask, points, face_features, edges, batch["face_neighbours"])

        edges = nn.relu(Linear(face_width, name="edges")(edges.astype(dtype)))
        gates = Linear(face_width, name="gates")(edges)
        x = Linear(face_width, name="embed")(edges.mean(2), face_features.astype(dtype))
        for index in range(settings.depths[0]):
            x = FaceBlock(name=f"face{index}")(x, batch["face_neighbours"], gates)
        faces = Level(x, points, gates)

        points, offsets = _compute_cell_centres(points, settings.cluster_faces)
        x = Pool(settings.cluster_faces, 2 * face_width, cluster_width, name="pool_faces")(x, offsets / FACE_SCALE_MM)
        relative_positions = saturate_offsets(
            (gather_rows(points, batch["cluster_neighbours"]) - points[:, :, None]) / CLUSTER_SCALE_MM
        )
        relative_position_embedding = ReluMlp(cluster_width // 4, cluster_width // 2, name="whereabouts")(
            2 * relative_positions.astype(dtype)
        )
        for index in range(settings.depths[1]):
            block = ClusterBlock(settings.drop_path / 2, name=f"cluster{index}")
            x = block(x, batch["cluster_neighbours"], relative_position_embedding, mode)
        clusters = Level(x, points, relative_position_embedding)

        points, offsets = _compute_cell_centres(points, settings.token_clusters)
        x = Pool(settings.token_clusters, 2 * cluster_width, token_width, name="pool_clusters")(
            x, offsets / CLUSTER_SCALE_MM
        )
        angles = (points[..., None] / ARCH_SCALE_MM * jnp.array([1, 2, 4, 8])).reshape(*points.shape[:2], -1)
        position_encoding = jnp.concatenate([points / ARCH_SCALE_MM, jnp.sin(angles), jnp.cos(angles)], -1)
        x += ReluMlp(token_width, token_width, name="place")(position_encoding.astype(dtype))
        mask_token = self.param("mask_token", SMALL_NORMAL_INITIALISER, (token_width,))
        if mask is not None:
            x += mask[..., None] * mask_token.astype(dtype)
        distances = compute_squared_distances(points, points)
        for index in range(settings.depths[2]):
            x = TokenBlock(settings.heads, settings.drop_path, name=f"attend{index}")(x, distances, mode)
        return faces, clusters, Level(x, points, distances)


def _compute_cell_centres(points: Points, cell_size: int) -> tuple[Points, Float[Array, "scans cells size 3"]]:
    """Return each cell's centroid, and its members' offsets from it."""
    centres = split_into_cells(points, cell_size).mean(2)
    return centres, split_into_cells(points, cell_size) - centres[:, :, None]


def _mask_faces(
    mask: Bool[Array, "scans tokens"], points: Points, face_features: Features, edges: EdgeFeatures, neighbours: Array
) -> tuple[Points, Features, EdgeFeatures]:
    """Remove all information about the faces of masked tokens except each token's centroid."""
    cell_size = points.shape[1] // mask.shape[1]
    is_masked = jnp.repeat(mask, cell_size, 1)[..., None]
    points = jnp.where(is_masked, jnp.repeat(_compute_cell_centres(points, cell_size)[0], cell_size, 1), points)
    return (
        points,
        jnp.where(is_masked, 0, face_features),
        jnp.where(is_masked[..., None] | gather_rows(is_masked, neighbours), 0, edges),
    )


class Autoencoder(Objective):
    """Reconstructs the points of masked tokens, with the normal and the dihedral sine at each."""

    settings: MeshMAE

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        keys = mode.derive_scan_keys("mask", len(batch["corners"]))
        return {"mask": sample_random_mask(keys, self.settings.token_count, self.settings.mask_ratio)}

    @nn.compact
    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        settings, surface = self.settings, compute_batch_surface(batch)
        *_, tokens = Backbone(settings, name="backbone")(surface, batch, mode, batch["mask"])
        visible_count = settings.token_count - count_masked(settings.token_count, settings.mask_ratio)
        visible_indices, masked_indices = jnp.split(argsort_visible_first(batch["mask"]), [visible_count], 1)

        targets = jnp.concatenate([surface.points, surface.normals, surface.dihedral_sines], -1)
        points, normals, dihedral_sines = jnp.split(
            gather_rows(split_into_cells(targets, settings.faces_per_token), masked_indices), [3, 6], -1
        )
        centres = gather_rows(tokens.points, masked_indices)[:, :, None]
        # Errors are relative to each token's radius, so that a base's large tokens do not outweigh the teeth.
        radii = compute_norm(points - centres).mean(2, keepdims=True) + 0.1
        decoder = ReluMlp(2 * settings.widths[2], 7 * settings.faces_per_token, name="rebuild")
        predicted = decoder(normalise_rms(gather_rows(tokens.features, masked_indices))).astype(jnp.float32)
        predicted = predicted.reshape(*points.shape[:3], 7)
        predicted_points = centres + CLUSTER_SCALE_MM * predicted[..., :3]

        squared_distances = compute_squared_distances(points, predicted_points)
        matched = jax.nn.one_hot(squared_distances.argmin(-1), settings.faces_per_token) @ predicted
        nearest_targets = jax.nn.one_hot(squared_distances.argmin(-2), settings.faces_per_token) @ (points - centres)
        target_errors = compute_norm(CLUSTER_SCALE_MM * matched[..., :3] - (points - centres))
        losses = {
            "chamfer": ((target_errors + compute_norm(predicted_points - centres - nearest_targets)) / radii).mean(),
            "normals": compute_norm(matched[..., 3:6] - normals).mean(),
            "bends": jnp.abs(matched[..., 6:] - dihedral_sines).mean(),
        }
        outputs = {
            "visible": gather_rows(split_into_cells(surface.points, settings.faces_per_token), visible_indices),
            "reconstructed": predicted_points,
        }
        return ObjectiveOutput(jnp.stack(list(losses.values())).sum(), losses, outputs | {"points": surface.points[0]})


class Segmenter(method.Segmenter):
    settings: MeshMAE

    @nn.compact
    def predict_outputs(self, surface: Surface, batch: Batch, mode: Mode) -> tuple[Batch, Batch]:
        """Return the outputs for each sorted face, and those for each scan. Except for "offsets", all are logits."""
        settings = self.settings
        faces, clusters, tokens = Backbone(settings, name="backbone")(surface, batch, mode)

        def upsample_level(fine: Level, coarse: Level, nearest: Array, scale_mm: float, name: str) -> Features:
            offsets = (fine.points[:, :, None] - gather_rows(coarse.points, nearest)) / scale_mm
            return fine.features + Unpool(fine.features.shape[-1], name=name)(coarse.features, nearest, offsets)

        x = upsample_level(clusters, tokens, batch["nearest_tokens"], CLUSTER_SCALE_MM, "to_clusters")
        for index in range(settings.depths[3]):
            block = ClusterBlock(settings.drop_path / 2, name=f"cluster{index}")
            x = block(x, batch["cluster_neighbours"], clusters.edge_features, mode)
        x = upsample_level(faces, clusters._replace(features=x), batch["nearest_clusters"], FACE_SCALE_MM, "to_faces")
        for index in range(settings.depths[4]):
            x = FaceBlock(name=f"face{index}")(x, batch["face_neighbours"], faces.edge_features)

        x, token_features = normalise_rms(x), normalise_rms(tokens.features)

        def classify_scan(name: str) -> Float[Array, " scans"]:
            return ReluMlp(settings.widths[2], 1, name=name)(token_features).astype(jnp.float32).mean((1, 2))

        head_outputs = Linear(self.classes + 3, name="out")(x).astype(jnp.float32)
        per_face = {"logits": 2 * head_outputs[..., 3:], "offsets": TOOTH_SCALE_MM * head_outputs[..., :3]}
        per_scan = {"upper": classify_scan("jaw")}
        if settings.face_attributes:
            per_face["attributes"] = 2 * Linear(len(FACE_ATTRIBUTES), name="attributes")(x).astype(jnp.float32)
            per_scan["both_jaws"] = classify_scan("both_jaws")
        return per_face, per_scan

    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        return gather_rows(
            self.predict_outputs(compute_batch_surface(batch), batch, mode)[0]["logits"], batch["inverse_order"]
        )

    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        if self.classes != len(CLASS_NAMES):  # the auxiliary losses require tooth classes
            return super().score(batch, mode, progress)
        surface, labels = compute_batch_surface(batch), gather_rows(batch["labels"], batch["order"])
        per_face, per_scan = self.predict_outputs(surface, batch, mode)
        is_tooth = labels > GINGIVA
        output = self.score_logits(per_face["logits"], labels, mode)
        jaw_labels = jnp.where(is_tooth.any(1), batch["upper"], IGNORE_LABEL)
        losses = {
            "dice": _compute_dice_loss(per_face["logits"], labels),
            "jaw": 0.1 * _compute_binary_loss(per_scan["upper"], jaw_labels, mode),
        }
        instances, instance_count = labels, self.classes
        if self.settings.face_attributes and "attributes" in batch:
            attributes = gather_rows(batch["attributes"], batch["order"])
            for channel, name in enumerate(FACE_ATTRIBUTES):
                loss = _compute_binary_loss(per_face["attributes"][..., channel], attributes[..., channel], mode)
                losses[f"face_{name}"] = ATTRIBUTE_LOSS_WEIGHTS[name] * loss
            losses["both_jaws"] = 0.1 * _compute_binary_loss(per_scan["both_jaws"], batch["both_jaws"], mode)
            # In a mesh of both jaws, each class has two teeth.
            in_upper_jaw = attributes[..., FACE_ATTRIBUTES.index("upper")] == 1
            instances, instance_count = labels + self.classes * (is_tooth & in_upper_jaw), 2 * self.classes
        target_offsets = _compute_centroid_offsets(surface, instances, instance_count)
        errors = compute_norm(per_face["offsets"] - target_offsets)[..., 0]
        losses["offsets"] = (mode.compute_mean_weights(is_tooth) * errors).sum() / TOOTH_SCALE_MM
        outputs = {name: gather_rows(values, batch["inverse_order"]) for name, values in per_face.items()}
        return ObjectiveOutput(output.loss + sum(losses.values()), output.measurements | losses, outputs | per_scan)


def _compute_binary_loss(logits: Float[Array, "*items"], labels: Int[Array, "*items"], mode: Mode) -> Float[Array, ""]:
    """Return the mean cross-entropy over the `labels` that are not IGNORE_LABEL."""
    losses = compute_binary_cross_entropy(logits, labels == 1)
    return (mode.compute_mean_weights(labels != IGNORE_LABEL) * losses).sum()


def _compute_centroid_offsets(surface: Surface, instances: Int[Array, "scans faces"], instance_count: int) -> Points:
    """Return the vector from each face to the area-weighted centroid of its instance."""
    area_weights = jax.nn.one_hot(instances, instance_count) * surface.areas[..., None]
    sums = jnp.einsum("sfc,sfx->scx", area_weights, surface.points, precision="highest")
    return gather_rows(sums / (area_weights.sum(1)[..., None] + 1e-6), jnp.maximum(instances, 0)) - surface.points


def _compute_dice_loss(
    logits: Float[Array, "scans faces classes"], labels: Int[Array, "scans faces"]
) -> Float[Array, ""]:
    """Return the Dice loss with equal class weights. An absent class contributes nothing unless it is predicted."""
    one_hot_labels = jax.nn.one_hot(labels, logits.shape[-1])
    predicted = jax.nn.softmax(logits) * (labels != IGNORE_LABEL)[..., None]
    smoothing = labels.shape[1] / 500
    return (
        1
        - (
            (2 * (one_hot_labels * predicted).sum(1) + smoothing) / ((one_hot_labels + predicted).sum(1) + smoothing)
        ).mean()
    )
