"""One image file, as it is really saved, to RGB pixels of one size."""

import math
import re
import statistics
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from smclib.data.depth import Scale, to_bytes
from smclib.errors import SMCError

MAX_PIXELS = 150_000_000
MAX_DEFAULT_SIZE = 64
# A file with one of these suffixes is an error if it cannot be read. Any other is an image only if it opens as one.
SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".tif", ".tiff", ".webp",
    ".avif", ".heic", ".heif", ".jp2",
)  # fmt: skip
# Pillow recognises these, but has no decoder for them or would hand them to another program.
_NOT_DECODED = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG", "IPTC")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180, 4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE, 6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}  # fmt: skip
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # these are about odd EXIF


@cache
def _formats() -> list[str]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    # Ruling out a format takes time, so the usual ones are tried first, and those with no signature last.
    others = sorted(Image.ID, key=lambda name: not Image.OPEN[name][1])
    return [name for name in dict.fromkeys(["PNG", "JPEG", *others]) if name not in _NOT_DECODED]


def is_image(path: str) -> bool:
    if path.lower().endswith(SUFFIXES):
        return True
    if not Path(path).is_file():  # opening a pipe would wait for ever
        return False
    try:
        Image.open(path, formats=_formats()).close()
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError | PermissionError)  # `opened` will name these
    return True


@contextmanager
def opened(path: Path | str) -> Iterator[Image.Image]:
    """The image, not yet decoded. Any fault in decoding it becomes an error that names the file."""
    formats = _formats()
    try:
        with Image.open(path, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            _check_is_one_picture(image)
            yield image
    except Image.DecompressionBombError:
        raise SMCError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise SMCError(f"there is not enough memory to decode {path}") from None
    except SMCError as error:
        raise SMCError(f"cannot use the image {path}: {error}") from None
    except Exception as error:  # on a damaged file, decoders raise errors of every type
        raise SMCError(f"cannot read the image {path}: {error}. Mend it, convert it to PNG or remove it") from None


def _check_is_one_picture(image: Any) -> None:
    """Pillow would read the first page, and drop a further band or take it for transparency."""
    # A camera's further frames are previews, and Photoshop's are layers.
    if getattr(image, "is_animated", False) and image.format not in ("MPO", "PSD"):
        raise SMCError(f"it has {image.n_frames} pages or frames; save the one that you mean by itself")
    if image.format == "TIFF":
        tags = image.tag_v2
        bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
        if bands > len(image.getbands()) or (image.mode in ("LA", "RGBA") and not _is_cut_out(image.filename)):
            raise SMCError(f"it has {bands} bands, and the last is not plainly transparency; keep 1 or 3 of them")
        if bands > 1 and tags.get(ExifTags.Base.PlanarConfiguration) == 2 and 16 in tags[ExifTags.Base.BitsPerSample]:
            raise ValueError("its 16-bit colours are stored as separate planes")


def _is_cut_out(path: str) -> bool:
    """Programs mark any fourth band of a TIFF as transparency. True transparency is mostly clear or opaque."""
    with Image.open(path) as image:
        counts = image.getchannel("A").histogram()
    return counts[255] > 0 and counts[0] + counts[255] > sum(counts) / 2


def deep_values(image: Any) -> np.ndarray | None:
    """The values (height, width, bands) of an image that has more than 8 bits to a band."""
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image)[..., None]
    if not (getattr(image, "filename", "") and image.tile and re.search("RGBA?;16", str(image.tile[0].args))):
        return None

    def swapped(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return swapped(argument[0]), *argument[1:]
        return argument[:-1] + ("L" if argument.endswith("B") else "B")

    # Pillow keeps only the high byte of 16-bit colour. Given the other byte order, it keeps the low byte.
    with Image.open(image.filename) as low:
        low.tile = [tile._replace(args=swapped(tile.args)) for tile in low.tile]
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)


def to_rgb(image: Image.Image, scale: Scale | None = None) -> Image.Image:
    """Upright, 8-bit RGB, with white behind any transparency. With no `scale`, deep values span their type's range."""
    values = deep_values(image) if scale or image.mode not in ("RGB", "RGBA") else None
    image.load()
    orientation = 1
    with suppress(Exception):  # EXIF is often malformed in a photograph that decodes well
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    if values is not None:
        if scale is None:
            scale = 0, 1 if image.mode == "F" else 65535
            if not 0 <= values.min() <= values.max() <= scale[1]:
                raise SMCError(f"its values lie outside 0 to {scale[1]}")
        pixels = np.dstack([to_bytes(values[..., :3], scale), to_bytes(values[..., 3:], (0, 65535))])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def resized(image: Image.Image, size: int, fit: str) -> np.ndarray:
    """The whole image, or for "crop" its central square, at `size` pixels a side."""
    if image.size != (size, size):
        method = Image.Resampling.BOX if min(image.size) >= size else Image.Resampling.BICUBIC
        image = ImageOps.fit(image, (size, size), method) if fit == "crop" else image.resize((size, size), method)
    return np.asarray(image)


def default_size(shapes: Sequence[tuple[int, int]], fit: str) -> int:
    """The side of a square with as many pixels as `fit` keeps of the median image."""
    sides = [min(shape) if fit == "crop" else math.isqrt(shape[0] * shape[1]) for shape in shapes]
    return min(statistics.median_low(sides), MAX_DEFAULT_SIZE)


def centre_crop(image: Image.Image, size: int) -> np.ndarray:
    """ImageNet's evaluation view: for 224, the centre of the image with its shorter side at 256."""
    half = min(image.size) * 224 / 256 / 2
    x, y = image.width / 2, image.height / 2
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, (x - half, y - half, x + half, y + half)))
