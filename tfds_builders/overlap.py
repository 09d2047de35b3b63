"""Finds patients and scans that occur in two splits, which would inflate scores."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from operator import attrgetter

from dentaljax.geometry.near_duplicates import Shape, SignatureIndex
from tfds_builders.index import Entry
from tfds_builders.plan import SPLITS

SPLIT_PAIRS = tuple(combinations([split for split in SPLITS if split != "unlabelled"], 2))

type EntriesBySplit = Mapping[str, Sequence[Entry]]


def find_shared_scans(entries: EntriesBySplit, shapes: Mapping[str, Shape]) -> dict[str, str]:
    """Return a message by scan id for each scan that has a duplicate or near-duplicate in a later split."""
    messages = {}
    for earlier, later in SPLIT_PAIRS:
        candidates = entries.get(earlier, ())
        index = SignatureIndex(shapes[entry.scan_id].signature for entry in candidates)
        for query in entries.get(later, ()):
            for match_index in index.find_duplicates(shapes[query.scan_id]):
                scan_id = candidates[match_index].scan_id
                messages[scan_id] = f"{scan_id} in {earlier} is a near-duplicate of {query.scan_id} in {later}"
    return messages | {
        first.scan_id: f"{first.scan_id} in {earlier} is the same scan as {second.scan_id} in {later}"
        for earlier, first, later, second in _find_equal_pairs(entries, attrgetter("geometry_hash"))
    }


def find_shared_patients(entries: EntriesBySplit) -> dict[str, str]:
    """Return a message by patient id for each patient who has scans in two splits."""
    return {
        first.patient_id: f"patient {first.patient_id} is in both {earlier} ({first.scan_id}) "
        f"and {later} ({second.scan_id})"
        for earlier, first, later, second in _find_equal_pairs(entries, attrgetter("patient_id"))
    }


def _find_equal_pairs(entries: EntriesBySplit, key: Callable[[Entry], str]) -> list[tuple[str, Entry, str, Entry]]:
    """Return the split and the entry of both members of each pair that has equal `key` values in two splits."""
    pairs = []
    for earlier, later in SPLIT_PAIRS:
        by_key = {key(entry): entry for entry in entries.get(later, ())}
        pairs += [
            (earlier, entry, later, by_key[key(entry)]) for entry in entries.get(earlier, ()) if key(entry) in by_key
        ]
    return pairs
