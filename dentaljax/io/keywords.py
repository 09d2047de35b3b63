"""The words in file and directory names that have a known meaning. All are case-folded."""

import re

UPPER_JAW_WORDS = frozenset(
    re.findall(
        r"\S+",
        """upper uppers maxilla maxillae maxillary maxillar oberkiefer maxillaire maxilar mascellare superior superiore
        supérieur supérieure superieur bovenkaak överkäke overkæbe overkjeve yläleuka szczęka górna üst верхняя верх
        上颌 上顎 上頜 상악""",
    )
)
LOWER_JAW_WORDS = frozenset(
    re.findall(
        r"\S+",
        """lower lowers mandible mandibles mandibular mandibula mandíbula mandibule mandibulaire mandibola mand
        unterkiefer inferior inferiore inférieur inférieure inferieur onderkaak underkäke underkæbe underkjeve alaleuka
        żuchwa dolna нижняя низ 下颌 下顎 下頜 하악""",
    )
)
JAW_BY_WORD = dict.fromkeys(UPPER_JAW_WORDS, "upper") | dict.fromkeys(LOWER_JAW_WORDS, "lower")
# These are also initials, first names or ordinary words.
JAW_BY_ABBREVIATION = {
    **dict.fromkeys(("u", "max", "mx", "ok", "sup", "uj"), "upper"),
    **dict.fromkeys(("l", "md", "uk", "inf", "lj"), "lower"),
}

SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "entrenamiento", "entraînement", "treino", "训练集"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "validierung", "validación", "验证集"), "validation"),
    **dict.fromkeys(("test", "tests", "testing", "holdout", "heldout", "prueba", "teste", "测试集"), "test"),
    **dict.fromkeys(("unlabelled", "unlabeled"), "unlabelled"),
}
SPLIT_BY_ABBREVIATION = {"tr": "train", "dev": "validation", "ts": "test"}

TOOTH_WORDS = frozenset(("tooth", "teeth", "crown", "crowns", "zahn", "zähne", "dent", "dents", "diente", "dientes"))
GINGIVA_WORDS = frozenset(("gum", "gums", "gingiva", "gingivae", "zahnfleisch", "gencive", "encía"))
LABEL_WORDS = frozenset(
    ("label", "labels", "seg", "segmentation", "segmentations", "annotation", "annotations", "gt", "mask", "masks")
)
# What a file contains, or how it is stored.
CONTENT_WORDS = (
    TOOTH_WORDS
    | LABEL_WORDS
    | frozenset(
        re.findall(
            r"\S+",
            """jaw jaws arch arches scan scans fdi stl obj ply vtp vtk off glb gltf drc dcm mesh meshes model models
        modell data dataset file files images set sets split subset export exports exported raw original processed
        cleaned trimmed decimated copy kopie ios intraoral cast casts bite occlusion antagonist txt daten labelled
        labeled annotated segmented patients cases subjects samples kiefer arcada arcade arcata челюсть çene""",
        )
    )
)
# When a scan was taken. A number after one of `VISIT_COUNTERS` belongs to it.
VISIT_COUNTERS = frozenset(
    re.findall(
        r"\S+",
        """visit visite visita besuch termin session ses timepoint tp stage step phase week weeks month months year
        years day followup recall refinement rescan aligner version""",
    )
)
VISIT_WORDS = VISIT_COUNTERS | frozenset(
    re.findall(
        r"\S+",
        """pre post before after initial final baseline progress retention debond treatment pretreatment posttreatment
        preop postop op tx follow up mid start end old new first second vorher nachher anfang ende avant après apres
        antes después despues depois inicial prima dopo до после 治疗前 治疗后 术前 术后 初诊 复诊 治療前 治療後""",
    )
)
# Followed by a number, these identify a patient. A case or an id may instead be one of a patient's several.
PATIENT_WORDS = frozenset(
    re.findall(r"\S+", "p pt pat patient paciente paziente pacjent subject subj sub participant mrn пациент 患者")
)
CASE_WORDS = frozenset(("case", "id", "sample", "fall", "caso", "cas", "病例"))
# Collections of patients. Each site may have its own patient numbers.
SITE_WORDS = frozenset(
    re.findall(r"\S+", "clinic clinica clínica clinique klinik praxis practice site centre center hospital office lab")
)
GROUP_WORDS = SITE_WORDS | frozenset(
    re.findall(r"\S+", "batch part group cohort study fold archive backup dr doctor dentist scanner class")
)
