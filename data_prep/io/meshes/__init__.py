"""Mesh file readers, with materials, textures and size limits. `reader` selects the module of a file's format."""
