"""Configs, records and batches for tests that cover every method."""

import functools

import numpy as np

from dentaljax.models.inputs import make_network_example
from dentaljax.pipeline.configs import CONFIG_DIRECTORY, load_config
from dentaljax.scans.prepare import prepare_record
from dentaljax.scans.synthetic import generate_jaw

METHOD_NAMES = sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.py"))


def load_test_config(spec, **overrides):
    return load_config(spec, overrides)[1]


@functools.cache
def make_synthetic_record(seed):
    mesh, fdi = generate_jaw(seed, "lower")
    return prepare_record(mesh, fdi=fdi, pose=np.eye(4))


def make_batch(method, scan_count):
    examples = [make_network_example(make_synthetic_record(seed), method)[0] for seed in range(scan_count)]
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}
