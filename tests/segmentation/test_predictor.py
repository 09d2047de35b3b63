"""Segmentation with predictors that are implemented in NumPy."""

import subprocess
import sys

import numpy as np
import pytest
from scan_files import make_arch_mesh

from dentaljax.segmentation.predictor import NetworkInputs
from dentaljax.segmentation.scan import segment_scan
from dentaljax.teeth import BRACES_CLASSES, CLASS_NAMES


class ConstantPredictor:
    """Predicts `class_index` on every face, and counts its calls."""

    def __init__(self, classes, class_index, estimates_pose):
        self.classes, self.class_index, self.estimates_pose, self.call_count = classes, class_index, estimates_pose, 0

    def prepare_inputs(self, mesh):
        return NetworkInputs({"corners": mesh.corners}, mesh, np.arange(len(mesh.faces)))

    def predict_outputs(self, inputs):
        self.call_count += 1
        face_count = len(inputs["corners"])
        logits = 20 * np.eye(len(self.classes))[np.full(face_count, self.class_index)]
        return {"logits": logits, "offsets": np.zeros((face_count, 3)), "upper": np.zeros(())}

    def classify_faces(self, record):
        return np.full(len(record.mesh.faces), self.class_index)


@pytest.mark.parametrize("estimates_pose", [True, False])
def test_fallback_estimates_pose_when_predictor_detects_no_dentition(estimates_pose):
    predictor, fallback = ConstantPredictor(CLASS_NAMES, 0, estimates_pose), ConstantPredictor(CLASS_NAMES, 0, True)
    result = segment_scan(make_arch_mesh(), predictor, lambda: fallback)
    assert result.status == "no teeth found" and not result.face_labels.any()
    assert fallback.call_count > 0 and (predictor.call_count > 0) == estimates_pose


def test_custom_classes_do_not_load_fallback():
    result = segment_scan(make_arch_mesh(), ConstantPredictor(BRACES_CLASSES, 1, False), pytest.fail)
    assert result.classes == BRACES_CLASSES and (result.face_labels == 1).all()


def test_inference_entry_points_import_without_jax():
    modules = ", ".join(f"dentaljax.inference.{name}" for name in ("segment", "embed", "attention", "batch"))
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['jax'] = None; import {modules}"], check=True)
