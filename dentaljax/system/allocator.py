"""Configuration of glibc's allocator to retain a step's scratch memory.

XLA reallocates it on every step. By default glibc returns it to the kernel in between, and the resulting page faults
can take a third of the step time.
"""

import ctypes
import platform

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8  # from glibc's malloc.h


def _set_malloc_option(option: int, value: int) -> None:
    if GLIBC:
        GLIBC.mallopt(option, value)


def use_single_arena() -> None:
    """Limit glibc to one arena. Call before any thread starts: a thread's arena does not retain memory."""
    _set_malloc_option(M_ARENA_MAX, 1)


def retain_freed_memory() -> None:
    """Retain freed blocks up to 1 GiB. Larger ones are released, because fragmentation could double peak memory."""
    use_single_arena()
    _set_malloc_option(M_MMAP_THRESHOLD, 2**30)
    _set_malloc_option(M_TRIM_THRESHOLD, -1)


def set_large_block_retention(enabled: bool) -> None:
    """Set whether blocks over 1 GiB are retained too. Enable it only if twice the peak memory is available."""
    _set_malloc_option(M_MMAP_MAX, 0 if enabled else 65_536)


def release_memory() -> None:
    if GLIBC:
        GLIBC.malloc_trim(0)
