"""The networks, in Flax Linen. Each method has one module here and one file in `configs`."""
