"""The cache directory for datasets, derived inputs and compiled code."""

import os
from pathlib import Path


def get_cache_directory(kind: str) -> Path:
    if not (root := os.environ.get("DENTALJAX_CACHE")):
        import platformdirs  # not installed on machines with only the JAX stack

        root = platformdirs.user_cache_dir("dentaljax")
    return Path(root).expanduser().resolve() / kind
