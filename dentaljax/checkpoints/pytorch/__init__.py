"""Imports checkpoints of the original PyTorch implementations."""
