"""An image folder. It is decoded once into a cache file, and streamed from there if it is large."""

import hashlib
import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np

from smclib.data import images, layout
from smclib.data.assembly import assemble, digests
from smclib.data.dataset import Dataset, OnDisk
from smclib.errors import say
from smclib.files import cache_dir, replacing, writing

MAX_BYTES_IN_MEMORY = 2**29
_DECODER = 1  # raise it when images.py gives other pixels


def load(root: Path, image_size: int | None) -> Dataset:
    train_folder, test_folder, notes = layout.splits(root)
    train = layout.by_class(train_folder)
    test = layout.by_class(test_folder, allow_empty=True) if test_folder else layout.Listing([], [])
    pixels, hashes = _cached(root, train.paths + test.paths, image_size)
    source = np.load(pixels) if pixels.stat().st_size <= MAX_BYTES_IN_MEMORY else OnDisk(pixels)
    dataset = assemble(root, source, hashes, train.names, test.names, source[np.arange(1)].shape[1])
    return replace(dataset, notes=(*dataset.notes, *notes))


def _cached(root: Path, paths: list[str], image_size: int | None) -> tuple[Path, np.ndarray]:
    """The cache file of the images' pixels, and their digests. Touching any image makes a new one."""
    stamp = hashlib.sha256()
    for path in paths:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
        stamp.update(repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    home = cache_dir() / "folders" / hashlib.sha256(repr((str(root), image_size)).encode()).hexdigest()[:16]
    pixels = home / f"{_DECODER}-{stamp.hexdigest()[:16]}.npy"
    hashes = pixels.with_suffix(".digests.npy")
    with writing(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # the user's images stay private
    with filelock.FileLock(home.with_suffix(".lock")):
        if hashes.exists():
            try:
                np.load(pixels, mmap_mode="r")
                return pixels, np.load(hashes)
            except (OSError, ValueError, EOFError):
                say(f"The cache {pixels} is damaged; reading the images again.")
        for outdated in home.iterdir():
            outdated.unlink()
        size = image_size or images.default_size([_shorter_side(path) for path in paths])
        found = _decode_into(pixels, paths, size)
        buffer = io.BytesIO()
        np.save(buffer, found)
        with replacing(hashes) as file:
            file.write(buffer.getbuffer())
    return pixels, found


def _shorter_side(path: str) -> int:
    with images.opened(path) as image:
        return min(image.size)


def _decoded(paths: list[str], size: int) -> Iterator[np.ndarray]:
    def read(group: list[str]) -> np.ndarray:
        pixels = np.empty((len(group), size, size, 3), np.uint8)
        for row, path in enumerate(group):
            with images.opened(path) as image:
                pixels[row] = images.fit(images.to_rgb(image), size)
        return pixels

    # Threads pay only where decoding outweighs Python, which for thumbnails it does not.
    with ThreadPoolExecutor(1 if _shorter_side(paths[0]) <= 64 else min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(paths), 256):
            yield from pool.map(read, [paths[i : i + 16] for i in range(start, min(start + 256, len(paths)), 16)])


def _decode_into(target: Path, paths: list[str], size: int) -> np.ndarray:
    found = []
    with replacing(target) as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(paths), size, size, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        for pixels in _decoded(paths, size):
            file.write(pixels.data)
            found.append(digests(pixels))
    return np.concatenate(found)
