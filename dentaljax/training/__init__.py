"""The training loop and the pmapped step, shared by all objectives."""
