"""One module per command.

Each defines `EXAMPLES`, `add_arguments(parser)` and `run_command(arguments)`; its docstring is the help text.
Heavy imports are deferred to `run_command`, so that `--help` does not load NumPy or JAX.
"""
