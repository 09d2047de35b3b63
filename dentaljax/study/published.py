"""The paper's published results (https://doi.org/10.1038/s41598-025-01014-1)."""

from collections.abc import Callable, Mapping
from typing import Any

type ScorePair = tuple[float, float]  # accuracy and mIoU, in percent
type ScoreLookup = Callable[[Mapping[str, Any]], ScorePair | None]  # from a run's parameters

FRAMEWORKS = ("point_bert", "point_mae", "point_gpt", "point_m2ae")
PRETRAINING_SCAN_COUNT = 4000

# Batch size, millions of parameters, and GB and hours by patching. The dVAE's hours are ambiguous in the paper.
_COSTS: dict[tuple[str, str], tuple[int, float, dict[str, tuple[float, float]]]] = {
    ("point_bert", "dvae"): (22, 28, {"fine": (24, 8.5), "coarse": (21, 5.2)}),
    ("point_bert", "pretrain"): (18, 25.5, {"fine": (24, 11.2), "coarse": (18, 7)}),
    ("point_mae", "pretrain"): (26, 29, {"fine": (23.5, 5.5), "coarse": (17.5, 2.8)}),
    ("point_gpt", "pretrain"): (26, 29, {"fine": (22, 8.2), "coarse": (18.2, 3.3)}),
    ("point_m2ae", "pretrain"): (26, 15.5, {"fine": (17, 4), "coarse": (16.5, 3)}),
}
_FRAMEWORK_SCORES = {
    (0.3, "fine"): ((91.33, 86.08), (93.26, 89.23), (91.89, 86.67), (91.63, 87.29)),
    (0.6, "fine"): ((91.36, 86.09), (92.48, 88.06), (92.00, 86.56), (91.94, 87.79)),
    (0.3, "coarse"): ((88.67, 81.91), (91.86, 87.10), (89.14, 82.07), (86.16, 78.70)),
    (0.6, "coarse"): ((88.54, 81.62), (91.79, 87.10), (89.24, 82.14), (86.36, 79.00)),
    (None, "fine"): ((90.00, 84.03), (92.21, 87.50), (90.86, 85.18), (92.47, 88.52)),
    (None, "coarse"): ((86.58, 78.69), (89.82, 83.90), (88.16, 80.68), (87.67, 80.80)),
}
_TOOTH_TYPES = (
    *("overall", "gum", "third molar", "second molar", "first molar"),
    *("first premolar", "canine", "lateral incisor", "central incisor"),
)
# fmt: off
_TOOTH_TYPE_SCORES = {  # by model and whether it was pre-trained: accuracies, then IoUs
    ("dgcnn", False): ((84.07, 81.51, 33.65, 57.92, 76.11, 74.31, 73.76, 75.56, 58.44),
                       (77.41, 71.39, 27.39, 49.62, 63.79, 63.58, 63.19, 63.56, 50.19)),
    ("pointnext", False): ((92.49, 92.55, 85.39, 87.93, 89.41, 89.09, 88.26, 89.63, 88.52),
                           (88.20, 86.32, 77.21, 81.26, 84.14, 83.99, 83.08, 84.02, 81.55)),
    ("point_mae", False): ((92.21, 91.44, 79.82, 87.37, 89.37, 89.54, 88.84, 88.88, 87.45),
                           (87.50, 85.00, 73.06, 79.84, 83.35, 83.90, 83.35, 83.26, 79.82)),
    ("point_mae", True): ((93.26, 93.37, 88.01, 89.29, 90.67, 90.54, 89.91, 90.44, 89.21),
                          (89.23, 87.90, 81.17, 82.87, 85.72, 85.86, 85.40, 85.57, 82.80)),
    ("dilated_tooth_seg_net", False): ((93.88, 95.46, 65.62, 89.55, 91.10, 90.02, 89.44, 90.39, 89.28),
                                       (89.45, 91.69, 62.43, 84.77, 87.34, 86.55, 85.79, 86.61, 84.28)),
    ("tsgcnet", False): ((92.72, 94.79, 49.78, 79.21, 88.83, 87.44, 87.05, 88.15, 79.06),
                         (87.46, 90.60, 47.51, 75.39, 84.76, 83.49, 83.05, 84.11, 75.06)),
    ("meshsegnet", False): ((93.48, 94.37, 73.16, 88.92, 90.77, 90.48, 90.30, 90.14, 89.10),
                            (89.29, 90.66, 68.67, 84.44, 87.30, 87.14, 86.64, 86.51, 84.30)),
}
# fmt: on
_LABEL_FRACTIONS = (0.1, 0.3, 0.5, 0.7)
_LIMITED_LABEL_SCORES = {
    ("pointnext", False): ((86.89, 79.87), (90.84, 85.54), (91.88, 87.17), (92.28, 87.64)),
    ("point_mae", False): ((84.88, 77.05), (88.78, 82.33), (90.15, 84.15), (90.69, 85.16)),
    ("point_mae", True): ((89.88, 84.02), (91.17, 85.78), (91.57, 86.60), (91.78, 86.86)),
}
_BRACES_SCORES = {
    ("pointnext", False): (95.94, 92.60),
    ("point_mae", False): (95.54, 91.93),
    ("point_mae", True): (96.62, 93.58),
}


def get_cost(parameters: Mapping[str, Any]) -> dict[str, float]:
    if (row := _COSTS.get((parameters["model"], parameters["stage"]))) is None:
        return {}
    batch_size, million_parameters, costs_by_patching = row
    memory_gb, hours = costs_by_patching[parameters["patching"]]
    return {"batch": batch_size, "parameters": 1e6 * million_parameters, "memory_gb": memory_gb, "hours": hours}


def get_framework_scores(parameters: Mapping[str, Any]) -> ScorePair | None:
    """Return the entry of table 2 for a run's `parameters`, or None."""
    model, row = parameters["model"], _FRAMEWORK_SCORES.get((parameters["mask_ratio"], parameters["patching"]))
    return row[FRAMEWORKS.index(model)] if row and model in FRAMEWORKS and parameters["label_fraction"] == 1 else None


def get_segmentation_scores(parameters: Mapping[str, Any], tooth_type: str = "overall") -> ScorePair | None:
    """Return the entry of table 3 or 4 for a run's `parameters`, or None."""
    key, fraction = (parameters["model"], parameters["pretrained"]), parameters["label_fraction"]
    if parameters["patching"] != "fine" or tooth_type not in _TOOTH_TYPES:
        return None
    if fraction == 1 and key in _TOOTH_TYPE_SCORES:
        accuracies, ious = _TOOTH_TYPE_SCORES[key]
        return accuracies[_TOOTH_TYPES.index(tooth_type)], ious[_TOOTH_TYPES.index(tooth_type)]
    if tooth_type == "overall" and fraction in _LABEL_FRACTIONS and key in _LIMITED_LABEL_SCORES:
        return _LIMITED_LABEL_SCORES[key][_LABEL_FRACTIONS.index(fraction)]
    return None


def get_braces_scores(parameters: Mapping[str, Any]) -> ScorePair | None:
    """Return the entry of table 5 for a run's `parameters`, or None."""
    if parameters["patching"] != "fine" or parameters["label_fraction"] != 1:
        return None
    return _BRACES_SCORES.get((parameters["model"], parameters["pretrained"]))
