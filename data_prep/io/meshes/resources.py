"""Resolution of the files that a mesh references. It is confined to nearby directories, and never uses the network."""

import glob
import os
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from data_prep.io.meshes.submesh import MaterialError


def find_file(reference: str, directory: Path, root: Path) -> Path | None:
    """Return the regular file under `root` that `reference` names relative to `directory`, or None.

    Exporters also write backslashes, percent-encoding, another letter case, and paths that exist only on their machine.
    """
    reference, root = reference.strip().strip('"').replace("\\", "/"), root.resolve()
    names = [reference, unquote(reference)]
    for name in names + [PurePosixPath(name).name for name in names]:
        path = Path(os.path.normpath(directory.resolve() / name))
        if path == root or not path.is_relative_to(root):
            continue
        pattern = glob.escape(path.relative_to(root).as_posix())
        matches = [path] if path.is_file() else list(root.glob(pattern, case_sensitive=False))
        if len(matches) == 1 and matches[0].is_file() and matches[0].resolve().is_relative_to(root):
            return matches[0]
    return None


def find_material_file(reference: str, mesh_path: Path, directory: Path | None = None) -> Path:
    """Return the texture or material library `reference`, relative to `directory` or else to that of `mesh_path`.

    It may be anywhere under the parent of the mesh's directory, as in the layout models/ and textures/, unless that
    parent is the file system's root or contains the home directory.
    """
    mesh_directory = mesh_path.parent.resolve()
    is_parent_shared = Path(os.path.expanduser("~")).resolve().is_relative_to(mesh_directory.parent)  # noqa: PTH111
    root = mesh_directory if is_parent_shared else mesh_directory.parent
    for base_directory in filter(None, (directory, mesh_path.parent)):
        if path := find_file(reference, base_directory, root):
            return path
    raise MaterialError(
        f"needs {reference}, which is not in its directory or under that directory's parent: copy the file next to "
        "the mesh, and update its path in the mesh or the MTL file"
    )
