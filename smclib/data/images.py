"""One image file, as it is really saved, to RGB pixels of one size."""

import statistics
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from smclib.errors import SMCError

MAX_PIXELS = 150_000_000
MAX_DEFAULT_SIZE = 64
# Formats that Pillow decodes itself; it would hand EPS, for one, to another program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


@contextmanager
def opened(path: Path | str) -> Iterator[Image.Image]:
    """The image, not yet decoded. Any fault in decoding it becomes an error that names the file."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise SMCError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise SMCError(f"cannot read the image {path}: {error}. Mend it, convert it to PNG or remove it") from None


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, 8-bit RGB, with white behind any transparency."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise ValueError(f"its values lie outside 0 to {top}")
        image = Image.fromarray(np.round(values * (255 / top)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fit(image: Image.Image, size: int) -> np.ndarray:
    """The image's central square, at `size` pixels a side."""
    if image.size != (size, size):
        method = Image.Resampling.BOX if min(image.size) >= size else Image.Resampling.BICUBIC
        image = ImageOps.fit(image, (size, size), method)
    return np.asarray(image)


def default_size(shorter_sides: Sequence[int]) -> int:
    return min(statistics.median_low(shorter_sides), MAX_DEFAULT_SIZE)


def centre_crop(image: Image.Image, size: int) -> np.ndarray:
    """ImageNet's evaluation view: for 224, the centre of the image with its shorter side at 256."""
    half = min(image.size) * 224 / 256 / 2
    x, y = image.width / 2, image.height / 2
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, (x - half, y - half, x + half, y + half)))
