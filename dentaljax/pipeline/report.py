"""Collection of the data for a run's HTML report."""

from pathlib import Path

import jax

from dentaljax.checkpoints.store import REDACTED_SETTINGS, Checkpoint
from dentaljax.config import Config, flatten_settings
from dentaljax.datasets.splits import RecordReference, Splits
from dentaljax.inference.jax_predictor import JaxPredictor
from dentaljax.models.inputs import make_network_example
from dentaljax.models.method import Method, apply_single_example
from dentaljax.pipeline.evaluate import Evaluation
from dentaljax.reports import figures
from dentaljax.reports.page import Report
from dentaljax.system.files import write_files_atomically
from dentaljax.training.log import read_log


def write_report(workdir: Path, config: Config, method: Method, splits: Splits, evaluation: Evaluation | None) -> Path:
    dataset = splits.dataset
    # Reports are shared, and paths can name patients.
    settings = {name: value for name, value in flatten_settings(config).items() if name not in REDACTED_SETTINGS}
    title = f"{method.title}, {config.preset} preset, on {dataset.name}"
    report = Report(title, dataset.name, dataset.is_synthetic, dataset.notes, settings)

    for stage in method.stages:
        if log := read_log(workdir / stage):
            report.curves[stage] = figures.plot_training_curves(log)
        if stage != "finetune" and (checkpoint := Checkpoint.find_newest(workdir / stage, "latest")):
            scan = (splits.validation + splits.test + splits.train + splits.unlabelled)[0]
            if image := _plot_reconstruction(JaxPredictor.from_checkpoint(checkpoint), scan):
                report.reconstructions[stage] = image

    if evaluation:
        report.metrics = evaluation.metrics
        scores = evaluation.metrics["per_scan"]
        order = sorted(range(len(scores)), key=lambda index: -scores[index].get("tooth_iou", scores[index]["miou"]))
        for rank, index in (("Best", order[0]), ("Median", order[len(order) // 2]), ("Worst", order[-1])):
            record = evaluation.items[index].record
            images = figures.render_label_comparison(record.mesh, record.labels, evaluation.predictions[index])
            report.comparisons.append((rank, scores[index], images))

    write_files_atomically({workdir / "report.html": report.render_html().encode()})
    return workdir / "report.html"


def _plot_reconstruction(predictor: JaxPredictor, scan: RecordReference) -> str | None:
    example = make_network_example(scan.record, predictor.info.method)[0]
    outputs = jax.device_get(apply_single_example(predictor.objective, predictor.variables, example, seed=0).outputs)
    arrays = example | outputs
    if not {"points", "visible", "reconstructed"} <= arrays.keys():  # a user's objective may return other outputs
        return None
    return figures.plot_reconstruction(arrays["points"], arrays["visible"], arrays["reconstructed"])
