"""Review and correct scans in a browser, and serve the HTTP API."""

import os
import threading
from argparse import ArgumentParser, Namespace
from functools import partial

from dentaljax.cli.options import load_segmenter, parse_output_formats, parse_path
from dentaljax.errors import require
from dentaljax.system.paths import parse_workdir, resolve_path

EXAMPLES = (
    "scans",
    "scans --port 0 --no-browser --model runs/lab",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "directory", type=parse_path, metavar="DIRECTORY", help="each scan's labels are stored beside it"
    )
    parser.add_argument("--port", type=int, metavar="N", help="0 selects a free port; default: 8642 if it is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--model", type=parse_workdir, metavar="WORKDIR", help="default: the shipped weights")
    parser.add_argument(
        "--write", type=parse_output_formats, action="extend", default=[], metavar="KINDS", help="as for segment"
    )


def run_command(arguments: Namespace) -> None:
    directory = arguments.directory
    require(directory.is_dir(), f"{directory}: expected a directory of scans, which may be empty")
    require(os.access(directory, os.W_OK), f"{directory} is read-only, and labels are stored beside the scans")

    from dentaljax.backend import runtime
    from dentaljax.inference.analyse import analyse
    from dentaljax.inference.segment import segment
    from dentaljax.outputs.save import check_output_kinds
    from dentaljax.server.context import SHIPPED_SOURCE, Model
    from dentaljax.server.run import open_listener, read_token, serve_directory
    from dentaljax.teeth import are_tooth_classes

    token = read_token()
    with open_listener(arguments.port) as listener:
        runtime.configure_runtime()
        predictor = load_segmenter(arguments.model)
        check_output_kinds(arguments.write, are_tooth_classes(predictor.classes))
        predictor.start_compilation()
        source = str(resolve_path(arguments.model)) if arguments.model and arguments.model.exists() else SHIPPED_SOURCE
        model = Model(
            partial(segment, model=predictor), partial(analyse, model=predictor), source, predictor.info.method.name
        )
        on_ready = partial(_announce_address, should_open_browser=not arguments.no_browser)
        serve_directory(directory, model, listener, token, on_ready, arguments.write)


def _announce_address(page_url: str, launch_url: str, should_open_browser: bool) -> None:
    import webbrowser

    print(page_url, flush=True)
    if should_open_browser:
        threading.Thread(target=webbrowser.open, args=[launch_url], daemon=True).start()
