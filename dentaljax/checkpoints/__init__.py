"""Orbax checkpoints, exported weights and PyTorch import."""
