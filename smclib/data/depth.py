"""Values of more than 8 bits, brought to 8 by one scale for the whole data set."""

import numpy as np

from smclib.errors import SMCError

Scale = tuple[float, float]  # the values that become black and white
USUAL: tuple[Scale, ...] = ((0, 1), (0, 255), (0, 65535))


def extents(images: np.ndarray) -> np.ndarray:
    """For each image of (n, height, width, bands), its lowest and highest value apart from a few hot or dead pixels."""
    values = np.sort(images[..., :3].reshape(len(images), -1), axis=1)
    if not np.isfinite(values[:, [0, -1]]).all():
        raise SMCError("some of its values are NaN or infinite")
    pixels = images.shape[1] * images.shape[2]
    stray = min(1 + pixels // 1000, pixels // 4) * values.shape[1] // pixels
    trimmed = values[:, [stray, -1 - stray]]
    # In an image that is blank but for a few pixels, those pixels are the picture.
    return np.where(trimmed[:, :1] < trimmed[:, 1:], trimmed, values[:, [0, -1]]).astype(float)


def _spanning(found: np.ndarray) -> Scale:
    """The scale that covers these extents, but for the most extreme hundredth of the images."""
    low = float(np.quantile(found[:, 0], 0.01, method="higher"))
    high = float(np.quantile(found[:, 1], 0.99, method="lower"))
    for _, top in USUAL:
        # A usual range is kept if it leaves enough shades, or if the images had only 8 bits to begin with.
        levels = found * 255 / top
        had_8_bits = levels.max() >= 1 and np.allclose(levels, levels.round(), rtol=0, atol=1e-3)
        if low >= 0 and high <= top and (high - low >= top / 4 or had_8_bits):
            return 0, top
    return low, high if high > low else low + 1


def choose(parts: dict[str, np.ndarray]) -> Scale | None:
    """The scale of the first part, the training images, given the extents of each named part of the data."""
    if not parts:
        return None
    (first, (low, high)), *others = ((name, _spanning(found)) for name, found in parts.items())
    for name, (other_low, other_high) in others:
        if not 0.1 < (other_high - other_low) / (high - low) < 10 or other_low >= high or other_high <= low:
            raise SMCError(
                f"the values of {first} lie in {low:g} to {high:g}, but those of {name} in {other_low:g} to "
                f"{other_high:g}; save them all on one scale"
            )
    return low, high


def to_bytes(values: np.ndarray, scale: Scale) -> np.ndarray:
    if not np.isfinite(values).all():
        raise SMCError("some of its values are NaN or infinite")
    low, high = scale
    return ((values.astype(float) - low) * (255 / (high - low))).round().clip(0, 255).astype(np.uint8)
