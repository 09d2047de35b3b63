"""JAX's persistent compilation cache, with a checksum on each entry.

JAX never overwrites an entry, so a truncated one would cause a recompilation on every run. Its Zstandard frames have no
checksum, so it could also execute corrupt machine code.
"""

import struct
import zlib

import jax
from jax._src import compilation_cache
from jax._src.lru_cache import LRUCache

# The header of a 4-byte skippable Zstandard frame. zlib also ignores it, so plain JAX can share the directory.
CHECKSUM_HEADER = struct.pack("<II", 0x184D2A50, 4)
TRAILER_SIZE = len(CHECKSUM_HEADER) + 4


class ChecksummedCache(LRUCache):
    def get(self, key: str) -> bytes | None:
        """Delete a corrupt entry and report a miss, so that JAX compiles and stores it again."""
        entry = super().get(key)
        if entry is None or _is_valid_entry(entry):
            return entry
        (self.path / f"{key}-cache").unlink(missing_ok=True)
        return None

    def put(self, key: str, value: bytes) -> None:
        super().put(key, value + _compute_trailer(value))


def install_checksummed_cache() -> None:
    """Call before the first compilation."""

    def get_file_cache(path: str) -> tuple[ChecksummedCache, str]:
        return ChecksummedCache(path, max_size=jax.config.values["jax_compilation_cache_max_size"]), path

    compilation_cache.get_file_cache = get_file_cache


def _compute_trailer(value: bytes) -> bytes:
    return CHECKSUM_HEADER + struct.pack("<I", zlib.crc32(value))


def _is_valid_entry(entry: bytes) -> bool:
    if entry[-TRAILER_SIZE:].startswith(CHECKSUM_HEADER):
        return entry[-TRAILER_SIZE:] == _compute_trailer(entry[:-TRAILER_SIZE])
    try:  # truncated, or written by plain JAX
        return bool(compilation_cache.decompress_executable(entry))
    except Exception:  # the type depends on the compression library that JAX has found
        return False
