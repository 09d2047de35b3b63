"""Inference with trained networks. Only `jax_predictor` imports JAX at import time."""
