"""Write a network's per-face and per-scan features for scans."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dentaljax.cli.options import check_output_directory, parse_path
from dentaljax.errors import format_error, require
from dentaljax.system.paths import parse_workdir

EXAMPLES = (
    "jaw.stl --out features",
    "scans --out features --model runs/mae/pretrain --no-face-features",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scans", nargs="+", type=parse_path, metavar="SCAN_OR_DIRECTORY", help="in any pose")
    parser.add_argument("--out", required=True, type=parse_path, metavar="DIR", help="gets an .npz file for each scan")
    parser.add_argument("--model", type=parse_workdir, metavar="WORKDIR", help="default: the shipped weights")
    parser.add_argument("--no-face-features", action="store_true", help="write only each scan's vector")


def run_command(arguments: Namespace) -> int:
    import numpy as np

    from dentaljax.backend import runtime
    from dentaljax.geometry.hashing import hash_mesh
    from dentaljax.inference.embed import embed
    from dentaljax.inference.jax_predictor import load
    from dentaljax.io.input_paths import find_inputs
    from dentaljax.io.names import escape_control_characters
    from dentaljax.outputs.embedding_file import choose_embedding_path, write_embedding

    runtime.configure_runtime()
    output_directory = arguments.out
    check_output_directory(output_directory)
    inputs, model = find_inputs(arguments.scans), load(arguments.model)
    model_description = np.array(f"{model.info.method.name}: {model.info.format_origin_key()}")
    array_names = ("pose", "scan_features", *(() if arguments.no_face_features else ("face_features",)))

    written_paths = set[Path]()
    for scan in inputs:
        scan_name = escape_control_characters(scan.name.as_posix())
        try:
            require(not scan.error_message, scan.error_message)
            embedding = embed(scan.path, model)
            scan_hash = hash_mesh(embedding.scan)
            path = choose_embedding_path(output_directory / scan.name, scan_hash, written_paths)
            arrays = {name: getattr(embedding, name) for name in array_names}
            write_embedding(path, scan_hash, arrays | {"scan": np.array(scan_name), "model": model_description})
        except Exception as error:  # one scan's failure does not stop the others
            print(
                f"error: {scan_name}: {escape_control_characters(format_error(error).removeprefix(f'{scan.path}: '))}",
                file=sys.stderr,
            )
        else:
            written_paths.add(path)
            print(f"{scan_name}: {len(embedding.scan_features)} features in {escape_control_characters(str(path))}")
    return 0 if len(written_paths) == len(inputs) else 1
