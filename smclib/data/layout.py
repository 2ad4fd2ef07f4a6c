"""Finding the splits, classes and image files in a folder as people really keep one."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from smclib.errors import SMCError

# HEIC is listed so that a phone's photographs raise an error; left out, they would be skipped in silence.
_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".tif", ".tiff", ".webp",
    ".avif", ".heic", ".heif",
)  # fmt: skip
_TRAIN, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class Listing(NamedTuple):
    paths: list[str]
    names: list[str]  # each file's class


def contents(folder: Path | str) -> tuple[list[Path], list[str]]:
    """The folder's subfolders and image files, without the clutter that systems and editors leave."""
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _CLUTTER]
    folders = sorted(Path(entry.path) for entry in entries if entry.is_dir())
    return folders, sorted(e.path for e in entries if e.name.lower().endswith(_SUFFIXES) and not e.is_dir())


def _images_below(folder: Path) -> Iterator[str]:
    folders, files = contents(folder)
    yield from files
    for inner in folders:
        if not folder.resolve().is_relative_to(inner.resolve()):  # a link that leads back up
            yield from _images_below(inner)


def by_class(folder: Path, allow_empty: bool = False) -> Listing:
    """The images under `folder`, each named after the subfolder that it is in."""
    folders, loose = contents(folder)
    if not folders:
        found = f"{len(loose):,} images but no class folders" if loose else "no images"
        raise SMCError(f"{folder} holds {found}; put each class's images in a folder named after it")
    listing = Listing([], [])
    for inner in folders:
        files = list(_images_below(inner))
        if not files and not allow_empty:
            raise SMCError(f"the class folder {inner} holds no images; fill it or remove it")
        listing.paths.extend(files)
        listing.names.extend([inner.name] * len(files))
    return listing


def splits(root: Path) -> tuple[Path, Path | None, list[str]]:
    """The training folder, the test folder if there is one, and notes on what is left unused."""
    folders, loose = contents(root)
    named = {folder.name.lower(): folder for folder in folders}
    train = next((named[name] for name in _TRAIN if name in named), None)
    test = next((named[name] for name in _TEST if name in named), None)
    if train is None or (test is None and not contents(train)[0]):  # "train" may be a class, beside "car" and "bus"
        if len(folders) == 1 and not loose and contents(folders[0])[0]:  # as an archive unpacks
            return splits(folders[0])
        if test is not None and contents(test)[0]:
            raise SMCError(f"{root} has a {test.name} folder but no train folder")
        train, test, folders = root, None, []
    unused = [str(folder) for folder in folders if folder not in (train, test)]
    unused += [f"the images that lie loose in {split}" for split in (train, test) if split and contents(split)[1]]
    return train, test, [f"Not used: {', '.join(unused)}."] if unused else []
