"""Classification of files by name."""

from pathlib import PurePath

MESH_SUFFIXES = (".obj", ".stl", ".ply", ".vtp", ".vtk", ".off", ".glb", ".gltf", ".3mf", ".drc", ".dcm")
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
UNSUPPORTED_MESH_SUFFIXES = (
    *(".3dm", ".3ds", ".3oxz", ".amf", ".blend", ".ctm", ".dae", ".dxd", ".dxf", ".e57", ".fbx", ".hps", ".iges"),
    *(".igs", ".msh", ".pcd", ".step", ".stp", ".usd", ".usda", ".usdc", ".usdz", ".vrml", ".vtm", ".vtu", ".wrl"),
    *(".x3d", ".xyz"),
)
UNSUPPORTED_ARCHIVE_SUFFIXES = (".7z", ".rar", ".tar", ".tgz", ".zst")
SYSTEM_DIRECTORIES = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information")


def remove_scan_suffix[P: PurePath](path: P) -> P:
    """Return `path` without format and compression suffixes: `a/jaw` for `a/jaw.stl`, `a/jaw.stl.gz`, `a/jaw.zip`."""
    base = path.with_suffix("")
    is_compressed_mesh = path.suffix.lower() in COMPRESSION_SUFFIXES and base.suffix.lower() in MESH_SUFFIXES
    return base.with_suffix("") if is_compressed_mesh else base


def get_format_suffix(path: PurePath) -> str:
    """Return the lower-case suffix of the content: `.stl` for `jaw.STL` and `jaw.stl.gz`, `.zip` for any zip."""
    suffix = path.suffix.lower()
    return path.with_suffix("").suffix.lower() if suffix in COMPRESSION_SUFFIXES and suffix != ".zip" else suffix


def may_contain_mesh(path: PurePath) -> bool:
    """Return whether `path` is named as a mesh or an archive, supported or not."""
    suffixes = (*MESH_SUFFIXES, ".zip", *UNSUPPORTED_MESH_SUFFIXES, *UNSUPPORTED_ARCHIVE_SUFFIXES)
    return get_format_suffix(path) in suffixes


def is_hidden_name(name: str) -> bool:
    return name.startswith((".", "~$")) or name in SYSTEM_DIRECTORIES
