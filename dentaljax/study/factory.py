"""Selection of the study class for a request."""

from collections.abc import Callable
from pathlib import Path

from dentaljax.study.cost_study import CostStudy
from dentaljax.study.dataset_study import DatasetStudy
from dentaljax.study.plan import StudyPlan
from dentaljax.study.request import StudyRequest
from dentaljax.study.training_study import TrainingStudy

STUDY_CLASSES: dict[str, Callable[[StudyRequest, Path, Path | None], StudyPlan]] = {
    "training": TrainingStudy,
    "cost": CostStudy,
    "dataset": DatasetStudy,
}


def create_study(request: StudyRequest, workdir: Path, pretraining_root: Path | None = None) -> StudyPlan:
    return STUDY_CLASSES[request.design.kind](request, workdir, pretraining_root)
