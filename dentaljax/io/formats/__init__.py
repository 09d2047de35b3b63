"""One parser for each file format. Each converts bytes to a `Scan`, or raises `UserError` or `ValueError`.

Mesh libraries reorder vertices or polygons, or accept truncated files, so libraries are used only as codecs.
"""
