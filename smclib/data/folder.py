"""Image files, labelled by their folders or by a table. They are decoded once into a cache, and streamed if large."""

import hashlib
import json
import math
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from smclib.data import copies, depth, images, layout, table
from smclib.data.assembly import assemble, digests, spelled
from smclib.data.dataset import Dataset, OnDisk, Row
from smclib.errors import SMCError, say
from smclib.files import cache_dir, replacing, writing

MAX_BYTES_IN_MEMORY = 2**29
_DECODER = 2  # raise it when images.py or depth.py gives other pixels


def load(path: Path, image_size: int | None, fit: str) -> Dataset:
    rows, notes = _listing(path) if path.is_dir() else table.listing(path)
    if not rows:
        raise SMCError(f"{path} gives no image a label")
    source, hashes, facts = _cached(path, rows, image_size, fit)
    others = set(facts["others"])
    notes += layout.left_out("not being images", facts["others"], path if path.is_dir() else path.parent)
    rows = copies.grouped_by_name([row for row in rows if row.path not in others])
    scale = tuple(facts["scale"]) if facts["scale"] else None
    dataset = assemble(path, source, hashes, rows, source.shape[1], scale)
    return replace(dataset, notes=(*map(spelled, notes), *dataset.notes), fit=facts["fit"])


def _listing(root: Path) -> tuple[list[Row], list[str]]:
    """The labels of the class folders or, if there are none, those of the table in the folder."""
    whole = layout.Folder(root)
    (rows, notes), tables = layout.listing(whole), table.beside(whole)
    if rows:
        table.check_agreement(tables, rows)
        return rows, notes
    if not tables:
        advice = "put each class's images in a folder named after it, or give a .csv table of files and labels"
        raise SMCError(" ".join([f"{root} has no class folders, or only one; {advice}.", *notes]))
    if len(tables) > 1:
        raise SMCError(f"{root} holds the tables {tables[0].name} and {tables[1].name}; give one of them as the data")
    return table.listing(tables[0])


def _cached(root: Path, rows: list[Row], size: int | None, fit: str) -> tuple[np.ndarray | OnDisk, np.ndarray, Any]:
    """The images' pixels, their digests, and what decoding them showed. Touching any image makes a new cache."""
    stamp = hashlib.sha256()
    for row in rows:
        status = os.stat(row.path)  # noqa: PTH116 (a Path for each of a million files is slow)
        stamp.update(f"{row.path!a} {row.split} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
    home = cache_dir() / "folders" / hashlib.sha256(repr((str(root), size, fit)).encode()).hexdigest()[:16]
    pixels = home / f"{_DECODER}-{stamp.hexdigest()[:16]}.npy"
    with writing(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)  # the user's images stay private
    with filelock.FileLock(home.with_suffix(".lock")):
        if pixels.with_suffix(".npz").exists():
            try:
                return _read(pixels)
            except Exception:  # whatever the damage, the images themselves are still there
                say(f"The cache {pixels} is damaged; reading the images again.")
        for outdated in home.iterdir():
            outdated.unlink()
        _write(pixels, root, rows, size, fit)
        return _read(pixels)


def _read(pixels: Path) -> tuple[np.ndarray | OnDisk, np.ndarray, Any]:
    with np.load(pixels.with_suffix(".npz")) as index:  # it has checksums of its own
        hashes, facts = index["hashes"], json.loads(str(index["facts"]))
    source = OnDisk(pixels)
    whole = source.whole() if math.prod(source.shape) <= MAX_BYTES_IN_MEMORY else None
    checksum = zlib.crc32(repr(source.shape).encode())
    for piece in source.pieces() if whole is None else [whole]:
        checksum = zlib.crc32(piece.data, checksum)
    if checksum != facts["checksum"]:
        raise SMCError(f"the cache {pixels} does not hold what was written to it")
    return source if whole is None else whole, hashes, facts


def _write(target: Path, root: Path, rows: list[Row], size: int | None, fit: str) -> None:
    others = {row.path for row in rows if not images.is_image(row.path)}
    rows = [row for row in rows if row.path not in others]
    shapes, scale, thumbnails = _survey(root, rows)
    size = size or images.default_size(shapes, fit)
    shape = len(rows), size, size, 3
    if (needed := math.prod(shape)) > (free := shutil.disk_usage(target.parent).free):
        raise SMCError(
            f"{root}: at {size} px its {len(rows):,} images take {needed / 2**30:.1f} GiB, but {cache_dir()} has "
            f"{free / 2**30:.1f} GiB free; choose a smaller image_size, or another SMC_CACHE_DIR"
        )

    def decoded(row: Row) -> np.ndarray:
        if (pixels := thumbnails.pop(row.path, None)) is not None and pixels.shape == shape[1:]:
            return pixels
        with images.opened(row.path) as image:
            return np.ascontiguousarray(images.resized(images.to_rgb(image, scale), size, fit))

    hashes, checksum = np.empty(len(rows), "S16"), zlib.crc32(repr(shape).encode())
    with replacing(target) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for number, pixels in enumerate(_each(decoded, rows, threads=min(shapes[0]) > 64)):
            file.write(pixels.data)
            hashes[number], checksum = digests([pixels])[0], zlib.crc32(pixels.data, checksum)
    was_square = all(width == height for width, height in shapes)
    facts = {"checksum": checksum, "scale": scale, "fit": None if was_square else fit, "others": sorted(others)}
    with replacing(target.with_suffix(".npz")) as file:
        np.savez(file, hashes=hashes, facts=json.dumps(facts))


def _survey(root: Path, rows: list[Row]) -> tuple[list[tuple[int, int]], depth.Scale | None, dict[str, np.ndarray]]:
    """Each image's shape, and the scale for the deep ones.

    Opening a thumbnail costs about as much as decoding it, so those are decoded now, and returned by their paths.
    """
    shapes, extents, thumbnails = [], defaultdict(list), {}
    for row in sorted(rows, key=lambda row: row.split != "train"):
        with images.opened(row.path) as image:
            shapes.append(image.size)
            if (values := images.deep_values(image)) is not None:
                kind = "floating-point" if values.dtype.kind == "f" else "whole-number"
                extents[f"the {kind} {row.split} images"].append(depth.extents(values[None]))
            elif image.width == image.height <= 64 and len(rows) * image.width**2 * 3 <= MAX_BYTES_IN_MEMORY:
                thumbnails[row.path] = np.asarray(images.to_rgb(image))
    try:
        return shapes, depth.choose({name: np.concatenate(found) for name, found in extents.items()}), thumbnails
    except SMCError as error:
        raise SMCError(f"{root}: {error}") from None


def _each(read: Callable[[Row], np.ndarray], rows: list[Row], threads: bool) -> Iterator[np.ndarray]:
    """Threads pay only where decoding outweighs Python, which for thumbnails it does not."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(rows), 64):
            yield from (pool.map if threads else map)(read, rows[start : start + 64])
