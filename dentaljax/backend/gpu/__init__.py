"""Implementations for accelerators with matrix units. Only `attention` is specific to NVIDIA GPUs."""
