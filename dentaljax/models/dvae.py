"""Point-BERT's discrete VAE, which learns a vocabulary of patches."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dentaljax.config import Count, NonNegativeFloat
from dentaljax.layers.basic import Linear, LinearNormActivation, LinearNormLeakyRelu
from dentaljax.layers.edges import Graph, apply_edge_layer
from dentaljax.layers.initialisers import make_normal_initialiser
from dentaljax.layers.mode import Mode
from dentaljax.layers.patch_embedding import PatchNet
from dentaljax.layers.transformer import Tokens
from dentaljax.models.method import Batch, Objective, ObjectiveOutput
from dentaljax.models.patches import PatchMethod, extract_patches
from dentaljax.ops.chamfer import compute_chamfer_losses
from dentaljax.ops.pooling import maximum
from dentaljax.ops.primitives import apply_projection

FOLDING_GRID = ((-0.05, -0.05), (0.05, -0.05), (-0.05, 0.05), (0.05, 0.05))  # one seed per fine point


@dataclass(frozen=True)
class DvaeSettings(PatchMethod):
    vocabulary: Count = 8192
    code_width: Count = 256
    graph_width: Count = 128  # its edge layers are 2, 4, 4 and 8 times as wide
    fold_widths: tuple[Count, Count] = (1024, 512)
    temperature: tuple[NonNegativeFloat, NonNegativeFloat] = (1.0, 0.0625)  # decays over the first half of the stage
    kl_weight: NonNegativeFloat = 0.1  # rises from 0 between 5% and 55% of the stage


def compute_cosine_ramp(progress: Array, start: float, end: float) -> Array:
    """Return a value that rises from 0 at `progress` = `start` to 1 at `progress` = `end`."""
    return (1 - jnp.cos(jnp.pi * jnp.clip((progress - start) / (end - start), 0, 1))) / 2


class GraphNet(nn.Module):
    """A DGCNN that mixes each patch's features with those of its neighbouring patches."""

    width: int
    features: int

    @nn.compact
    def __call__(self, x: Tokens, graph: Graph, mode: Mode) -> Tokens:
        x = Linear(self.width, name="first")(x)
        stages = []
        for index, factor in enumerate((2, 4, 4, 8)):
            layer = LinearNormLeakyRelu(factor * self.width, statistics="group", name=f"edges{index}")
            x = maximum(apply_edge_layer(layer, x, graph, mode), 2)
            stages.append(x)
        return LinearNormLeakyRelu(self.features, statistics="group", name="out")(
            jnp.concatenate(stages, -1), mode=mode
        )


class Tokeniser(nn.Module):
    """The encoder, which Point-BERT reuses: maps patches to logits over the vocabulary."""

    settings: DvaeSettings

    @nn.compact
    def __call__(self, batch: Batch, mode: Mode) -> Float[Array, "scans patches vocabulary"]:
        settings = self.settings
        x = PatchNet(settings.patch_widths, settings.code_width, "uniform", name="embed")(
            extract_patches(batch)[1], mode
        )
        return GraphNet(settings.graph_width, settings.vocabulary, name="graph")(x, batch["centre_graph"], mode)


class FoldingDecoder(nn.Module):
    """Predicts a quarter of a patch's points, then expands each to four, as in FoldingNet."""

    widths: tuple[int, int]
    point_count: int

    @nn.compact
    def __call__(
        self, features: Tokens, mode: Mode
    ) -> tuple[Float[Array, "scans patches coarse 3"], Float[Array, "scans patches points 3"]]:
        x = features
        for index in range(2):
            x = nn.relu(Linear(self.widths[0], name=f"coarse{index}")(x))
        coarse = Linear(3 * self.point_count // 4, name="to_coarse")(x.astype(jnp.float32)).reshape(
            *x.shape[:2], -1, 1, 3
        )
        x = LinearNormActivation(self.widths[1], name="fine0")(
            features[:, :, None, None], jnp.array(FOLDING_GRID), coarse, mode=mode
        )
        fine = coarse + Linear(3, name="to_fine")(LinearNormActivation(self.widths[1], name="fine1")(x, mode=mode))
        return coarse[..., 0, :], fine.reshape(*x.shape[:2], -1, 3)


class Dvae(Objective):
    settings: DvaeSettings

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        shape = (self.settings.patches, self.settings.vocabulary)
        keys = mode.derive_scan_keys("gumbel", len(batch["points"]))
        return {"gumbel": jax.vmap(lambda key: jax.random.gumbel(key, shape))(keys)}

    @nn.compact
    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        settings = self.settings
        initial_temperature, final_temperature = settings.temperature
        temperature = initial_temperature + (final_temperature - initial_temperature) * compute_cosine_ramp(
            progress, 0, 0.5
        )
        kl_weight = settings.kl_weight * compute_cosine_ramp(progress, 0.05, 0.55)

        logits = Tokeniser(settings, name="coder")(batch, mode).astype(jnp.float32)
        codebook = self.param("codebook", make_normal_initialiser(1), (settings.vocabulary, settings.code_width))
        sampled = apply_projection(
            jax.nn.softmax((logits + batch["gumbel"]) / temperature).astype(mode.dtype), codebook
        )
        graph_net = GraphNet(settings.graph_width, settings.code_width, name="graph")
        decoded = graph_net(sampled, batch["centre_graph"], mode)
        coarse, fine = FoldingDecoder(settings.fold_widths, settings.patch_size, name="folding")(decoded, mode)

        centres, patches = extract_patches(batch)
        reconstruction = (
            compute_chamfer_losses(coarse, patches)[0].mean() + compute_chamfer_losses(fine, patches)[0].mean()
        )
        # KL(uniform || q), where q is a scan's mean distribution over the codes.
        kl = -jnp.log(jax.nn.softmax(logits).mean(1) * settings.vocabulary).mean()
        codes = mode.gather_over_devices(logits.argmax(-1))
        measurements = {
            "reconstruction": reconstruction,
            "kl": kl,
            "codes_used": jnp.zeros(settings.vocabulary).at[codes].set(1).sum(),
            "temperature": temperature,
            "kl_weight": kl_weight,
        }
        outputs = {"visible": patches + centres[:, :, None], "reconstructed": fine + centres[:, :, None]}
        return ObjectiveOutput(reconstruction + kl_weight * kl, measurements, outputs)
