"""An .npz file: x_train and y_train; optionally x_test, y_test and classes."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from smclib.data import images
from smclib.data.assembly import assemble, digests
from smclib.data.dataset import Dataset
from smclib.errors import SMCError, unknown

MAX_UNPACKED_BYTES = 16 * 2**30
_KEYS = ("x_train", "y_train", "x_test", "y_test", "classes")


def load(path: Path, image_size: int | None, classes: Sequence[str] | None = None, published: bool = False) -> Dataset:
    """Read the archive. `classes` names its label numbers, in place of any names that it holds."""
    try:
        arrays = _arrays(path)
        splits = [split for split in ("train", "test") if f"x_{split}" in arrays]
        pixels = [_pixels(f"x_{split}", arrays.pop(f"x_{split}")) for split in splits]
        labels = [_labels(split, arrays[f"y_{split}"], len(x)) for split, x in zip(splits, pixels, strict=True)]
        names = _names(np.concatenate(labels), classes or arrays.get("classes"))
        size = image_size or images.default_size([min(pixels[0].shape[1:3])])
        if len(names) * size**2 * 3 > MAX_UNPACKED_BYTES:
            raise SMCError(f"at {size} px its images pass the limit of 16 GiB; use an image folder, which is streamed")
        source = np.concatenate([_resized(x, size) for x in pixels])
    except SMCError as error:
        raise SMCError(f"{path}: {error}") from None
    return assemble(path, source, digests(source), names[: len(labels[0])], names[len(labels[0]) :], size, published)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as packed:
            unpacked = sum(member.file_size for member in packed.infolist())
        if unpacked > MAX_UNPACKED_BYTES:
            raise SMCError(f"it unpacks to {unpacked / 2**30:.0f} GiB, past the limit of 16 GiB; use an image folder")
        with np.load(path, allow_pickle=False) as archive:
            for key in archive:  # a mistyped x_test must not quietly become a split of our own making
                if key.lower() not in _KEYS and key.lower().startswith(("x", "y", "test")):
                    raise unknown("array", key, _KEYS)
            arrays = {key.lower(): np.asarray(archive[key]) for key in archive if key.lower() in _KEYS}
        arrays |= {key: np.strings.decode(array) for key, array in arrays.items() if array.dtype.kind == "S"}
    except SMCError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise SMCError(f"not a whole .npz file of plain, unpickled arrays ({error})") from None
    needed = _KEYS[:4] if {"x_test", "y_test"} & arrays.keys() else _KEYS[:2]
    if missing := [key for key in needed if key not in arrays]:
        raise SMCError(f"it has no array {missing[0]!r}")
    return arrays


def _pixels(key: str, x: np.ndarray) -> np.ndarray:
    """Images as uint8 (n, height, width, channels)."""
    x = x[..., None] if x.ndim == 3 else x
    first, last = (x.shape[1] in (1, 3, 4), x.shape[3] in (1, 3, 4)) if x.ndim == 4 else (False, False)
    if first == last or not x.size or x.dtype.kind not in "buif":
        raise SMCError(
            f"{key} has shape {x.shape} and type {x.dtype}; it needs numbers shaped (n, height, width), "
            "or with 1, 3 or 4 channels either first or last"
        )
    x = np.moveaxis(x, 1, 3) if first else x
    low, high = x.min(), x.max()
    if x.dtype.kind in "bf" and 0 <= low <= high <= 1:
        return np.round(x * np.float32(255)).astype(np.uint8)
    if x.dtype == np.uint16 and high > 255:
        return np.round(x / np.float32(257)).astype(np.uint8)
    if not 0 <= low <= high <= 255 or (x.dtype.kind == "f" and not np.array_equal(x, np.round(x))):
        raise SMCError(f"{key} runs from {low:g} to {high:g}; it needs whole numbers 0-255 or floats 0-1, unnormalised")
    return x.astype(np.uint8, copy=False)


def _resized(x: np.ndarray, size: int) -> np.ndarray:
    x = x.repeat(3, axis=3) if x.shape[3] == 1 else x
    if x.shape[1:] == (size, size, 3):
        return x
    return np.stack([images.fit(images.to_rgb(Image.fromarray(image)), size) for image in x])


def _labels(split: str, y: np.ndarray, count: int) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape not in ((count,), (count, 1)):
        raise SMCError(f"y_{split} has shape {y.shape}, but x_{split} holds {count} images; it needs one label each")
    if y.dtype.kind == "U":
        return y.ravel()
    if y.dtype.kind not in "buif" or not (np.isfinite(y) & (y == np.round(y.astype(float)))).all():
        raise SMCError(f"y_{split} needs whole numbers or class names")
    return y.ravel().astype(np.int64)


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
