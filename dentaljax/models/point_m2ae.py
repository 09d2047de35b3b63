"""Point-M2AE (Zhang et al., 2022): a masked autoencoder over three scales of patches."""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dentaljax.config import Count, NonNegativeFloat, NonNegativeInt, Stage
from dentaljax.errors import require
from dentaljax.layers.basic import Dropout, LayerNorm, Linear, LinearNormActivation, identity
from dentaljax.layers.heads import FeaturePropagation
from dentaljax.layers.initialisers import SMALL_NORMAL_INITIALISER
from dentaljax.layers.mode import Mode
from dentaljax.layers.patch_embedding import PatchNet
from dentaljax.layers.transformer import AttentionMask, Mlp, Tokens, Transformer, compute_drop_path_rates
from dentaljax.models.method import Batch, Example, Objective, ObjectiveOutput
from dentaljax.models.patches import (
    PatchMethod,
    PatchSegmenter,
    PointInputs,
    extract_patches,
    sample_centre_indices,
    select_queries,
)
from dentaljax.models.validation import require_multiple, require_nonempty_mask
from dentaljax.ops.chamfer import compute_chamfer_losses
from dentaljax.ops.masking import back_project_mask, sample_random_mask
from dentaljax.ops.neighbours import compute_squared_distances, gather_rows, interpolate_inverse_distance
from dentaljax.ops.pooling import maximum
from dentaljax.ops.primitives import gelu
from dentaljax.scans.groupings import find_neighbour_indices


@dataclass(frozen=True)
class MultiScaleInputs(PointInputs):
    """Each scale samples and groups the centres of the previous one. Keys end in the scale's number, from 2."""

    counts: tuple[int, ...]
    sizes: tuple[int, ...]

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        groupings: Example = {}
        finer = points
        for scale, count, size in zip(("", "2", "3"), self.counts, self.sizes, strict=True):
            index = sample_centre_indices(finer, count)
            centres = finer[index]
            groupings |= {
                f"centre_index{scale}": index,
                f"patch_index{scale}": find_neighbour_indices(centres, finer, size),
                f"nearest_centres{scale}": find_neighbour_indices(points, centres, 3),
            }
            finer = centres
        return groupings


@dataclass(frozen=True)
class PointM2AE(PatchMethod):
    """`patches` and `patch_size` describe the finest scale, and `width` the coarsest."""

    name: ClassVar[str] = "point_m2ae"
    title: ClassVar[str] = "Point-M2AE"

    depth: Count = 5  # at each scale
    coarse_patches: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)  # 0 is a half and an eighth of the patches
    coarse_sizes: tuple[Count, Count] = (8, 8)
    # Of local attention in fine-tuning: the original's 0.32, 0.64 and 1.28, rescaled for z-scored scans.
    radii: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (1.06, 2.1, 4.2)
    head_widths: tuple[Count, Count, Count, Count, Count] = (1536, 1024, 1024, 512, 256)

    @property
    def inputs(self) -> MultiScaleInputs:
        counts = (
            self.patches,
            self.coarse_patches[0] or self.patches // 2,
            self.coarse_patches[1] or self.patches // 8,
        )
        return MultiScaleInputs(self.normalisation, counts, (self.patch_size, *self.coarse_sizes))

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Autoencoder(self) if stage == "pretrain" else Segmenter(classes, self)

    def get_token_faces(self, batch: Batch) -> list[Int[Array, "scans tokens members"]]:
        return gather_scale_centres(batch | {"points": jnp.indices(batch["points"].shape[:2])[1, ..., None]})

    def validate_settings(self) -> None:
        super().validate_settings()
        first, second, third = self.inputs.counts
        require(
            first >= max(second, self.coarse_sizes[0]) and second >= max(third, self.coarse_sizes[1]) and third >= 3,
            f"Point-M2AE's scales have too few patches: {first}, {second} and {third}; expected each to be at least "
            f"the next and its model.coarse_sizes {self.coarse_sizes}, and the last at least 3",
        )
        require_nonempty_mask(self.mask_ratio, third, "patches of the coarsest scale")
        require_multiple("model.width", self.width, 4 * self.heads, "4 times model.heads")


def gather_scale_centres(batch: Batch) -> list[Float[Array, "scans _ 3"]]:
    first = gather_rows(batch["points"], batch["centre_index"])
    second = gather_rows(first, batch["centre_index2"])
    return [first, second, gather_rows(second, batch["centre_index3"])]


class Backbone(nn.Module):
    settings: PointM2AE

    @nn.compact
    def __call__(
        self,
        batch: Batch,
        attention_masks: list[AttentionMask],
        mode: Mode,
        masks: list[Bool[Array, "scans _"]] | None = None,
    ) -> list[Tokens]:
        settings = self.settings
        drop_paths = compute_drop_path_rates(3 * settings.depth, settings.drop_path)
        members, widths = extract_patches(batch)[1], settings.patch_widths
        encoded = []
        for scale, centres in enumerate(gather_scale_centres(batch)):
            width = settings.width >> (2 - scale)
            tokens = PatchNet(widths, width, "normal", name=f"token_embed{scale}")(members, mode)
            positions = Mlp(width, width, "normal", name=f"position{scale}")(centres)
            rates = drop_paths[scale * settings.depth :][: settings.depth]
            blocks = Transformer(settings.heads, rates, "normal", name=f"blocks{scale}")
            x = blocks(tokens, positions, mode, attention_masks[scale])[-1]
            if masks:  # masked tokens are kept for static shapes, and are reset to their input embedding
                x = jnp.where(masks[scale][..., None], tokens, x)
            encoded.append(LayerNorm(name=f"norm{scale}")(x))
            if scale < 2:
                members, widths = (
                    gather_rows(x.astype(mode.dtype), batch[f"patch_index{scale + 2}"]),
                    (width, width, 2 * width),
                )
        return encoded


class TokenPropagation(nn.Module):
    @nn.compact
    def __call__(self, skip: Tokens, coarser: Tokens, mode: Mode) -> Tokens:
        width = skip.shape[-1]
        x = LinearNormActivation(width, gelu, name="fuse")(skip, coarser, mode=mode)
        update = LinearNormActivation(width, identity, name="second")(
            LinearNormActivation(width, gelu, name="first")(x, mode=mode), mode=mode
        )
        return gelu(x + update)


class Autoencoder(Objective):
    settings: PointM2AE

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        scans, coarsest = batch["centre_index3"].shape
        return {"mask3": sample_random_mask(mode.derive_scan_keys("mask", scans), coarsest, self.settings.mask_ratio)}

    @nn.compact
    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        settings = self.settings
        first, second, third = gather_scale_centres(batch)
        mask3 = batch["mask3"]
        mask2 = back_project_mask(mask3, batch["patch_index3"], second.shape[1])
        masks = [back_project_mask(mask2, batch["patch_index2"], first.shape[1]), mask2, mask3]
        visible_keys = [~mask[:, None] for mask in masks]
        _, encoded2, encoded3 = Backbone(settings, name="backbone")(batch, visible_keys, mode, masks)

        def apply_decoder(index: int, x: Tokens, centres: Array, drop_path: float) -> Tokens:
            positions = Mlp(x.shape[-1], x.shape[-1], name=f"decoder_position{index}")(centres)
            return Transformer(settings.heads, (drop_path,), "xavier", name=f"decoder{index}")(x, positions, mode)[-1]

        mask_token = self.param("mask_token", SMALL_NORMAL_INITIALISER, (1, settings.width))
        x = apply_decoder(0, jnp.where(mask3[..., None], mask_token, encoded3), third, 0)
        skip = jnp.where(mask2[..., None], 0, encoded2)
        x = TokenPropagation(name="token_propagation")(skip, interpolate_inverse_distance(x, third, second), mode)
        decoded = LayerNorm(name="decoder_norm")(apply_decoder(1, x, second, settings.drop_path))

        # The target is a masked token's neighbouring centres at the finest scale, never raw points.
        target = gather_rows(first, batch["patch_index2"]) - second[:, :, None]
        predicted = Linear(3 * settings.patch_size, name="to_points")(decoded).reshape(*mask2.shape, -1, 3)
        loss = (mode.compute_mean_weights(mask2) * compute_chamfer_losses(predicted, target)[1]).sum()
        outputs = {
            "visible": jnp.where(
                masks[0][..., None, None], jnp.nan, gather_rows(batch["points"], batch["patch_index"])
            ),
            "reconstructed": jnp.where(mask2[..., None, None], predicted + second[:, :, None], jnp.nan),
        }
        return ObjectiveOutput(loss, {"hidden_share": mask2.mean()}, outputs)


class Segmenter(PatchSegmenter):
    settings: PointM2AE

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings = self.settings
        hidden_width, propagated_width, first_width, second_width, third_width = settings.head_widths
        centres = gather_scale_centres(batch)
        local_masks = [
            compute_squared_distances(positions, positions) < radius**2
            for positions, radius in zip(centres, settings.radii, strict=True)
        ]
        encoded = Backbone(settings, name="backbone")(batch, local_masks, mode)
        scales = [
            FeaturePropagation(hidden_width, propagated_width, name=f"propagation{scale}")(
                encoded[scale], centres[scale], *select_queries(batch, f"nearest_centres{suffix}"), mode
            )
            for scale, suffix in enumerate(("", "2", "3"))
        ]
        global_features = jnp.concatenate([maximum(x, 1) + x.mean(1, jnp.float32) for x in scales], -1)[:, None]
        x = Dropout(settings.dropout)(
            LinearNormActivation(first_width, name="first")(global_features, *scales, mode=mode), mode
        )
        x = LinearNormActivation(third_width, name="third")(
            LinearNormActivation(second_width, name="second")(x, mode=mode), mode=mode
        )
        return Linear(self.classes, name="out")(x)
