"""The files that `segment`, `embed` and `evaluate` write."""
