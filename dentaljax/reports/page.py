"""The self-contained HTML report of a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dentaljax.rendering.colours import build_palette
from dentaljax.rendering.templates import render_template
from dentaljax.reports.metric_descriptions import CURVE_DESCRIPTIONS, METRIC_DESCRIPTIONS


@dataclass
class Report:
    """Every image is a data URI."""

    title: str
    dataset: str
    synthetic: bool
    notes: list[str]
    settings: dict[str, Any]
    curves: dict[str, str] = field(default_factory=dict)  # by stage
    reconstructions: dict[str, str] = field(default_factory=dict)  # by stage
    metrics: dict[str, Any] | None = None
    # The rank, the scores and the images of each example scan.
    comparisons: list[tuple[str, dict[str, Any], dict[str, str]]] = field(default_factory=list)

    def render_html(self) -> str:
        class_colours: list = list(build_palette(self.metrics["per_class"])) if self.metrics else []
        return render_template(
            Path(__file__).with_name("report.html.jinja"),
            **vars(self),
            metric_descriptions=METRIC_DESCRIPTIONS,
            curve_descriptions=CURVE_DESCRIPTIONS,
            colours=["#" + bytes(colour).hex() for colour in class_colours],
        )
