"""Metrics of predicted labels against ground truth."""
