"""Crown detection: the density peaks of the faces' centre votes, independent of tooth numbers."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.pose import sample_systematic_indices
from dentaljax.segmentation.predictions import FacePredictions

VOTE_SAMPLE_COUNT = 1500
KERNEL_BANDWIDTH_MM = 0.6
MIN_PEAK_DISTANCE_MM = 2.0  # crowded lower incisors are about 3.5 mm apart, and their votes can be closer
MAX_VOTE_DISTANCE_MM = 2.6
MIN_CROWN_AREA_MM2 = 3.0  # a newly erupted cusp
MAX_CROWN_COUNT = 32
CROWN_CONFIDENCE_THRESHOLD = 0.7
MIN_DENTITION_AREA_MM2 = 60.0  # about one small tooth
MIN_DENTITION_AREA_FRACTION = 0.25  # of the area of all crowns


@dataclass(frozen=True, eq=False)
class Crowns:
    centres: Float[np.ndarray, "crowns 3"]
    areas: Float[np.ndarray, " crowns"]
    probabilities: Float[np.ndarray, "crowns classes"]  # area-weighted means over each crown's faces
    occlusal_direction: Float[np.ndarray, "3"]  # the sum of the tooth faces' area vectors

    @property
    def confidences(self) -> Float[np.ndarray, " crowns"]:
        """The probability of each crown's most probable tooth class."""
        return self.probabilities[:, 1:].max(1)

    @property
    def confident_areas(self) -> Float[np.ndarray, " crowns"]:
        return self.areas * self.confidences

    @property
    def is_dentition(self) -> bool:
        """Whether enough crown area has one dominant class. Other convex shapes are detected with low confidence."""
        area = self.areas[self.confidences > CROWN_CONFIDENCE_THRESHOLD].sum()
        return bool(area >= max(MIN_DENTITION_AREA_MM2, MIN_DENTITION_AREA_FRACTION * self.areas.sum()))

    @property
    def mean_classes(self) -> Float[np.ndarray, " crowns"]:
        """The expected class index of each crown, given that it is a tooth."""
        probabilities = self.probabilities[:, 1:]
        return 1 + probabilities @ np.arange(probabilities.shape[1]) / probabilities.sum(1)


def find_crowns(mesh: Mesh, predictions: FacePredictions) -> Crowns:
    is_tooth = predictions.tooth_probabilities > 0.5
    area_vectors, votes = mesh.area_vectors[is_tooth], predictions.votes[is_tooth]
    areas = np.linalg.norm(area_vectors, axis=1)
    peaks = np.zeros((0, 3))
    if areas.any():
        sampled_votes = votes[sample_systematic_indices(areas, VOTE_SAMPLE_COUNT)]
        peaks = _find_density_peaks(sampled_votes, areas.sum() / VOTE_SAMPLE_COUNT)

    distances = cdist(votes, peaks)
    member_areas = areas * ((distances <= distances.min(1, initial=MAX_VOTE_DISTANCE_MM, keepdims=True)).T)
    member_areas = member_areas[member_areas.sum(1) >= MIN_CROWN_AREA_MM2]
    weights = member_areas / member_areas.sum(1, keepdims=True)
    probabilities = weights @ predictions.probabilities[is_tooth]
    return Crowns(weights @ votes, member_areas.sum(1), probabilities, area_vectors.sum(0))


def _find_density_peaks(votes: Float[np.ndarray, "votes 3"], area_per_vote: float) -> Float[np.ndarray, "peaks 3"]:
    """Return the kernel density peaks of `votes` in descending order, with non-maximum suppression."""
    squared_distances = cdist(votes, votes, "sqeuclidean").astype(np.float32)
    kernel = np.exp(-np.minimum(squared_distances / (2 * KERNEL_BANDWIDTH_MM**2), 30))
    active_mask = np.ones(len(votes), np.float32)
    peaks: list[np.ndarray] = []
    while len(peaks) < MAX_CROWN_COUNT:
        densities = kernel @ active_mask * active_mask
        peak_index = densities.argmax()
        if densities[peak_index] * area_per_vote < MIN_CROWN_AREA_MM2 / 2:
            break
        peaks.append(np.average(votes, 0, kernel[peak_index] * active_mask))
        active_mask[squared_distances[peak_index] < MIN_PEAK_DISTANCE_MM**2] = 0
    return np.reshape(peaks, (-1, 3))
