"""Collect training backgrounds from freely licensed Debian 12 packages. Run `apt-get update` first."""

import io
import re
import struct
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from pathlib import Path

import tyro
from PIL import Image

SUFFIXES = (".jpg", ".png", ".webp")
MAX_SIDE_PX = 384
MIN_SIDE_PX = 90
INCLUDED_PATHS = {
    "gcompris-qt-data": r"/(categorization|erase|explore_\w+)\.rcc/",
    "gnome-control-center-data": r"/faces/[^/]+$",
    "lomiri-wallpapers-16.04": r"\.jpg$",
    "lomiri-wallpapers-20.04": r"\.jpg$",
    "mate-backgrounds": r"/nature/",
    "palapeli-data": r"\.jpg$",
    "plasma-workspace-wallpapers": r"/2560x1600\.jpg$",
    "sweethome3d": r"/resources/textures/",
    "tuxpaint-stamps-default": r"/stamps/(animals|food|hobbies|household|medical|plants|sports)/(?!.*cartoon)",
}
"""For each package, a regular expression for the paths to extract."""
EXCLUDED_PATHS = re.compile(
    r"music\.rcc/(australia|ireland|italy|japan|mexico|orchestra)|surfer"  # people with visible hands
    r"|christTheRedeemer|statue[Oo]fLiberty|cabrillo|categorization\.rcc/victoriaMemorial"  # statues with hands
    r"|gibbon|long_nosed_monkey|apes/(chimp|gorilla)"  # other primates' hands
    r"|_mirror"  # duplicates
)
"""From a model's check of contact sheets. Check again when a package's version changes."""


def iter_rcc_members(blob: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the base name and the content of each file in the Qt resource archive `blob`."""
    version, tree, data, names = struct.unpack_from(">4I", blob, 4)
    pending = [0]
    for node in pending:
        name, flags, count, offset = struct.unpack_from(">IHII", blob, tree + node * (22 if version > 1 else 14))
        if flags & 2:  # a directory
            pending.extend(range(offset, offset + count))
            continue
        (name_length,), (size,) = (
            struct.unpack_from(">H", blob, names + name),
            struct.unpack_from(">I", blob, data + offset),
        )
        content = blob[data + offset + 4 :][:size]
        content = zlib.decompress(content[4:]) if flags & 1 else zstd.decompress(content) if flags & 4 else content
        yield blob[names + name + 6 :][: 2 * name_length].decode("utf-16-be"), content


def iter_files(root: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and the content of each file under `root`, including members of archives."""
    for path in sorted(path for path in root.rglob("*") if path.is_file(follow_symlinks=False)):
        name = path.relative_to(root).as_posix()
        if path.suffix == ".rcc":
            yield from ((f"{name}/{member}", content) for member, content in iter_rcc_members(path.read_bytes()))
        elif path.suffix == ".jar":
            with zipfile.ZipFile(path) as jar:
                yield from ((f"{name}/{member}", jar.read(member)) for member in jar.namelist())
        else:
            yield name, path.read_bytes()


def main(out: Path) -> None:
    """Write backgrounds (RGB) and cutouts (RGBA) into the directory `out`, as WebP."""
    out.mkdir(parents=True, exist_ok=True)
    for package, pattern in INCLUDED_PATHS.items():
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run(["apt-get", "-qq", "download", package], cwd=directory, check=True)
            subprocess.run(["dpkg", "-x", *Path(directory).glob("*.deb"), "root"], cwd=directory, check=True)
            for name, content in iter_files(Path(directory, "root")):
                path = Path(name)
                if path.suffix not in SUFFIXES or not re.search(pattern, name) or EXCLUDED_PATHS.search(name):
                    continue
                output_stem = f"{package.split('-')[0]}-{path.parent.stem}-{path.stem}"
                if package.startswith("plasma"):  # all have the same file name
                    output_stem = f"plasma-{path.parts[-4]}"
                source = Image.open(io.BytesIO(content))
                source.thumbnail((MAX_SIDE_PX, MAX_SIDE_PX))
                image = source.convert("RGBA")
                if min(image.size) >= MIN_SIDE_PX:
                    is_cutout = sum(image.getchannel("A").histogram()[:128]) > 0.05 * image.width * image.height
                    (image if is_cutout else image.convert("RGB")).save(out / f"{output_stem}.webp", quality=75)


if __name__ == "__main__":
    tyro.cli(main)
