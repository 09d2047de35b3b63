"""Point-BERT (Yu et al., 2022): predict each masked patch's dVAE code, with a contrastive loss on mixed scans."""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from dentaljax.config import Count, Fraction, NonNegativeFloat, NonNegativeInt, Stage
from dentaljax.errors import require
from dentaljax.layers.basic import Dropout, InitScheme, LayerNorm, Linear, LinearNormActivation, LinearNormLeakyRelu
from dentaljax.layers.edges import Graph, apply_edge_layer
from dentaljax.layers.heads import FeaturePropagation
from dentaljax.layers.initialisers import SMALL_NORMAL_INITIALISER, make_normal_initialiser
from dentaljax.layers.mode import Mode
from dentaljax.layers.patch_embedding import PatchNet
from dentaljax.layers.transformer import (
    POSITION_HIDDEN_WIDTH,
    Mlp,
    Tokens,
    Transformer,
    compute_drop_path_rates,
    prepend_tokens,
    select_head_inputs,
)
from dentaljax.models.dvae import Dvae, DvaeSettings, Tokeniser
from dentaljax.models.method import (
    Batch,
    Example,
    Objective,
    ObjectiveOutput,
    Variables,
    initialise_variables,
)
from dentaljax.models.patches import PatchSegmenter, PointInputs, extract_patches, sample_centre_indices, select_queries
from dentaljax.models.validation import require_at_most, require_multiple
from dentaljax.ops.masking import argsort_visible_first, count_masked, sample_block_mask
from dentaljax.ops.neighbours import gather_rows
from dentaljax.ops.pooling import maximum
from dentaljax.scans.groupings import find_neighbour_indices

Centres = Float[Array, "scans patches 3"]
Patches = Float[Array, "scans patches points 3"]
Mask = Bool[Array, "scans patches"]


@dataclass(frozen=True)
class BertInputs(PointInputs):
    patches: int
    patch_size: int
    levels: tuple[int, int]

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        sample = sample_centre_indices(points, max(self.patches, *self.levels))
        centres, coarse, fine = (points[sample[:count]] for count in (self.patches, *self.levels))
        return {
            "centre_index": sample[: self.patches],
            "patch_index": find_neighbour_indices(centres, points, self.patch_size),
            "centre_graph": find_neighbour_indices(centres, centres, 4),
            "coarse_index": sample[: len(coarse)],
            "coarse_to_centres": find_neighbour_indices(coarse, centres, 4),
            "coarse_graph": find_neighbour_indices(coarse, coarse, 4),
            "fine_index": sample[: len(fine)],
            "fine_to_centres": find_neighbour_indices(fine, centres, 3),
            "fine_to_coarse": find_neighbour_indices(fine, coarse, 4),
            "fine_graph": find_neighbour_indices(fine, fine, 4),
            "nearest_fine": find_neighbour_indices(points, fine, 3),
        }


@dataclass(frozen=True)
class PointBERT(DvaeSettings):
    name: ClassVar[str] = "point_bert"
    title: ClassVar[str] = "Point-BERT"
    stages: ClassVar[tuple[Stage, ...]] = ("dvae", "pretrain", "finetune")

    feature_width: Count = 512
    queue_length: Count = 16_384
    momentum: Fraction = 0.999
    contrast_temperature: NonNegativeFloat = 0.07
    head_widths: tuple[Count, Count, Count] = (1536, 512, 128)
    head_levels: tuple[NonNegativeInt, NonNegativeInt] = (
        0,
        0,
    )  # point counts of the upsampling levels; 0 is 2 and 4 times `patches`

    @property
    def inputs(self) -> BertInputs:
        levels = (self.head_levels[0] or 2 * self.patches, self.head_levels[1] or 4 * self.patches)
        return BertInputs(self.normalisation, self.patches, self.patch_size, levels)

    def objective(self, stage: Stage, classes: int) -> Objective:
        if stage == "dvae":
            return Dvae(self)
        return MaskedModelling(self) if stage == "pretrain" else Segmenter(classes, self)

    def validate_settings(self) -> None:
        super().validate_settings()
        for name in ("patch_size", "vocabulary", "code_width", "width"):
            require_multiple(f"model.{name}", getattr(self, name), 4)
        require_multiple("model.graph_width", self.graph_width, 2)
        require_multiple("model.head_widths[1]", self.head_widths[1], 4)
        require_at_most("model.head_levels", max(self.inputs.levels), "model.faces", self.faces)

    def transfer_weights(self, stage: Stage, initial: Variables, source_stage: Stage, source: Variables) -> Variables:
        if stage == "finetune":
            return super().transfer_weights(stage, initial, source_stage, source)
        require(
            stage == "pretrain" and source_stage != "finetune",
            f"Point-BERT's {stage} cannot start from these weights of {source_stage}",
        )
        if source_stage == "pretrain":
            return source | {"queue": initial["queue"]}
        # The backbone's patch embedding is initialised from the dVAE's.
        tokeniser = {name: collection["coder"] for name, collection in source.items()}
        network = {
            name: initial[name] | {"backbone": initial[name]["backbone"] | {"embed": tokeniser[name]["embed"]}}
            for name in tokeniser
        }
        return initial | network | {"frozen": tokeniser, "momentum": _select_key_network(network)}


class Backbone(nn.Module):
    settings: PointBERT
    init_scheme: InitScheme

    @nn.compact
    def __call__(
        self, centres: Centres, patches: Patches, mode: Mode, mask: Mask | None = None, mask_token: Array | None = None
    ) -> list[Tokens]:
        """Return the outputs at each third of the depth, with the class token first."""
        settings = self.settings
        codes = PatchNet(settings.patch_widths, settings.code_width, self.init_scheme, name="embed")(patches, mode)
        tokens = Linear(settings.width, init_scheme=self.init_scheme, name="widen")(codes)
        if mask is not None and mask_token is not None:
            tokens = jnp.where(mask[..., None], mask_token, tokens)
        shape, is_pretraining = (1, 1, settings.width), self.init_scheme == "normal"
        class_token = self.param(
            "class_token", SMALL_NORMAL_INITIALISER if is_pretraining else nn.initializers.zeros, shape
        )
        class_position = self.param("class_position", make_normal_initialiser(0.02 if is_pretraining else 1), shape)
        positions = Mlp(POSITION_HIDDEN_WIDTH, settings.width, self.init_scheme, name="position")(centres)
        drop_paths = compute_drop_path_rates(settings.depth, settings.drop_path)
        blocks = Transformer(settings.heads, drop_paths, self.init_scheme, name="blocks")
        outputs = blocks(prepend_tokens([class_token], tokens), prepend_tokens([class_position], positions), mode)
        return list(map(LayerNorm(name="norm"), select_head_inputs(outputs)))


def _select_key_network(network: Variables) -> Variables:
    """Return the query network's variables without "to_codes", which the key network never uses."""
    params = {name: value for name, value in network["params"].items() if name != "to_codes"}
    return {"params": params, "batch_stats": network["batch_stats"]}


def _get_partner_scans(array: Array, mode: Mode) -> Array:
    """Return scan B - 1 - b for each local scan b of a global batch of size B."""
    return mode.gather_over_devices(array)[::-1][mode.get_batch_indices(len(array))]


def _mix_patches(array: Array, keep: Mask, mode: Mode) -> Array:
    """Return `array` where `keep` is true, and the partner scan's patches elsewhere."""
    return jnp.where(keep.reshape(*keep.shape, *(1,) * (array.ndim - 2)), array, _get_partner_scans(array, mode))


class MaskedModelling(Objective):
    """Its collections include the "frozen" tokeniser, the "momentum" key network and the "queue" of past keys."""

    settings: PointBERT

    def setup(self) -> None:
        settings = self.settings
        self.backbone = Backbone(settings, "normal")
        self.mask_token = self.param("mask_token", SMALL_NORMAL_INITIALISER, (1, 1, settings.width))
        self.to_codes = Linear(settings.vocabulary, init_scheme="normal")
        self.to_feature = Mlp(settings.feature_width, settings.feature_width, "normal")

    @nn.nowrap
    def initialise_variables(self, key: Array, batch: Batch) -> Variables:
        settings = self.settings
        network_key, tokeniser_key, queue_key = jax.random.split(key, 3)
        queue = jax.random.normal(queue_key, (settings.feature_width, settings.queue_length))
        network = super().initialise_variables(network_key, batch)
        return network | {
            "frozen": initialise_variables(Tokeniser(settings), tokeniser_key, batch),
            "momentum": _select_key_network(network),
            "queue": {"keys": queue / jnp.linalg.norm(queue, axis=0), "pointer": jnp.int32(0)},
        }

    def _trace_forward_pass(self, batch: Batch, mode: Mode) -> None:
        self.to_codes(self.encode_patches(*extract_patches(batch), None, mode)[0])

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        centres, _ = extract_patches(batch)
        scan_count, patch_count, _ = centres.shape
        mix_ratio = jax.vmap(jax.random.uniform)(mode.derive_scan_keys("share", scan_count))
        samples = jax.vmap(lambda key: jax.random.uniform(key, (patch_count,)))(
            mode.derive_scan_keys("keep", scan_count)
        )
        keep = samples < mix_ratio[:, None]
        centres_by_mask = {"mask": centres, "mask_key": centres, "mask_mixed": _mix_patches(centres, keep, mode)}
        masks = {
            name: sample_block_mask(mode.derive_scan_keys(name, scan_count), mask_centres, self.settings.mask_ratio)
            for name, mask_centres in centres_by_mask.items()
        }
        return masks | {"mix_lambda": mix_ratio, "mix_keep": keep}

    def encode_patches(
        self, centres: Centres, patches: Patches, mask: Mask | None, mode: Mode
    ) -> tuple[Tokens, Float[Array, "scans feature"]]:
        """Return the patch tokens, and a unit feature vector for the whole scan."""
        encoded = self.backbone(centres, patches, mode, mask, self.mask_token)[-1]
        feature = self.to_feature(encoded[:, 0])
        return encoded[:, 1:], feature / jnp.maximum(jnp.linalg.norm(feature, axis=-1, keepdims=True), 1e-12)

    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        centres, patches = extract_patches(batch)
        tokeniser = Tokeniser(self.settings, parent=None).bind(self.variables["frozen"])
        codes = tokeniser(batch, Mode(dtype=mode.dtype)).argmax(-1)
        mixed_centres, mixed_patches, mixed_codes = (
            _mix_patches(x, batch["mix_keep"], mode) for x in (centres, patches, codes)
        )
        encoded, _ = self.encode_patches(centres, patches, batch["mask"], mode.fork_key("plain"))
        encoded_mixed, feature = self.encode_patches(
            mixed_centres, mixed_patches, batch["mask_mixed"], mode.fork_key("mixed")
        )

        unmixed_loss, accuracy = self._compute_code_loss(encoded.astype(mode.dtype), codes, batch["mask"])
        code_loss = (
            unmixed_loss
            + self._compute_code_loss(encoded_mixed.astype(mode.dtype), mixed_codes, batch["mask_mixed"])[0]
        )
        keys = mode.gather_over_devices(self._compute_keys(centres, patches, batch["mask_key"], mode.fork_key("keys")))
        contrastive = self._compute_contrastive_loss(feature, keys, batch["mix_lambda"], mode)
        if mode.train:
            self._enqueue_keys(keys)
        measurements = {"code_loss": code_loss, "contrastive_loss": contrastive, "code_accuracy": accuracy}
        return ObjectiveOutput(code_loss + contrastive, measurements)

    def _compute_code_loss(
        self, encoded: Tokens, codes: Int[Array, "scans patches"], mask: Mask
    ) -> tuple[Array, Array]:
        masked_indices = argsort_visible_first(mask)[
            :, -count_masked(self.settings.patches, self.settings.mask_ratio) :
        ]
        logits, codes = (
            self.to_codes(gather_rows(encoded, masked_indices)).astype(jnp.float32),
            gather_rows(codes, masked_indices),
        )
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, codes).mean()
        return loss, 100 * (logits.argmax(-1) == codes).mean()

    def _compute_keys(
        self, centres: Centres, patches: Patches, mask: Mask, mode: Mode
    ) -> Float[Array, "scans feature"]:
        key_variables = self.variables["momentum"]
        query = jax.lax.stop_gradient(_select_key_network(dict(self.variables))["params"])
        params = optax.incremental_update(query, key_variables["params"], 1 - self.settings.momentum)
        (_, keys), state = self.clone(parent=None).apply(
            {**key_variables, "params": params},
            centres,
            patches,
            mask,
            mode,
            method="encode_patches",
            mutable="batch_stats",
        )
        if mode.train:
            self.put_variable("momentum", "params", params)
            self.put_variable("momentum", "batch_stats", state["batch_stats"])
        return keys

    def _compute_contrastive_loss(self, feature: Array, keys: Array, mix_ratio: Array, mode: Mode) -> Array:
        """Return the MoCo loss against a mixed scan's two source scans, weighted by their mixing ratios."""
        candidates = jnp.concatenate([keys.T, self.get_variable("queue", "keys")], 1)
        log_probabilities = jax.nn.log_softmax(feature @ candidates / self.settings.contrast_temperature)
        batch_indices = mode.get_batch_indices(len(feature))
        return -(
            mix_ratio * gather_rows(log_probabilities, batch_indices)
            + (1 - mix_ratio) * gather_rows(log_probabilities, len(keys) - 1 - batch_indices)
        ).mean()

    def _enqueue_keys(self, keys: Float[Array, "batch feature"]) -> None:
        length, pointer = self.settings.queue_length, self.variables["queue"]["pointer"]
        indices = (pointer + jnp.arange(len(keys))) % length
        self.put_variable("queue", "keys", self.get_variable("queue", "keys").at[:, indices].set(keys.T))
        self.put_variable("queue", "pointer", (pointer + len(keys)) % length)


class Upsampling(nn.Module):
    hidden_width: int

    @nn.compact
    def __call__(self, sources: Tokens, queries: Tokens, to_sources: Graph, graph: Graph, mode: Mode) -> Tokens:
        first = LinearNormLeakyRelu(self.hidden_width, statistics="group", name="first")
        second = LinearNormLeakyRelu(queries.shape[-1], statistics="group", name="second")
        x = maximum(apply_edge_layer(first, queries, to_sources, mode, sources.astype(mode.dtype)), 2)
        return maximum(apply_edge_layer(second, x, graph, mode), 2)


class Segmenter(PatchSegmenter):
    settings: PointBERT

    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        # The original halves the batch norm momentum every 20 of its 300 epochs.
        momentum = jnp.maximum(0.1 * 0.5 ** jnp.floor(15 * progress), 0.01)
        return super().score(batch, mode.replace(statistics_momentum=momentum), progress)

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings = self.settings
        propagation_width, hidden_width, last_width = settings.head_widths
        centres, patches = extract_patches(batch)
        early, middle, late = (x[:, 1:] for x in Backbone(settings, "uniform", name="backbone")(centres, patches, mode))
        coarse, fine = (gather_rows(batch["points"], batch[name]) for name in ("coarse_index", "fine_index"))

        def propagate_features(name: str, features: Array, sources: Array, queries: Array, index: Array) -> Array:
            return FeaturePropagation(propagation_width, settings.width, name=name)(
                features, sources, queries, index, mode
            )

        skip = propagate_features("to_coarse", middle, centres, coarse, batch["coarse_to_centres"][..., :3])
        x = Upsampling(hidden_width, name="up_coarse")(
            late, skip, batch["coarse_to_centres"], batch["coarse_graph"], mode
        )
        skip = propagate_features("to_fine", early, centres, fine, batch["fine_to_centres"])
        x = Upsampling(hidden_width, name="up_fine")(x, skip, batch["fine_to_coarse"], batch["fine_graph"], mode)
        x = propagate_features("to_faces", x, fine, *select_queries(batch, "nearest_fine"))
        return Linear(self.classes, name="out")(
            Dropout(settings.dropout)(LinearNormActivation(last_width, name="last")(x, mode=mode), mode)
        )
