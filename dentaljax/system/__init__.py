"""Files, locks, caches, memory allocation and signals."""
