"""Corrupt entries are replaced, and the cache is bounded."""

import os

import jax
import numpy as np
import pytest
from faults import flip_bit
from jax._src import compilation_cache

from dentaljax.backend import runtime
from dentaljax.backend.compilation_cache import TRAILER_SIZE

OPTIONS = ("jax_compilation_cache_dir", "jax_compilation_cache_max_size", "jax_persistent_cache_min_compile_time_secs")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    original = {name: jax.config.values[name] for name in OPTIONS}
    monkeypatch.setenv("DENTALJAX_CACHE", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_MAX_SIZE", raising=False)
    monkeypatch.setattr(runtime, "MAX_COMPILATION_CACHE_BYTES", 100_000)
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    runtime.configure_runtime()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    yield tmp_path / "compiled"
    for name, value in original.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def is_cache_hit():
    """Compile a new function object, which is in no in-memory cache."""
    events = []

    def record_event(name, **_):
        events.append(name)

    jax.monitoring.register_event_listener(record_event)
    try:
        assert jax.jit(lambda x: 2 * x + 1)(np.float32(3)) == 7
    finally:
        jax.monitoring.unregister_event_listener(record_event)
    return "/jax/compilation_cache/cache_hits" in events


@pytest.mark.parametrize("corrupt", [flip_bit, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 100)])
def test_corrupt_entry_is_replaced(corrupt, cache_directory):
    assert not is_cache_hit() and is_cache_hit()
    (entry,) = cache_directory.glob("*lambda*-cache")
    corrupt(entry)
    assert not is_cache_hit() and is_cache_hit()


def test_entry_without_checksum_is_used(cache_directory):
    assert not is_cache_hit()
    (entry,) = cache_directory.glob("*lambda*-cache")
    os.truncate(entry, entry.stat().st_size - TRAILER_SIZE)
    assert is_cache_hit()


def test_old_entries_are_evicted_at_the_size_limit(cache_directory):
    cache_directory.mkdir()
    for index in range(30):
        (cache_directory / f"old{index}-cache").write_bytes(bytes(10_000))
    assert not is_cache_hit() and is_cache_hit()
    assert 80_000 < sum(path.stat().st_size for path in cache_directory.glob("*-cache")) <= 100_000
