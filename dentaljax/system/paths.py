"""Parsing of local paths, and of `gs://` URLs for workdirs and exported weights."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any, cast

from dentaljax.errors import UserError, require

# One slash matches too, because `pathlib` collapses "gs://bucket" to "gs:/bucket". One letter is a Windows drive.
URL_PATTERN = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):/+(?P<location>.*)", re.DOTALL)
REMOTE_PREFIX = "gs://"


def parse_local_path(path: str | os.PathLike[str]) -> Path:
    text = os.fspath(path)
    if url := URL_PATTERN.fullmatch(text):
        raise UserError(f"{text} is a URL with the scheme {url['scheme']}://; expected a local path")
    return Path(text).expanduser()


def parse_workdir(path: str | os.PathLike[str]) -> Path:
    """Return a `pathlib.Path` for a local path, or an `etils.epath.Path` for a `gs://` URL."""
    text = os.fspath(path)
    if not (url := URL_PATTERN.fullmatch(text)):
        return Path(text).expanduser()
    scheme, location = url["scheme"], url["location"]
    require(scheme == "gs", f"{text} has the unsupported scheme {scheme}://; expected a local path or gs://BUCKET/PATH")
    require(
        re.fullmatch(r"[^/#?*\[\]]+/[^/#?*\[\]][^#?*\[\]]*", location),
        f"{text} is not a valid location; expected gs://BUCKET/PATH without any of the characters #?*[]",
    )
    from etils import epath

    _check_bucket(location.partition("/")[0])
    # epath implements the subset of `pathlib.Path` that workdirs use, except where `is_remote` is tested.
    return cast(Path, epath.Path(REMOTE_PREFIX + location))


def is_remote(path: os.PathLike[str]) -> bool:
    return os.fspath(path).startswith(REMOTE_PREFIX)


def resolve_path(path: Path) -> Path:
    """Return the absolute form of `path`. epath would resolve a URL against the working directory."""
    return path if is_remote(path) else path.resolve()


def create_directory(directory: Path) -> None:
    """Create the local `directory`. This is a no-op in a bucket, where a directory is only a name prefix."""
    if not is_remote(directory):
        directory.mkdir(parents=True, exist_ok=True)


@cache
def get_remote_filesystem() -> Any:
    """Return epath's gcsfs client, without its listing cache: TensorStore and other hosts write the same prefixes."""
    from etils.epath.backend import fsspec_backend

    filesystem = fsspec_backend.fs(REMOTE_PREFIX)
    filesystem.dircache.use_listings_cache = False
    filesystem.invalidate_cache()
    return filesystem


@cache
def _check_bucket(bucket: str) -> None:
    """Raise `UserError` if `bucket` is missing or inaccessible, which `exists` would report as a missing file."""
    try:
        get_remote_filesystem().call("GET", "b/{}/o", bucket, maxResults=1)
    except FileNotFoundError:
        raise UserError(f"the bucket {REMOTE_PREFIX}{bucket} does not exist") from None
    except Exception as error:  # gcsfs, aiohttp and google-auth share no base class
        cause = " ".join(str(error).split())
        raise UserError(f"cannot list the bucket {REMOTE_PREFIX}{bucket}: {cause}") from None
