"""The supervised networks that the paper compares against."""
