"""Samples a patient's parameters, and positions the teeth along the arch."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from dentaljax.scans.synthetic.anatomy import PERMANENT_FORMS, PRIMARY_FORMS, CrownForm, Cusp
from dentaljax.scans.synthetic.crown import Tooth
from dentaljax.teeth import PRIMARY_FDI_OFFSET, Jaw

# By the sign of x.
_QUADRANT_BY_SIDE: dict[Jaw, dict[int, int]] = {"upper": {1: 1, -1: 2}, "lower": {1: 3, -1: 4}}
# From the central incisor to the third molar.
_MISSING_PROBABILITIES = (0.004, 0.015, 0.008, 0.012, 0.025, 0.03, 0.015, 0.0)
_MEAN_CROWDING_SHIFTS = (0.0, -0.8, 0.9, 0.0, -0.3, 0.0, 0.3, 0.0)  # positive is facial, negative is lingual
_CROWDING_SENSITIVITIES = (0.8, 1.2, 1.1, 0.6, 0.7, 0.2, 0.3, 0.5)
# Mean ages in years: of each primary tooth's replacement, and of each permanent molar's eruption.
_REPLACEMENT_AGES_YEARS = (6.8, 7.8, 10.8, 10.3, 11.5)
_MOLAR_ERUPTION_AGES_YEARS = (6.2, 12.3)


@dataclass(frozen=True)
class Patient:
    """The parameters shared by a patient's two jaws."""

    size: float
    crown_height: float
    squareness: float  # of the arches: 0 tapered, 0.5 ovoid, 1 square
    divergence: float  # of each posterior segment from the midline, in radians
    spee_depth: float  # depth of the curve of Spee
    proclination: float  # degrees added to the torque of the anterior teeth
    crowding: float  # 0 for an aligned arch, about 1 for severe crowding
    spacing: float
    wear: float
    gingival_height: float
    teeth_per_side: int
    premolars_extracted: bool  # the first premolars, with orthodontic space closure
    primary_positions: tuple[int, ...] = ()  # counted from 1 at the midline

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Patient":
        is_spaced, squareness = rng.random() < 0.15, rng.random()
        return cls(
            size=rng.normal(1.02, 0.035),
            crown_height=rng.normal(1, 0.05),
            squareness=squareness,
            divergence=np.radians(rng.normal(15 - 5 * squareness, 2)),
            spee_depth=rng.uniform(0.3, 2.5),
            proclination=rng.normal(2, 5),
            crowding=0.15 if is_spaced else 0.1 + 1.3 * rng.beta(1, 2.2),
            spacing=rng.uniform(0.4, 1.3) if is_spaced else 0.0,
            wear=rng.uniform(0, 0.7),
            gingival_height=rng.uniform(0.8, 1.8),
            teeth_per_side=rng.choice((6, 7, 8), p=(0.06, 0.8, 0.14)),
            premolars_extracted=rng.random() < 0.05,
        )

    def apply_age(self, rng: np.random.Generator, age: float) -> "Patient":
        """Return this patient with the primary or mixed dentition of a child of `age` years."""
        retained = age < rng.normal(_REPLACEMENT_AGES_YEARS, 0.4)
        molar_count = sum(age > eruption_age for eruption_age in _MOLAR_ERUPTION_AGES_YEARS)
        return replace(
            self,
            primary_positions=tuple((np.flatnonzero(retained) + 1).tolist()),
            teeth_per_side=len(_REPLACEMENT_AGES_YEARS) + molar_count,
            premolars_extracted=False,
            crowding=self.crowding * (0.25 if retained.all() else 0.7),
            spacing=rng.uniform(0, 0.7) if retained.all() else self.spacing / 2,
            spee_depth=self.spee_depth / 2,
            gingival_height=0.7 * self.gingival_height,
        )


@dataclass(frozen=True, eq=False)
class Arch:
    """The curve through the contact points, from the -x side through the incisors to the +x side."""

    arc: Float[np.ndarray, " samples"]  # signed millimetres from the midline
    yaw: Float[np.ndarray, " samples"]
    points: Float[np.ndarray, "samples 2"]

    @classmethod
    def sample(cls, rng: np.random.Generator, patient: Patient, jaw: Jaw) -> "Arch":
        arc, step = np.linspace(-90, 90, 721, retstep=True)
        narrowing, extra_divergence = (1.0, 0.0) if jaw == "upper" else (0.86, 0.03)
        narrowing *= 0.88 if 1 in patient.primary_positions else 1
        asymmetry = 1 + rng.normal(0, 0.03) * np.sign(arc)
        anterior_radius = (13.5 + 8.5 * patient.squareness) * patient.size * narrowing * asymmetry
        max_yaw = np.pi / 2 - patient.divergence - extra_divergence
        relative_arc = arc / (anterior_radius * max_yaw)
        # The cubic term makes square arches curve most at the canines.
        yaw = max_yaw * np.tanh(relative_arc + 0.9 * patient.squareness * relative_arc**3)
        points = np.column_stack([np.cos(yaw), np.sin(yaw)]).cumsum(0) * step
        return cls(arc, yaw, points - points[len(arc) // 2])

    def get_frame(self, arc: float) -> tuple[Float[np.ndarray, " 3"], Float[np.ndarray, "3 3"]]:
        """Return the point at the signed arc length `arc`, and its mesial, facial and occlusal axes."""
        x, y, yaw = (np.interp(arc, self.arc, values) for values in (*self.points.T, self.yaw))
        cos, sin, side = np.cos(yaw), np.sin(yaw), np.sign(arc)
        return np.array([x, y, 0]), np.array([[-side * cos, -side * sin, 0], [sin, -cos, 0], [0, 0, 1]])


def sample_teeth(rng: np.random.Generator, patient: Patient, jaw: Jaw) -> list[Tooth]:
    """Return the teeth, including missing ones, in arch order from the -x side."""
    arch = Arch.sample(rng, patient, jaw)
    mean_forms = list(PERMANENT_FORMS[jaw])
    for position in patient.primary_positions:
        mean_forms[position - 1] = PRIMARY_FORMS[jaw][position - 1]
    forms = [_perturb_form(rng, form, patient.size, patient.crown_height, 0.03) for form in mean_forms]
    first, second = (_sample_quadrant(rng, patient, jaw, arch, forms, side) for side in (-1, 1))
    return first[::-1] + second


def _sample_quadrant(
    rng: np.random.Generator, patient: Patient, jaw: Jaw, arch: Arch, forms: list[CrownForm], side: int
) -> list[Tooth]:
    tooth_count = patient.teeth_per_side - (patient.teeth_per_side == 8 and rng.random() < 0.25)
    teeth, arc_length = [], 0.0
    for index, form in enumerate(forms[:tooth_count]):
        if index == 3 and patient.premolars_extracted:
            continue
        form = _perturb_form(rng, form, 1, 1, 0.01)
        is_present = rng.random() > _MISSING_PROBABILITIES[index]
        irregularity = patient.crowding * _CROWDING_SENSITIVITIES[index]
        rotation = rng.normal(0, 1.5 + 15 * irregularity)
        shift = 2.5 * np.tanh(irregularity * rng.normal(_MEAN_CROWDING_SHIFTS[index], 1) / 2.5)
        arch_space = form.width - (0.2 if form.cusps else 0.05) - min(0.25 * abs(shift), 0.2 * form.width)
        arch_space *= 1 if is_present else rng.uniform(0.4, 1)
        gap = patient.spacing * rng.uniform(0, 1.6) * (index < 5) * (0.6 if index == 0 else 1)
        arc = arc_length + gap + arch_space / 2
        arc_length += gap + arch_space

        point, axes = arch.get_frame(side * arc)
        torque = form.torque + patient.proclination * (index < 3) + rng.normal(0, 1.5 + 4 * irregularity) + 2 * shift
        tip = rng.normal(3, 1.5 + 3 * irregularity)
        contact = point + shift * axes[1]
        axes = Rotation.from_euler("zxy", (rotation, -torque, tip), degrees=True).as_matrix().T @ axes
        infraocclusion = abs(rng.normal(0, 0.1 + 0.6 * irregularity)) + 0.5 * (jaw == "upper" and index == 1)
        contact[2] = _compute_spee_height(patient, jaw, arc) - infraocclusion - 0.28 * form.height * axes[2, 2]
        cervix = contact - 0.72 * form.height * axes[2]
        margin_height = (
            patient.gingival_height + rng.normal(0, 0.25) + 0.5 * infraocclusion + 0.5 * (index > 5) - 0.3 * shift
        )
        fdi = 10 * _QUADRANT_BY_SIDE[jaw][side] + index + 1
        fdi += PRIMARY_FDI_OFFSET * (index + 1 in patient.primary_positions)
        teeth.append(Tooth(fdi, form, cervix, axes, patient.wear, margin_height, is_present))
    return teeth


def _compute_spee_height(patient: Patient, jaw: Jaw, arc: float) -> float:
    """Return the height of the curve of Spee: concave in the lower arch, and half as convex in the upper."""
    return patient.spee_depth * (((arc - 30) / 26) ** 2 - 1) * (1 if jaw == "lower" else -0.5)


def _perturb_form(
    rng: np.random.Generator, form: CrownForm, size: float, height: float, relative_std: float
) -> CrownForm:
    width_scale, depth_scale, height_scale = (size * rng.normal(1, relative_std, 3)).tolist()
    cusps = (Cusp(*rng.normal(cusp, relative_std * np.array([1.2, 1, 4])).tolist()) for cusp in form.cusps)
    return form._replace(
        width=form.width * width_scale,
        depth=form.depth * depth_scale,
        height=form.height * height_scale * height,
        cusps=tuple(cusps),
    )
