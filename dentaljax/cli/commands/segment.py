"""Find and number the teeth in scans."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial

from dentaljax.cli.options import check_output_directory, load_segmenter, parse_output_formats, parse_path
from dentaljax.system.paths import parse_workdir

EXAMPLES = (
    "jaw.stl --out results",
    "scans --out results --write png,html,stl",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scans", nargs="+", type=parse_path, metavar="SCAN_OR_DIRECTORY", help="in any pose")
    parser.add_argument("--out", required=True, type=parse_path, metavar="DIR", help="gets a JSON file for each scan")
    parser.add_argument("--model", type=parse_workdir, metavar="WORKDIR", help="default: the shipped weights")
    parser.add_argument("--jaw", choices=("upper", "lower"), help="default: found from the shape")
    parser.add_argument(
        "--write",
        type=parse_output_formats,
        action="extend",
        default=[],
        metavar="KINDS",
        help="also any of ply,vtp,stl,png,html,solids,gingiva,oriented",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="move conflicting files to backups; corrected labels are always kept"
    )


def run_command(arguments: Namespace) -> int:
    from dentaljax.backend import runtime
    from dentaljax.inference.batch import segment_files
    from dentaljax.inference.segment import segment
    from dentaljax.io.input_paths import find_inputs
    from dentaljax.outputs import save, summary, summary_file
    from dentaljax.teeth import are_tooth_classes

    runtime.configure_runtime()
    inputs, output_directory = find_inputs(arguments.scans), arguments.out
    summary_path = output_directory / summary_file.FILE_NAME
    is_batch = len(inputs) > 1 or arguments.scans[0].is_dir()
    if is_batch and not arguments.overwrite:
        summary_file.check_summary_path(summary_path)
    model = load_segmenter(arguments.model)
    save.check_output_kinds(arguments.write, are_tooth_classes(model.info.classes))
    check_output_directory(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)

    rows, segmenter = [], partial(segment, model=model, jaw=arguments.jaw)
    try:
        for row in segment_files(inputs, segmenter, output_directory, arguments.write, arguments.overwrite):
            rows.append(row)
            if row.has_label_file:
                print(row)
            else:
                print(f"error: {row}", file=sys.stderr)
    finally:  # an interrupted run records the scans that it finished
        if rows and (is_batch or summary_file.is_summary(summary_path)):
            summary_file.update_summary(summary_path, rows)
    if is_batch:
        print(f"{summary.format_status_counts(rows)}: see {summary_path}")
    return 0 if all(row.has_label_file for row in rows) else 1
