"""The registered TFDS datasets: their metadata and builder configs."""

from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from dentaljax.config import Data
from dentaljax.teeth import BRACES_CLASSES, SYNTHETIC_BRACES_PREFIX
from tfds_builders import iosseg, synthetic, teeth3ds
from tfds_builders.builders.base import JawBuilder
from tfds_builders.plan import BuildPlan

MANUAL_DIR_HINT = "set DownloadConfig(manual_dir=...) to the directory that contains"


class ProjectBuilder(JawBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Metadata for datasets that have no publication."""

    HOMEPAGE = "docs/datasets.md in the dentaljax repository"
    CITATION = "@misc{dentaljax,\n  title = {dentaljax: masked self-supervised learning on 3D dental scans}\n}"
    LICENCE = "On the terms of the scans' owner."


class Teeth3DS(JawBuilder):
    name = "teeth3ds"
    DESCRIPTION = "Teeth3DS: 1,800 intraoral scans of 900 patients, with FDI tooth numbers labelled by its authors."
    HOMEPAGE = "https://osf.io/xctdy"
    CITATION = """@article{ben2022teeth3ds,
  title = {Teeth3DS: a benchmark for teeth segmentation and labeling from intra-oral 3D scans},
  author = {Ben-Hamadou, Achraf and Smaoui, Oussama and Chaabouni-Chouayakh, Houda and others},
  journal = {arXiv preprint arXiv:2210.06094},
  year = {2022}
}"""
    LICENCE = "CC BY-NC-ND 4.0: not for commercial use, and a built dataset may not be redistributed."
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"{MANUAL_DIR_HINT} the scans and split lists, unpacked from {HOMEPAGE}"
    BUILDER_CONFIGS = (
        tfds.core.BuilderConfig("challenge", description="The 3DTeethSeg'22 challenge's split."),
        tfds.core.BuilderConfig(
            "teeth3ds", description="The paper's split, which has patients in both train and test."
        ),
    )

    def make_plan(self, source: Path | None) -> BuildPlan:
        assert source
        return teeth3ds.plan(source, self.builder_config_name)


class IOSSeg(JawBuilder):
    name = "iosseg"
    DESCRIPTION = "3D-IOSSeg: 180 intraoral scans of orthodontic patients, with teeth labelled by its authors."
    HOMEPAGE = "https://github.com/MIVRC/Fast-TGCN"
    CITATION = """@article{li2024iosseg,
  title = {A fine-grained orthodontics segmentation model for 3D intraoral scan data},
  author = {Li, Juncheng and Cheng, Bodong and Niu, Najun and Gao, Guangwei and Ying, Shihui and others},
  journal = {Computers in Biology and Medicine},
  volume = {168},
  pages = {107821},
  year = {2024}
}"""
    LICENCE = "Its authors state no licence: for research only, and not to be redistributed."
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"{MANUAL_DIR_HINT} train/ and test/, from the download linked at {HOMEPAGE}"
    BUILDER_CONFIGS = (
        tfds.core.BuilderConfig("published", description="The labels as published."),
        tfds.core.BuilderConfig("corrected", description="With model-labelled corrections to some tooth numbers."),
    )

    def make_plan(self, source: Path | None) -> BuildPlan:
        assert source
        return iosseg.plan(source, corrected=self.builder_config_name == "corrected")


class ScanFolder(ProjectBuilder):
    name = "scan_folder"
    DESCRIPTION = "A directory of the user's own scans, with or without labels, split by patient."
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"{MANUAL_DIR_HINT} your scans and their label files"


class Braces(ProjectBuilder):
    name = "braces"
    DESCRIPTION = "A directory of the user's own scans with masks of their braces, split by patient."
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"{MANUAL_DIR_HINT} your scans and their masks"
    CLASSES = BRACES_CLASSES


class Synthetic(ProjectBuilder):
    name = "synthetic"
    DESCRIPTION = "Procedural jaws, which take no geometry from real ones. Their scores do not predict real ones."
    LICENCE = "No conditions."

    def __init__(self, *, patients: tuple[int, int, int] = Data.synthetic_patients, **options: Any) -> None:
        """`patients` counts the train, validation and test patients."""
        super().__init__(**options)
        self.patients = self._original_state["patients"] = patients

    def make_plan(self, source: Path | None) -> BuildPlan:
        return synthetic.plan(self.patients)


class BondedBraces(ProjectBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Derived from another built dataset, so TFDS finds it by its files and not by registration."""

    DESCRIPTION = "Synthetic braces, bonded onto the jaws of another dataset."
    LICENCE = "On the terms of the dataset that contains the jaws."
    CLASSES = BRACES_CLASSES

    def __init__(self, *, jaws_name: str, **options: Any) -> None:
        self.name = SYNTHETIC_BRACES_PREFIX + jaws_name
        super().__init__(**options)
        self._original_state["jaws_name"] = jaws_name
