"""Implementations tuned for XLA's CPU compiler and for CPU caches."""
