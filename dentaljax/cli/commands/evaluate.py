"""Score a network, the whole `segment` pipeline, or label files from any tool."""

import sys
from argparse import ArgumentParser, Namespace

from dentaljax.cli.options import load_segmenter, parse_path
from dentaljax.config import Data, override_settings
from dentaljax.errors import require
from dentaljax.system.paths import parse_workdir

EXAMPLES = (
    "runs/point_gpt-demo-synthetic",
    "--pipeline --source my_scans --split all --out scores.json",
    "--labels predictions --source Teeth3DS",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("workdir", nargs="?", type=parse_workdir, help="default: the shipped weights")
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("--pipeline", action="store_true", help="score all of `segment`, not the bare network")
    subject.add_argument(
        "--labels", type=parse_path, metavar="DIR", help="score these JSON files, named as the scans are"
    )
    parser.add_argument("--data", default="", metavar="NAME", help="a builder; default: the run's own data")
    parser.add_argument("--source", type=parse_path, metavar="DIR", help="the scan files")
    parser.add_argument("--built", type=parse_path, metavar="DIR", help="a built dataset, in place of --source")
    parser.add_argument("--split", choices=("test", "validation", "train", "all"), default="test")
    parser.add_argument(
        "--out", type=parse_path, metavar="FILE.json", help="write every figure to a new file, or over earlier scores"
    )


def run_command(arguments: Namespace) -> None:
    from dentaljax.backend import runtime
    from dentaljax.datasets.splits import open_splits
    from dentaljax.evaluation.scorecard import format_summary
    from dentaljax.outputs.scores_path import check_scores_path
    from dentaljax.pipeline.evaluate import choose_data, evaluate_network
    from dentaljax.pipeline.evaluate_files import evaluate_labels, evaluate_pipeline
    from dentaljax.system.files import write_json

    if arguments.out:
        check_scores_path(arguments.out)
    runtime.configure_runtime()
    data_options = {"name": arguments.data, "dir": arguments.source, "built": arguments.built}
    data_overrides, split = {name: str(value) for name, value in data_options.items() if value}, arguments.split
    if arguments.labels:
        require(not arguments.workdir, "--labels scores files, so it takes no WORKDIR")
        require(data_overrides, "--labels needs the scans and their true labels: give --source")
        metrics = evaluate_labels(arguments.labels, override_settings(Data(), data_overrides), split)
    else:
        model = load_segmenter(arguments.workdir)
        source, built = choose_data(model.info, arguments.workdir, data_overrides)
        if arguments.pipeline:
            metrics = evaluate_pipeline(model, source, split)
        else:
            metrics = evaluate_network(model, open_splits(built), split, source).metrics
    for note in metrics.get("notes", ()):
        print(f"{metrics['dataset']}: {note}", file=sys.stderr)
    for scan, cause in metrics.get("failures", {}).items():
        print(f"{scan} counts as all wrong: {cause}", file=sys.stderr)
    print(format_summary(metrics))
    if arguments.out:
        check_scores_path(arguments.out)  # again, since scoring can take hours
        write_json(arguments.out, metrics)
