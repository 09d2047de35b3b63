"""Records, pose estimation, network inputs, and synthetic jaws, variants and braces. NumPy only: no JAX imports."""
