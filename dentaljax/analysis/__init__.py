"""Landmarks, orthodontic measurements and closed models, from a `Segmentation`. NumPy only."""
