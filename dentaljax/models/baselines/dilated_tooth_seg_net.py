"""DilatedToothSegNet (Krenmayr et al., 2024): edge convolutions over increasingly dilated neighbourhoods."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.distance import cdist

from dentaljax.config import Count, Fraction, Stage
from dentaljax.errors import require
from dentaljax.layers.basic import Dropout, Linear, LinearNormLeakyRelu, leaky_relu
from dentaljax.layers.edges import FeatureGraph
from dentaljax.layers.mode import Mode
from dentaljax.models.baselines.common import (
    EdgeConv,
    FeatureInputs,
    Features,
    GraphBaseline,
    SpatialTransformer,
    stack_features,
)
from dentaljax.models.method import Batch, Example, Objective, Segmenter
from dentaljax.ops.sampling import sample_farthest_indices

CHUNK_FACE_COUNT = 64

# Most of this network's batch norms keep no running statistics.
BatchStatisticsLayer = partial(LinearNormLeakyRelu, statistics="current")


@dataclass(frozen=True, kw_only=True)
class DilatedInputs(FeatureInputs):
    neighbours: int
    dilations: tuple[int, ...]

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        chunks = [
            self._build_graphs(points[start : start + CHUNK_FACE_COUNT], points)
            for start in range(0, len(points), CHUNK_FACE_COUNT)
        ]
        return {name: np.concatenate([chunk[name] for chunk in chunks]).astype(np.uint16) for name in chunks[0]}

    def _build_graphs(self, queries: Float[np.ndarray, "queries 3"], points: Float[np.ndarray, "points 3"]) -> Example:
        """Return the k-NN graph, and for each dilation a farthest point sample of that many nearest faces."""
        distances, max_dilation = cdist(queries, points, "sqeuclidean"), max(self.dilations)
        nearest = np.argpartition(distances, max_dilation - 1)[:, :max_dilation]
        nearest = np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(), 1)
        return {"graph": nearest[:, 1 : self.neighbours + 1]} | {
            f"dilated_graph{index}": np.take_along_axis(
                nearest, np.asarray(sample_farthest_indices(points[nearest[:, :dilation]], self.neighbours)), 1
            )
            for index, dilation in enumerate(self.dilations)
        }


@dataclass(frozen=True)
class DilatedToothSegNet(GraphBaseline):
    name: ClassVar[str] = "dilated_tooth_seg_net"
    title: ClassVar[str] = "DilatedToothSegNet"

    edge_widths: tuple[Count, Count] = (24, 60)
    dilations: tuple[Count, Count, Count] = (200, 900, 1800)
    dropout: Fraction = 0.1

    @property
    def inputs(self) -> DilatedInputs:
        return DilatedInputs(self.normalisation, neighbours=self.neighbours, dilations=self.dilations)

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Network(classes, self)

    def validate_settings(self) -> None:
        require(
            all(self.neighbours < dilation <= self.faces for dilation in self.dilations),
            f"model.dilations must be above model.neighbours ({self.neighbours}) and at most model.faces "
            f"({self.faces}), not {self.dilations}",
        )


class Residual(nn.Module):
    features: int
    dropout: float

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> Features:
        def apply_layer(name: str, x: Features) -> Features:
            return Dropout(self.dropout)(BatchStatisticsLayer(self.features, name=name)(x, mode=mode), mode)

        return apply_layer("second", apply_layer("first", x)) + apply_layer("skip", x)


class Network(Segmenter):
    settings: DilatedToothSegNet

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings, width = self.settings, self.settings.width
        edge_width, dilated_width = settings.edge_widths
        x = stack_features(batch)
        x = x @ SpatialTransformer((width, 2 * width, 16 * width), leaky_relu, name="transform")(x, mode)

        stages = []
        for stage in range(3):
            graph = FeatureGraph(settings.neighbours, name=f"graph{stage}")(x) if stage else batch["graph"]
            x = EdgeConv(edge_width, statistics="current", name=f"edges{stage}")(x, graph, mode)
            stages.append(x)
        x = Dropout(settings.dropout)(
            LinearNormLeakyRelu(dilated_width, name="local")(jnp.concatenate(stages, -1), mode=mode), mode
        )

        stages = [x]
        for stage in range(3):
            x = EdgeConv(dilated_width, statistics="current", name=f"dilated{stage}")(
                x, batch[f"dilated_graph{stage}"], mode
            )
            stages.append(x)
        x = Dropout(settings.dropout)(
            LinearNormLeakyRelu(16 * width, name="wide")(jnp.concatenate(stages, -1), mode=mode), mode
        )

        x *= BatchStatisticsLayer(16 * width, activation=jax.nn.sigmoid, name="gate")(x, mode=mode)
        x = Residual(8 * width, settings.dropout, name="residual0")(x, mode)
        x = Residual(4 * width, settings.dropout, name="residual1")(x, mode)
        return Linear(self.classes, use_bias=False, name="out")(x)
