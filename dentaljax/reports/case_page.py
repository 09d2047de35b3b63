"""The self-contained, printable HTML report of a case."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from dentaljax import __version__
from dentaljax.analysis.case import CaseAnalysis
from dentaljax.analysis.landmarks import get_mean_form
from dentaljax.analysis.measurements import DEFINITIONS
from dentaljax.io.names import escape_control_characters
from dentaljax.io.output_files import CHECKSUM_PLACEHOLDER
from dentaljax.rendering.templates import render_template
from dentaljax.reports.case_views import CONTACT_STOPS, IMAGE_SIZE_PIXELS, render_views

LANDMARK_COLOURS = {
    "mesial": "#d32f2f",
    "distal": "#1565c0",
    "cusps": "#2e7d32",
    "incisal": "#00acc1",
    "facial": "#f9a825",
    "outer": "#7b1fa2",
    "inner": "#37474f",
}


class MeasurementRow(NamedTuple):
    title: str
    value: str
    usual_range: str
    is_unusual: bool
    reason_number: int  # of the footnote that says why there is no value; 0 if there is one


def render_case_page(case: CaseAnalysis, name: str) -> str:
    reasons = list(dict.fromkeys(case.unavailable.values()))
    groups = defaultdict(list)
    for key, definition in DEFINITIONS.items():
        value, usual_range = case.measurements[key], definition.usual_range
        if isinstance(value, list):
            text = ", ".join(map(str, value)) or "none"
        else:
            text = f"{value:z.1f} {definition.unit}" if isinstance(value, float) else value or ""
        groups[definition.group].append(
            MeasurementRow(
                definition.title,
                text,
                "{:g} to {:g}".format(*usual_range) if isinstance(usual_range, tuple) else usual_range or "",
                value is not None and not definition.is_usual(value),
                reasons.index(case.unavailable[key]) + 1 if value is None else 0,
            )
        )
    return render_template(
        Path(__file__).with_name("case.html.jinja"),
        name=name,
        case=case,
        review=[escape_control_characters(reason) for reason in case.review],
        views=render_views(case),
        groups=groups,
        reasons=reasons,
        # From the patient's right to left, as the images are.
        teeth={name: list(jaw.teeth.values())[:: 1 if name == "upper" else -1] for name, jaw in case.jaws.items()},
        mean_widths={tooth.fdi: get_mean_form(tooth.fdi).width for tooth in case.teeth},
        landmark_colours=LANDMARK_COLOURS,
        contact_stops=CONTACT_STOPS,
        image_size=IMAGE_SIZE_PIXELS,
        checksum=CHECKSUM_PLACEHOLDER,
        version=__version__,
    )
