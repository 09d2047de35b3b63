"""Merges patient names that differ only in an unknown first or last word, as `ann_eka` and `ann_toka` do.

That word is the affix, and the other words are the stem.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import combinations

from dentaljax.io.keywords import CASE_WORDS, PATIENT_WORDS
from dentaljax.io.name_fields import JOINED, MAX_VISIT_COUNT, MIN_AXIS_RATIO, Field, Words, join_words

# Fractions of the stems.
MIN_DENSE_AFFIX_FRACTION = 0.7
MIN_DENSE_PAIR_FRACTION = 0.3
MIN_GRID_FRACTION = 0.75  # of all combinations of a stem and an affix


def merge_affixed_names(names: Collection[Words]) -> tuple[dict[Words, Words], dict[Words, str]]:
    """Return a key for each of `names` that is equal for one patient, and the cause for each ambiguous name."""
    keys = {name: name for name in names}
    while True:
        suffixes, prefixes = (_AffixTable(set(keys.values()), is_suffix=is_suffix) for is_suffix in (True, False))
        if not (stems := suffixes.find_stems() or prefixes.find_stems()):
            break
        keys = {name: stems.get(key, key) for name, key in keys.items()}
    causes = prefixes.find_ambiguities() | suffixes.find_ambiguities()
    ambiguities = {name: causes[key] for name, key in keys.items() if key in causes}
    return {name: _normalise_key(key) for name, key in keys.items()}, ambiguities


class _AffixTable:
    """The `names` by stem and by last word or, unless `is_suffix`, first word."""

    def __init__(self, names: Collection[Words], *, is_suffix: bool) -> None:
        self.names = names
        self.variants: dict[Words, dict[str, Words]] = defaultdict(dict)
        for name in sorted(names):
            stem, affix = (name[:-1], name[-1]) if is_suffix else (name[1:], name[0])
            if _may_have_affix(name, stem, is_suffix=is_suffix):
                self.variants[stem][affix] = name
        self.affix_counts = Counter(affix for affixes in self.variants.values() for affix in affixes)
        # Stems that have as many affixes as a patient may have visits.
        self.contrasts = {stem: row for stem, row in self.variants.items() if 1 < len(row) <= MAX_VISIT_COUNT}
        self.pair_counts = Counter(pair for row in self.contrasts.values() for pair in combinations(sorted(row), 2))

    @property
    def is_dense(self) -> bool:
        """Whether one affix, or one pair of affixes, occurs with many of the stems."""
        affix_count, pair_count = (max(counts.values(), default=0) for counts in (self.affix_counts, self.pair_counts))
        stem_count = len(self.variants)
        return (
            affix_count >= MIN_DENSE_AFFIX_FRACTION * stem_count or pair_count >= MIN_DENSE_PAIR_FRACTION * stem_count
        )

    def find_stems(self) -> dict[Words, Words]:
        """Return the stem of each name whose affix is not part of the patient's name."""
        stem_count, recurring_count = len(self.variants), sum(count > 1 for count in self.affix_counts.values())
        frequent: set[str] = set()
        if self.is_dense and stem_count >= MIN_AXIS_RATIO * recurring_count:
            frequent = {affix for affix, count in self.affix_counts.items() if count > max(1, stem_count / 10)}
        return {
            name: stem
            for stem, affixes in self.variants.items()
            if not frequent.isdisjoint(affixes) or stem in self.names or Field(stem).has_number_after(PATIENT_WORDS)
            for name in affixes.values()
        }

    def find_ambiguities(self) -> dict[Words, str]:
        """Return the cause for each name whose stem may or may not be a patient."""
        is_grid = self.affix_counts.total() >= MIN_GRID_FRACTION * len(self.variants) * len(self.affix_counts)
        is_dense = self.is_dense
        causes: dict[Words, str] = {}
        for stem, affixes in self.contrasts.items():
            has_recurring_pair = any(self.pair_counts[pair] > 1 for pair in combinations(sorted(affixes), 2))
            is_specific = len(stem) > 1 or Field(stem).is_serial_number
            if (has_recurring_pair and is_grid) or (is_specific and (has_recurring_pair or is_dense)):
                first, second = map(join_words, list(affixes.values())[:2])
                cause = f"{first!r} and {second!r} may be two patients, or two scans of patient {join_words(stem)!r}"
                causes |= dict.fromkeys(affixes.values(), cause)
        return causes


def _may_have_affix(name: Words, stem: Words, *, is_suffix: bool) -> bool:
    """Return False where `stem` would lose the number of `patient_7`, or the prefix of `site_a` or `0412b`."""
    if len(name) < 2:
        return False
    is_numbered, is_group = name[-1].lstrip(JOINED).isdigit(), Field(name).is_group
    if is_suffix:
        return not (is_numbered and (is_group or stem[0] in PATIENT_WORDS | CASE_WORDS))
    return not (is_numbered or is_group or stem[0].startswith(JOINED))


def _normalise_key(words: Words) -> Words:
    """Return one key for "Lee, Ann" and "Ann Lee", and one for P-001 and P001."""
    text = join_words(words)
    return (text.replace("_", ""),) if any(map(str.isdigit, text)) else tuple(sorted(words))
