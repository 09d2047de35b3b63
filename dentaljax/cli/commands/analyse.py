"""Find landmarks and take orthodontic measurements, with a report for each case."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter

from dentaljax.cli.options import check_output_directory, load_segmenter, parse_path
from dentaljax.errors import require
from dentaljax.system.paths import parse_workdir

EXAMPLES = (
    "upper.stl lower.stl --out results",
    "patients --out results --labels corrected",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scans", nargs="+", type=parse_path, metavar="SCAN_OR_DIRECTORY", help="grouped into cases")
    parser.add_argument("--out", required=True, type=parse_path, metavar="DIR", help="gets the reports and CSV files")
    parser.add_argument(
        "--labels", type=parse_path, metavar="DIR", help="label files from `segment`, if not in --out or by the scans"
    )
    parser.add_argument("--model", type=parse_workdir, metavar="WORKDIR", help="default: the shipped weights")


def run_command(arguments: Namespace) -> int:
    from dentaljax.backend import runtime
    from dentaljax.inference.analyse import analyse_files
    from dentaljax.io.input_paths import find_inputs
    from dentaljax.io.names import escape_control_characters
    from dentaljax.outputs.analysis_files import CASES_FILE_NAME, update_tables

    output_directory, label_directory = arguments.out, arguments.labels
    check_output_directory(output_directory)
    require(not label_directory or label_directory.is_dir(), f"--labels must be a directory, not {label_directory}")
    runtime.configure_runtime()
    inputs, model = find_inputs(arguments.scans), arguments.model and load_segmenter(arguments.model)
    output_directory.mkdir(parents=True, exist_ok=True)

    statuses, failures = Counter[str](), {}
    try:
        for result in analyse_files(inputs, output_directory, label_directory, model):
            name, case = result.name.as_posix(), result.analysis
            statuses[case.status if case else "failed"] += 1
            if not case:
                failures[name] = result.error_message
                print(escape_control_characters(f"error: {name}: {result.error_message}"), file=sys.stderr)
                continue
            jaws = " and ".join(case.jaws) + (" in occlusion" if case.is_in_occlusion else "")
            line = f"{name}: {jaws}, {len(case.teeth)} teeth, {case.status} -> {name}.analysis.html"
            print(escape_control_characters(f"{line}: {'; '.join(case.review)}" if case.review else line))
    finally:  # an interrupted run records the cases that it finished
        if statuses:
            update_tables(output_directory, failures)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    print(f"{counts}: see {output_directory / CASES_FILE_NAME}")
    return 1 if failures else 0
