"""Post-processing from per-face predictions to numbered teeth, in NumPy."""
