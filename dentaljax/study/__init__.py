"""The paper's experiments: grids of runs, with their tables and figures."""
