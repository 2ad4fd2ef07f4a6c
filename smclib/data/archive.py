"""An .npz file: x_train and y_train; optionally the same for val and test, and classes."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from smclib.data import depth, images, layout
from smclib.data.assembly import assemble, digests
from smclib.data.dataset import Dataset, Row
from smclib.errors import SMCError, unknown
from smclib.memory import allowed_bytes

MAX_UNPACKED_BYTES = 16 * 2**30
_LESS = "choose a smaller image_size, or use an image folder, which is streamed"
_SPLITS = ("train", "val", "test")
_KEYS = (*(f"{part}_{split}" for split in _SPLITS for part in "xy"), "classes")
_PARTS = dict.fromkeys(("x", "images", "imgs", "data"), "x") | dict.fromkeys(("y", "labels", "label", "targets"), "y")


def load(
    path: Path, size: int | None, fit: str = "whole", classes: Sequence[str] | None = None, published: bool = False
) -> Dataset:
    """Read the archive. `classes` names its label numbers, in place of any names that it holds."""
    try:
        arrays, notes = _arrays(path)
        pixels = {split: _pixels(f"x_{split}", arrays[f"x_{split}"]) for split in _SPLITS if f"x_{split}" in arrays}
        labels = np.concatenate([_labels(split, arrays[f"y_{split}"], len(x)) for split, x in pixels.items()])
        known = _is_labelled(labels)
        places = np.repeat(list(pixels), [len(x) for x in pixels.values()])
        files = compress((f"x_{split}[{row}]" for split, x in pixels.items() for row in range(len(x))), known)
        names = _names(labels[known], classes or arrays.get("classes"))
        rows = list(map(Row, files, names, places[known].tolist()))
        if not known.all():
            notes.append(f"Left out, having no label: {(~known).sum():,}.")
            pixels = {split: x[kept] for split, x in pixels.items() if (kept := known[places == split]).any()}
        shapes = [(x.shape[1], x.shape[2]) for x in pixels.values()]
        size, scale = size or images.default_size(shapes[:1], fit), _scale(pixels)
        source = _resized(list(pixels.values()), scale, size, fit)
    except SMCError as error:
        raise SMCError(f"{path}: {error}") from None
    dataset = assemble(path, source, digests(source), rows, size, scale, published)
    was_square = all(height == width for height, width in shapes)
    return replace(dataset, notes=(*notes, *dataset.notes), fit=None if was_square else fit)


def _key(name: str) -> str | None:
    """Our name for an array: x_train for X_Train, train_x or train_images."""
    words = layout.words(name)
    parts = [_PARTS[word] for word in words if word in _PARTS]
    if len(parts) == 1 and (split := layout.split_named(name)) and len(words) == 2:
        return f"{parts[0]}_{split}"
    return "classes" if words in (["classes"], ["class", "names"]) else None


def _arrays(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    try:
        with zipfile.ZipFile(path) as packed:
            unpacked = sum(member.file_size for member in packed.infolist())
            if not any(name.endswith(".npy") for name in packed.namelist()):
                raise SMCError("it holds no arrays; if it is a folder of images, unpack it and give that as the data")
        if unpacked > MAX_UNPACKED_BYTES:
            raise SMCError(f"it unpacks to {unpacked / 2**30:.0f} GiB, past the limit of 16 GiB; use an image folder")
        _check_memory(unpacked, "unpacked, it takes")
        with np.load(path, allow_pickle=False) as archive:
            names: dict[str, str] = {}
            for name in archive:
                key = _key(name)
                if key is None and name.lower().startswith(("x", "y", "test")):
                    raise unknown("array", name, _KEYS)  # a mistyped x_test must not become a split of our own making
                if key and names.setdefault(key, name) != name:
                    raise SMCError(f"both {names[key]!r} and {name!r} could be its {key}; keep one")
            arrays = {key: np.asarray(archive[name]) for key, name in names.items()}
            unused = [name for name in archive if name not in names.values()]
        arrays |= {key: np.strings.decode(array) for key, array in arrays.items() if array.dtype.kind == "S"}
    except SMCError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise SMCError(
            f"not a whole .npz file of plain, unpickled arrays ({error}). The data may also be a .csv table of labels, "
            "or an unpacked folder"
        ) from None
    for split in _SPLITS:
        missing = [key for key in (f"x_{split}", f"y_{split}") if key not in arrays]
        if len(missing) == 1 or (missing and split == "train"):
            raise SMCError(f"it has no array {missing[0]!r}")
    return arrays, [f"Arrays left out: {', '.join(unused)}."] if unused else []


def _check_memory(needed: int, what: str) -> None:
    if needed > (free := min(psutil.virtual_memory().available, allowed_bytes() - psutil.Process().memory_info().rss)):
        raise SMCError(f"{what} {needed / 2**30:.1f} GiB, but {free / 2**30:.1f} GiB of memory is free; {_LESS}")


def _pixels(key: str, x: np.ndarray) -> np.ndarray:
    """Images as (n, height, width, bands), with 1 or 3 bands."""
    x = x[..., None] if x.ndim == 3 else x
    first, last = (x.shape[1] in (1, 3, 4), x.shape[3] in (1, 3, 4)) if x.ndim == 4 else (False, False)
    if first == last or not x.size or x.dtype.kind not in "buif":
        raise SMCError(
            f"{key} has shape {x.shape} and type {x.dtype}; it needs numbers shaped (n, height, width), "
            "or with 1 or 3 channels either first or last"
        )
    x = np.moveaxis(x, 1, 3) if first else x
    if x.shape[3] == 4 and x[..., 3].min() != x[..., 3].max():
        raise SMCError(f"{key} has a fourth band, which may be transparency or a measurement; keep 1 or 3 bands")
    if not np.isfinite([x.min(), x.max()]).all():
        raise SMCError(f"{key} holds values that are NaN or infinite")
    return x[..., :3]


def _scale(pixels: dict[str, np.ndarray]) -> depth.Scale | None:
    deep = {f"x_{split}": x for split, x in pixels.items() if x.dtype != np.uint8}
    scale = depth.choose({key: np.concatenate([*map(depth.extents, _pieces(x))]) for key, x in deep.items()})
    # Each colour of a normalised photograph has a scale of its own, so a kept model could not read the originals.
    if scale and scale[0] < -0.1 * scale[1] and any(x.shape[3] == 3 and x.dtype.kind == "f" for x in deep.values()):
        raise SMCError(f"its colours run from {scale[0]:g} to {scale[1]:g}; save them unnormalised, as 0-255 or 0-1")
    return scale


def _pieces(x: np.ndarray) -> list[np.ndarray]:
    return np.array_split(x, min(len(x), 1 + x.size // 2**20))


def _resized(splits: list[np.ndarray], scale: depth.Scale | None, size: int, fit: str) -> np.ndarray:
    count = sum(map(len, splits))
    needed, what = count * size**2 * 3, f"at {size} px its {count:,} images take"
    if needed > MAX_UNPACKED_BYTES:
        raise SMCError(f"{what} {needed / 2**30:.1f} GiB, past the limit of 16 GiB; {_LESS}")
    _check_memory(needed, what)
    try:
        source, start = np.empty((count, size, size, 3), np.uint8), 0
    except MemoryError:  # a limit on this process, which the check above cannot see
        raise SMCError(f"{what} {needed / 2**30:.1f} GiB, more memory than is allowed here; {_LESS}") from None
    for x in (piece for split in splits for piece in _pieces(split)):
        x = depth.to_bytes(x, scale) if scale and x.dtype != np.uint8 else x
        if x.shape[1:3] == (size, size):
            source[start : start + len(x)] = x
        else:
            for row, image in enumerate(x.repeat(3 // x.shape[3], axis=3), start):
                source[row] = images.resized(Image.fromarray(image), size, fit)
        start += len(x)
    return source


def _labels(split: str, y: np.ndarray, count: int) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape not in ((count,), (count, 1)):
        raise SMCError(f"y_{split} has shape {y.shape}, but x_{split} holds {count} images; it needs one label each")
    if y.dtype.kind == "U":
        return y.ravel()
    y = np.where(np.isnan(y), -1, y) if y.dtype.kind == "f" else y
    if y.dtype.kind not in "buif" or not (np.isfinite(y) & (y == np.round(y.astype(float)))).all():
        raise SMCError(f"y_{split} needs whole numbers or class names")
    return y.ravel().astype(np.int64)


def _is_labelled(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "U":
        known = ~np.isin(np.strings.lower(labels), layout.UNLABELLED)
    elif labels.min() < -1:
        raise SMCError(f"it has the label {labels.min()}; count the classes from 0, with -1 for an unlabelled image")
    else:
        known = labels != -1
    if np.unique(labels.astype(str)).tolist() == ["-1", "1"]:  # two classes, as support vector machines number them
        return np.ones_like(known)
    if not known.any():
        raise SMCError("it gives no image a label")
    return known


def _names(labels: np.ndarray, classes: Sequence[str] | np.ndarray | None) -> list[str]:
    """Each image's class name."""
    if classes is None or labels.dtype.kind == "U":
        return labels.astype(str).tolist()
    names, low, high = np.ravel(classes).astype(str), labels.min(), labels.max()
    if len(set(names)) < len(names):
        raise SMCError("classes holds a name twice")
    starts = [start for start in (0, 1) if start <= low and high < len(names) + start]
    if len(starts) != 1:
        cause = "they could count from 0 or from 1" if starts else "they do not fit"
        raise SMCError(f"its labels run from {low} to {high} and it names {len(names)} classes: {cause}")
    return names[labels - starts[0]].tolist()
