"""One synthetic case in occlusion, generated once for all the tests of the analysis."""

from functools import cache

import numpy as np
import pytest
from analysis_cases import make_segmentation, make_synthetic_case

from dentaljax.analysis.case import analyse_segmentations

SEED = 1  # has every tooth from the incisors to the second molars


@cache
def get_known_case():
    return make_synthetic_case(SEED, overjet=3.0, overbite=1.0)


@cache
def get_analysis():
    return analyse_segmentations(get_known_case().upper, get_known_case().lower)


def assert_same_measurements(actual):
    for key, value in get_analysis().measurements.items():
        assert actual[key] == (
            pytest.approx(value, abs=0.02, rel=0.01 * ("area" in key)) if isinstance(value, float) else value
        ), key


def relabel_teeth(result, mapping):
    labels = result.face_labels
    return make_segmentation(result.scan, np.select([labels == fdi for fdi in mapping], [*mapping.values()], labels))
