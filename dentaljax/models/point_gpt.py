"""Point-GPT (Chen et al., 2023): order the patches and predict each from its predecessors."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dentaljax.config import Count, Range, Stage
from dentaljax.layers.basic import InitScheme, LayerNorm, Linear
from dentaljax.layers.heads import SegmentationHead
from dentaljax.layers.initialisers import make_normal_initialiser
from dentaljax.layers.mode import Mode
from dentaljax.layers.patch_embedding import PatchNet
from dentaljax.layers.transformer import (
    Tokens,
    Transformer,
    compute_drop_path_rates,
    prepend_tokens,
    select_head_inputs,
)
from dentaljax.models.method import Batch, Objective, ObjectiveOutput
from dentaljax.models.patches import PatchInputs, PatchMethod, PatchSegmenter, extract_patches, select_queries
from dentaljax.models.validation import require_multiple
from dentaljax.ops.chamfer import compute_chamfer_losses
from dentaljax.ops.masking import sample_random_mask
from dentaljax.ops.neighbours import gather_rows
from dentaljax.ops.sampling import argsort_morton

UNMASKED_PREFIX_LENGTH = 10  # tokens, so that early queries have keys to attend to


@dataclass(frozen=True)
class PointGPT(PatchMethod):
    name: ClassVar[str] = "point_gpt"
    title: ClassVar[str] = "Point-GPT"
    settings_fixed_by_weights: ClassVar[tuple[str, ...]] = (*PatchMethod.settings_fixed_by_weights, "position_base")

    decoder_depth: Count = 4
    head_widths: tuple[Count, Count, Count, Count] = (1536, 1024, 512, 256)
    order: Literal["chain", "morton"] = "chain"  # the original code's, or the one that its paper describes
    # At the original's value of 1, all frequencies are equal and points one unit apart have the same encoding.
    position_base: Annotated[float, Range(1)] = 1.0

    @property
    def inputs(self) -> PatchInputs:
        return PatchInputs(self.normalisation, self.patches, self.patch_size, use_chain_order=self.order == "chain")

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Generator(self) if stage == "pretrain" else Segmenter(classes, self)

    def get_token_faces(self, batch: Batch) -> list[Int[Array, "scans tokens members"]]:
        return super().get_token_faces(order_patches(batch, self))

    def validate_settings(self) -> None:
        super().validate_settings()
        require_multiple("model.width", self.width, 6)  # a sine and a cosine per axis and frequency


def encode_positions(points: Float[Array, "scans tokens 3"], settings: PointGPT) -> Tokens:
    """Return alternating sines and cosines of x, then of y, then of z."""
    frequency_count = settings.width // 6
    frequencies = 2 * np.pi / settings.position_base ** (np.arange(frequency_count) / frequency_count)
    angles = points[..., None] * frequencies.astype(np.float32)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*points.shape[:2], -1)


def order_patches(batch: Batch, settings: PointGPT) -> Batch:
    """Return `batch` in `settings.order`. Chain order is cached; Morton order depends on the rotation."""
    if settings.order == "chain":
        return batch
    order = argsort_morton(gather_rows(batch["points"], batch["centre_index"]))
    return batch | {
        "centre_index": gather_rows(batch["centre_index"], order),
        "patch_index": gather_rows(batch["patch_index"], order),
        "nearest_centres": gather_rows(order.argsort(-1), batch["nearest_centres"]),
    }


class Backbone(nn.Module):
    settings: PointGPT
    init_scheme: InitScheme
    drop_path: float

    def setup(self) -> None:
        settings = self.settings
        self.embed = PatchNet(settings.patch_widths, settings.width, self.init_scheme)
        self.start = self.param("start", make_normal_initialiser(1), (settings.width,))
        self.start_position = self.param("start_position", nn.initializers.zeros, (1, 1, settings.width))
        drop_paths = compute_drop_path_rates(settings.depth, self.drop_path)
        self.blocks = Transformer(settings.heads, drop_paths, self.init_scheme, gpt=True)


class Generator(Objective):
    settings: PointGPT

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        """Sample one mask for the whole batch, as in the original."""
        keys = mode.derive_shared_key("columns")[None]
        masked = sample_random_mask(keys, self.settings.patches - UNMASKED_PREFIX_LENGTH, self.settings.mask_ratio)
        return {"masked_columns": jnp.pad(masked[0], (UNMASKED_PREFIX_LENGTH, 0))}

    @nn.compact
    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        settings = self.settings
        centres, patches = extract_patches(order_patches(batch, settings))
        masked = batch["masked_columns"]
        attention_mask = (~masked | jnp.eye(settings.patches, dtype=bool))[None]

        # Token i holds patch i - 1 and predicts patch i.
        backbone = Backbone(settings, "normal", 0.0, name="backbone")
        tokens = prepend_tokens([backbone.start], backbone.embed(patches, mode)[:, :-1])
        positions = prepend_tokens([backbone.start_position], encode_positions(centres[:, :-1], settings))
        encoded = LayerNorm(name="encoder_norm")(backbone.blocks(tokens, positions, mode, attention_mask)[-1])

        # The generator receives the direction to the next patch, but not the distance.
        directions = centres[:, 1:] - centres[:, :-1]
        directions /= jnp.maximum(jnp.linalg.norm(directions, axis=-1, keepdims=True), 1e-12)
        prompts = encode_positions(jnp.concatenate([centres[:, :1], directions], 1), settings)
        decoder = Transformer(settings.heads, (0,) * settings.decoder_depth, "normal", True, name="decoder")
        decoded = LayerNorm(name="decoder_norm")(decoder(encoded, prompts, mode, attention_mask)[-1])

        to_points = Linear(3 * settings.patch_size, init_scheme="normal", name="to_points")
        predicted = to_points(decoded).reshape(patches.shape)
        l1, l2 = (distances.mean() for distances in compute_chamfer_losses(predicted, patches))
        origins = centres[:, :, None]
        visible = jnp.where(jnp.append(masked[1:], True)[:, None, None], jnp.nan, patches + origins)
        return ObjectiveOutput(
            l1 + l2, {"chamfer_l1": l1, "chamfer_l2": l2}, {"visible": visible, "reconstructed": predicted + origins}
        )


class Segmenter(PatchSegmenter):
    settings: PointGPT

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings = self.settings
        batch = order_patches(batch, settings)
        centres, patches = extract_patches(batch)
        backbone = Backbone(settings, "uniform", settings.drop_path, name="backbone")
        class_token = self.param("class_token", nn.initializers.zeros, (1, 1, settings.width))
        class_position = self.param("class_position", make_normal_initialiser(1), (1, 1, settings.width))

        # The original swaps the first two position embeddings, and its weights depend on that.
        tokens = prepend_tokens([backbone.start, class_token], backbone.embed(patches, mode))
        positions = prepend_tokens([class_position, backbone.start_position], encode_positions(centres, settings))
        outputs = backbone.blocks(tokens, positions, mode)
        norm = LayerNorm(name="norm")
        features = jnp.concatenate([norm(x[:, 2:]) for x in select_head_inputs(outputs)], -1)
        head = SegmentationHead(settings.head_widths, settings.dropout, self.classes, name="head")
        return head(features, centres, *select_queries(batch, "nearest_centres"), mode)
