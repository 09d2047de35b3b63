"""Point-MAE (Pang et al., 2022): encode the visible patches and reconstruct the masked ones."""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from dentaljax.config import Count, Stage
from dentaljax.layers.basic import InitScheme, LayerNorm, Linear
from dentaljax.layers.heads import SegmentationHead
from dentaljax.layers.initialisers import SMALL_NORMAL_INITIALISER
from dentaljax.layers.mode import Mode
from dentaljax.layers.patch_embedding import PatchNet
from dentaljax.layers.transformer import (
    POSITION_HIDDEN_WIDTH,
    Mlp,
    Tokens,
    Transformer,
    compute_drop_path_rates,
    select_head_inputs,
)
from dentaljax.models.method import Batch, Objective, ObjectiveOutput
from dentaljax.models.patches import PatchMethod, PatchSegmenter, extract_patches, select_queries
from dentaljax.ops.chamfer import compute_chamfer_losses
from dentaljax.ops.masking import argsort_visible_first, count_masked, sample_random_mask
from dentaljax.ops.neighbours import gather_rows


@dataclass(frozen=True)
class PointMAE(PatchMethod):
    name: ClassVar[str] = "point_mae"
    title: ClassVar[str] = "Point-MAE"

    decoder_depth: Count = 4
    head_widths: tuple[Count, Count, Count, Count] = (1536, 1024, 512, 256)
    # The original also embeds masked patches and discards them; they affect only the batch statistics.
    embed_hidden: bool = False

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Autoencoder(self) if stage == "pretrain" else Segmenter(classes, self)


class Backbone(nn.Module):
    settings: PointMAE
    init_scheme: InitScheme

    def setup(self) -> None:
        settings = self.settings
        self.embed = PatchNet(settings.patch_widths, settings.width, self.init_scheme)
        self.position = Mlp(POSITION_HIDDEN_WIDTH, settings.width, self.init_scheme)
        drop_paths = compute_drop_path_rates(settings.depth, settings.drop_path)
        self.blocks = Transformer(settings.heads, drop_paths, self.init_scheme)
        self.norm = LayerNorm()

    def __call__(self, tokens: Tokens, centres: Float[Array, "scans tokens 3"], mode: Mode) -> list[Tokens]:
        return [self.norm(x) for x in select_head_inputs(self.blocks(tokens, self.position(centres), mode))]


class Autoencoder(Objective):
    settings: PointMAE

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        keys = mode.derive_scan_keys("mask", len(batch["points"]))
        return {"mask": sample_random_mask(keys, self.settings.patches, self.settings.mask_ratio)}

    @nn.compact
    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        settings = self.settings
        masked_count = count_masked(settings.patches, settings.mask_ratio)
        visible_count = settings.patches - masked_count
        order = argsort_visible_first(batch["mask"])
        centres, patches = (gather_rows(array, order) for array in extract_patches(batch))

        backbone = Backbone(settings, "normal", name="backbone")
        tokens = backbone.embed(patches if settings.embed_hidden else patches[:, :visible_count], mode)
        encoded = backbone(tokens[:, :visible_count], centres[:, :visible_count], mode)[-1]

        mask_token = self.param("mask_token", SMALL_NORMAL_INITIALISER, (1, 1, settings.width))
        x = jnp.concatenate([encoded, jnp.tile(mask_token, (len(encoded), masked_count, 1))], 1)
        positions = Mlp(POSITION_HIDDEN_WIDTH, settings.width, name="decoder_position")(centres)
        drop_paths = compute_drop_path_rates(settings.decoder_depth, settings.drop_path)
        decoder = Transformer(settings.heads, drop_paths, "xavier", name="decoder")
        decoded = LayerNorm(name="decoder_norm")(decoder(x, positions, mode, skipped_token_count=visible_count)[-1])

        target = patches[:, visible_count:]
        predicted = Linear(3 * settings.patch_size, name="to_points")(decoded).reshape(target.shape)
        origins = centres[:, :, None]
        outputs = {
            "visible": (patches + origins)[:, :visible_count],
            "reconstructed": predicted + origins[:, visible_count:],
        }
        return ObjectiveOutput(compute_chamfer_losses(predicted, target)[1].mean(), outputs=outputs)


class Segmenter(PatchSegmenter):
    settings: PointMAE

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        centres, patches = extract_patches(batch)
        backbone = Backbone(self.settings, "uniform", name="backbone")
        tokens = jnp.concatenate(backbone(backbone.embed(patches, mode), centres, mode), -1)
        head = SegmentationHead(self.settings.head_widths, self.settings.dropout, self.classes, name="head")
        return head(tokens, centres, *select_queries(batch, "nearest_centres"), mode)
