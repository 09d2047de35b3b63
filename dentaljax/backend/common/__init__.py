"""Implementations that remove arithmetic or memory traffic on every device type."""
