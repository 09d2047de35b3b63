"""Figures, tables and HTML reports of training runs."""
