"""Progress bars and result messages, both controlled by the level of the `dentaljax` logger."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

RESULT_LEVEL = logging.INFO + 5  # the log level of scores and output paths, which `--quiet` still prints


def make_progress_bar(iterable: Iterable[Any] | None = None, description: str = "", **options: Any) -> tqdm:
    """Return a `tqdm` bar, disabled if the logger is set above INFO or, by default, if there is no terminal."""
    options = {"leave": False, "disable": None} | options
    if logging.getLogger("dentaljax").level > logging.INFO:
        options["disable"] = True
    return tqdm(iterable, description, **options)
