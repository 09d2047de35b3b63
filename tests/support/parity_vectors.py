"""A reader for parity vectors."""

import json
import re
import zlib

import numpy as np

OFFSET_AND_AMPLITUDE = {"bias": (0, 0.1), "scale": (1, 0.2), "mean": (0, 0.1), "var": (0.6, 0.2), "embedding": (0, 1)}


class ParityVectors:
    def __init__(self, path):
        description = json.loads(path.read_text())
        self.name, self.seed = path.stem, description["seed"]
        self.settings, self.specs = description["settings"], description["tensors"]
        self.arrays = dict(np.load(path.with_suffix(".npz")))

    def sample_uniform(self, name, shape):
        return np.random.RandomState(zlib.crc32(f"{self.seed}:{name}".encode())).random_sample(shape)

    def generate_tensors(self):
        return {
            key: self._generate_tensor(spec.get("same_as", key), spec["shape"], spec["kind"])
            for key, spec in self.specs.items()
        }

    def _generate_tensor(self, key, shape, kind):
        if kind == "counter":
            return np.zeros(shape, np.int64)
        values = 2 * self.sample_uniform(key, shape) - 1
        if kind in ("matrix", "small_matrix"):
            values = (1 if kind == "matrix" else 0.2) * values * np.sqrt(3 / shape[1])
        elif kind == "unit_columns":
            values /= np.linalg.norm(values, axis=0)
        else:
            offset, amplitude = OFFSET_AND_AMPLITUDE[kind]
            values = offset + amplitude * values
        return values.astype(np.float32)


def parse_array_name(name):
    """Return the base name and the index: `logits_s4c32` gives "logits" and [:, ::4, ::32]."""
    base, rows, channels = re.fullmatch(r"(.*?)(?:_s(\d+)(?:c(\d+))?)?", name).groups()
    return base, (slice(None), *(slice(None, None, int(step)) for step in (rows, channels) if step)) if rows else ()
