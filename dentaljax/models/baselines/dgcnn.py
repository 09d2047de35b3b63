"""DGCNN (Wang et al., 2019), in its form for semantic segmentation."""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dentaljax.config import Fraction, Stage
from dentaljax.layers.basic import Dropout, Linear, LinearNormLeakyRelu
from dentaljax.layers.edges import FeatureGraph
from dentaljax.layers.mode import Mode
from dentaljax.models.baselines.common import EdgeConv, GraphBaseline
from dentaljax.models.method import Batch, Example, Objective, Segmenter
from dentaljax.models.patches import PointInputs
from dentaljax.ops.pooling import maximum
from dentaljax.scans.groupings import find_neighbour_indices


@dataclass(frozen=True)
class GraphInputs(PointInputs):
    neighbours: int

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        return {"graph": find_neighbour_indices(points, points, self.neighbours)}


@dataclass(frozen=True)
class DGCNN(GraphBaseline):
    name: ClassVar[str] = "dgcnn"
    title: ClassVar[str] = "DGCNN"

    dropout: Fraction = 0.2

    @property
    def inputs(self) -> GraphInputs:
        return GraphInputs(self.normalisation, self.neighbours)

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Network(classes, self)


class Network(Segmenter):
    settings: DGCNN

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings, width = self.settings, self.settings.width
        x, graph, stages = batch["points"], batch["graph"], []
        for stage, layer_count in enumerate((2, 2, 1)):
            if stage:
                graph = FeatureGraph(settings.neighbours, include_self=True, name=f"graph{stage}")(x)
            x = EdgeConv(width, layer_count, name=f"edges{stage}")(x, graph, mode)
            stages.append(x)
        local_features = jnp.concatenate(stages, -1)
        global_features = maximum(LinearNormLeakyRelu(16 * width, name="wide")(local_features, mode=mode), 1)[:, None]
        x = LinearNormLeakyRelu(8 * width, name="first")(global_features, local_features, mode=mode)
        x = Dropout(settings.dropout)(LinearNormLeakyRelu(4 * width, name="second")(x, mode=mode), mode)
        return Linear(self.classes, use_bias=False, name="out")(x)
