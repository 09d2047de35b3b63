"""The default settings of each study, which follow the paper."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from dentaljax.study import published
from dentaljax.study.published import FRAMEWORKS, ScoreLookup

PATCHINGS = ("fine", "coarse")  # at the paper preset: n=512 with k=64, and n=128 with k=256
LABIAL_VIEW_TILT_RADIANS = 1.0


@dataclass(frozen=True)
class Design:
    title: str
    kind: Literal["training", "cost", "dataset"] = "training"
    models: tuple[str, ...] = ()
    fractions: tuple[float, ...] = (1.0,)
    mask_ratios: tuple[float, ...] = ()  # if empty, each preset's default
    patchings: tuple[str, ...] = ("fine",)
    unsupported_options: tuple[str, ...] = ()
    fixed_settings: Mapping[str, object] = field(default_factory=dict)  # of every fine-tuning run
    has_equal_step_counts: bool = False  # extra synthetic jaws are then used only for pre-training
    table_title: str = ""
    table_columns: Literal["model", "class", "label_fraction"] = "label_fraction"
    get_published_scores: ScoreLookup = published.get_segmentation_scores
    has_private_data: bool = False  # in the paper
    plots_predictions: bool = False
    camera_tilt_radians: float | None = None  # for the predictions; None is the default view


_NO_VALIDATION = {"data.validation": 0}  # the last step is scored, so checkpoint selection uses no labels

DESIGNS = {
    "cost": Design(
        "Cost of pre-training",
        kind="cost",
        models=FRAMEWORKS,
        patchings=PATCHINGS,
        unsupported_options=("--fractions", "--tune"),
    ),
    "frameworks": Design(
        "Pre-training frameworks",
        models=FRAMEWORKS,
        mask_ratios=(0.3, 0.6),
        patchings=PATCHINGS,
        table_title="Frameworks (the paper's table 2)",
        table_columns="model",
        get_published_scores=published.get_framework_scores,
    ),
    "baselines": Design(
        "Point-MAE beside supervised networks",
        models=("dgcnn", "pointnext", "point_mae", "dilated_tooth_seg_net", "tsgcnet", "meshsegnet"),
        table_title="By class (the paper's table 3)",
        table_columns="class",
        plots_predictions=True,
    ),
    "limited-labels": Design(
        "Limited labels",
        models=("pointnext", "point_mae"),
        fractions=(0.1, 0.3, 0.5, 0.7),
        fixed_settings=_NO_VALIDATION,
        has_equal_step_counts=True,
        table_title="Fewer labels (the paper's table 4)",
    ),
    "braces": Design(
        "Braces",
        models=("pointnext", "point_mae"),
        fixed_settings=_NO_VALIDATION | {"data.add_braces": True},
        table_title="Braces (the paper's table 5)",
        get_published_scores=published.get_braces_scores,
        has_private_data=True,
        plots_predictions=True,
        camera_tilt_radians=LABIAL_VIEW_TILT_RADIANS,
    ),
    "dataset": Design(
        "Teeth in the dataset",
        kind="dataset",
        unsupported_options=("--models", "--fractions", "--mask-ratios", "--patches", "--tune"),
    ),
}
