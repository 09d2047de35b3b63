"""The table of a case's measurements: their keys, titles, usual ranges and functions."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from dentaljax.analysis import arch_measurements as arch
from dentaljax.analysis import bite_measurements as bite
from dentaljax.analysis.dentition import Bite, Dentition, UnavailableError
from dentaljax.analysis.jaw import JawAnalysis
from dentaljax.analysis.occlusion import Occlusion
from dentaljax.teeth import Jaw

type Value = float | str | list[int]

OCCLUSION_GROUP, TOOTH_SIZE_GROUP = "Occlusion", "Tooth size"
ARCH_GROUPS: dict[Jaw, str] = {"upper": "Upper arch", "lower": "Lower arch"}


class Definition(NamedTuple):
    title: str
    unit: str
    usual_range: tuple[float, float] | str | None  # in the permanent dentition
    group: str
    measure: Callable[[Any], Value]  # takes a `Bite` in `OCCLUSION_GROUP`, and otherwise a `Dentition`

    def is_usual(self, value: Value) -> bool:
        if isinstance(value, list):
            return not value
        if isinstance(self.usual_range, tuple):
            return self.usual_range[0] <= round(float(value), 1) <= self.usual_range[1]
        return self.usual_range in (None, value)


def _iterate_bite_definitions() -> Iterator[tuple[str, Definition]]:
    def define(title: str, unit: str, usual_range: Any, measure: Callable[[Bite], Value]) -> Definition:
        return Definition(title, unit, usual_range, OCCLUSION_GROUP, measure)

    def classify(measure: Callable[[Bite], float], jaws: Bite) -> str:
        return bite.classify_offset(measure(jaws))

    yield "overjet_mm", define("Overjet", "mm", (1, 4), bite.measure_overjet)
    yield "overbite_mm", define("Overbite", "mm", (1, 4), bite.measure_overbite)
    yield "midline_deviation_mm", define("Lower midline (+ right)", "mm", (-1, 1), bite.measure_midline_deviation)
    tolerance = (-bite.CLASS_ONE_TOLERANCE_MM, bite.CLASS_ONE_TOLERANCE_MM)
    for tooth, function in (("molar", bite.measure_molar_offset), ("canine", bite.measure_canine_offset)):
        for index, side in enumerate(("right", "left")):
            measure, name = partial(function, side=index), tooth.capitalize()
            yield f"{tooth}_class_{side}", define(f"{name} class, {side}", "", "I", partial(classify, measure))
            yield f"{tooth}_offset_{side}_mm", define(f"{name} offset, {side} (+ Class II)", "mm", tolerance, measure)
    for name, find_teeth in (("crossbite", bite.find_crossbite_teeth), ("open bite", bite.find_open_bite_teeth)):
        for region in ("anterior", "posterior"):
            definition = define(
                f"{region.capitalize()} {name}", "", "none", partial(find_teeth, is_anterior=region == "anterior")
            )
            yield f"{region}_{name.replace(' ', '_')}_teeth", definition
    yield "contact_area_mm2", define("Contact area", "mm²", None, lambda jaws: jaws.occlusion.contact_area_mm2)


def _iterate_bolton_definitions() -> Iterator[tuple[str, Definition]]:
    # The ranges are Bolton's means, plus and minus two standard deviations.
    for name, position, usual_range, excess in (("anterior", 3, (73.9, 80.5), 1.5), ("overall", 6, (87.5, 95.1), 3.5)):
        ratio = partial(arch.measure_bolton_ratio, last_position=position)
        yield f"bolton_{name}_percent", Definition(f"Bolton ratio, {name}", "%", usual_range, TOOTH_SIZE_GROUP, ratio)
        measure, title = (
            partial(arch.measure_bolton_excess, last_position=position),
            f"Excess, {name} (+ lower, - upper)",
        )
        yield f"bolton_{name}_excess_mm", Definition(title, "mm", (-excess, excess), TOOTH_SIZE_GROUP, measure)


def _iterate_arch_definitions(jaw: Jaw) -> Iterator[tuple[str, Definition]]:
    rows: list[tuple[str, str, Any, Any, Callable[..., float]]] = [
        ("intercanine_width", "Intercanine width", (31, 39), (23, 30), partial(arch.measure_arch_width, position=3)),
        (
            "interpremolar_width",
            "Interpremolar width",
            (38, 46),
            (30, 38),
            partial(arch.measure_arch_width, position=4),
        ),
        ("intermolar_width", "Intermolar width", (47, 57), (40, 50), partial(arch.measure_arch_width, position=6)),
        ("arch_depth", "Arch depth", (24, 32), (20, 27), arch.measure_arch_depth),
        ("arch_length", "Arch length (space available)", (68, 82), (58, 71), arch.measure_arch_length),
        ("space_required", "Space required", (68, 82), (58, 71), partial(arch.sum_tooth_widths, last_position=5)),
        ("space_discrepancy", "Space discrepancy (- crowding)", (-3, 3), (-3, 3), arch.measure_space_discrepancy),
        ("irregularity_index", "Little's irregularity index", None, (0, 3.5), arch.measure_irregularity_index),
    ]
    for key, title, upper_range, lower_range, measure in rows:
        usual_range = upper_range if jaw == "upper" else lower_range
        yield f"{jaw}_{key}_mm", Definition(title, "mm", usual_range, ARCH_GROUPS[jaw], partial(measure, jaw=jaw))


DEFINITIONS = {
    **dict(_iterate_bite_definitions()),
    **dict(_iterate_bolton_definitions()),
    **dict(_iterate_arch_definitions("upper")),
    **dict(_iterate_arch_definitions("lower")),
    "curve_of_spee_mm": Definition("Curve of Spee", "mm", (0, 2.5), ARCH_GROUPS["lower"], arch.measure_spee_depth),
}


def measure_case(
    jaws: Mapping[Jaw, JawAnalysis], occlusion: Occlusion | None
) -> tuple[dict[str, Value | None], dict[str, str]]:
    """Return the value of each of `DEFINITIONS`, and the reason for each value that is None."""
    upper, lower = Dentition.from_jaws(jaws, "upper"), Dentition.from_jaws(jaws, "lower")

    def get_argument(group: str) -> Bite | Dentition:
        if group != OCCLUSION_GROUP:
            return lower if group == ARCH_GROUPS["lower"] else upper
        if not occlusion:
            raise UnavailableError(f"the case has no {'lower' if 'upper' in jaws else 'upper'} jaw")
        if occlusion.rejection_reason:
            raise UnavailableError(f"the jaws are not in occlusion: {occlusion.rejection_reason}")
        return Bite(upper, occlusion)

    values, reasons = dict[str, Value | None](), {}
    for key, definition in DEFINITIONS.items():
        try:
            values[key] = definition.measure(get_argument(definition.group))
        except UnavailableError as error:
            values[key], reasons[key] = None, str(error)
    return values, reasons
