"""Build a TFDS dataset and print its directory."""

from argparse import ArgumentParser, Namespace

from dentaljax.cli.options import parse_path
from dentaljax.config import Data

EXAMPLES = (
    "teeth3ds --source Teeth3DS",
    "scan_folder --source scans --data-dir datasets",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="teeth3ds, iosseg, scan_folder, braces or synthetic")
    parser.add_argument("--source", type=parse_path, metavar="DIR", help="the scan files")
    parser.add_argument("--data-dir", type=parse_path, metavar="DIR", help="where to write; default: the cache")
    parser.add_argument(
        "--split", choices=("challenge", "teeth3ds"), default="challenge", help="which of Teeth3DS's official splits"
    )
    parser.add_argument("--corrected-labels", action="store_true", help="correct 3D-IOSSeg's tooth numbers")
    parser.add_argument("--add-braces", action="store_true", help="bond synthetic braces on, and label those")


def run_command(arguments: Namespace) -> None:
    from dentaljax.datasets import splits

    data = Data(
        arguments.name,
        str(arguments.source or ""),
        split=arguments.split,
        add_braces=arguments.add_braces,
        corrected_labels=arguments.corrected_labels,
    )
    print(splits.prepare_dataset(data, arguments.data_dir).directory)
