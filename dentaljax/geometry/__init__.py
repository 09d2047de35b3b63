"""Triangle meshes and algorithms on them, in NumPy."""
