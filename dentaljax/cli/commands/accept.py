"""Accept predictions as they are, so that training and scoring use them as labels."""

import sys
from argparse import ArgumentParser, Namespace

from dentaljax.cli.options import parse_path
from dentaljax.errors import UserError, format_error

EXAMPLES = (
    "results/jaw.json",
    "scans",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=parse_path,
        metavar="PATH",
        help="a label file from `segment`, a scan beside one, or a directory for all the label files in it",
    )


def run_command(arguments: Namespace) -> int:
    from dentaljax.io.names import escape_control_characters
    from dentaljax.outputs.accept import accept_label_file, find_label_files

    label_paths = dict.fromkeys(file for path in arguments.paths for file in find_label_files(path))
    exit_status = 0
    for path in label_paths:
        try:
            print(escape_control_characters(f"{path}: {'accepted' if accept_label_file(path) else 'already accepted'}"))
        except (UserError, OSError) as error:
            print(escape_control_characters(f"error: {format_error(error)}"), file=sys.stderr)
            exit_status = 1
    return exit_status
