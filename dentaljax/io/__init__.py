"""Mesh file formats, file discovery and the parsing of file names."""
