"""Images and 3D pages of meshes."""
