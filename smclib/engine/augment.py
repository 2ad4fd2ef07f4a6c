"""Augmentation of many images at once, with every draw made per image."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from smclib.engine.lane import sent
from smclib.recipe import AUTOAUGMENT_FILL, RunConfig

# Each image has a row of uniform numbers from [0, 1), so a view depends neither on chunking nor on the device.
TOP, LEFT, FLIP, CUT_Y, CUT_X, POLICY, APPLY, SIGN, DRAWS = 0, 1, 2, 3, 4, 5, 6, 8, 10


def augmented(
    pixels: Tensor, draws: np.ndarray, config: RunConfig, mean: Sequence[float], std: Sequence[float]
) -> Tensor:
    """One view of each image: uint8 (n, side, side, 3) in, normalised float (n, 3, side, side) out."""
    uniform = sent(draws, pixels.device)
    if config.augment != "none":
        pixels = crop_and_flip(pixels, uniform, config.flip)
    if config.augment == "autoaugment":
        pixels = autoaugment(pixels, draws)
    view = normalised(pixels, mean, std)
    return cutout(view, uniform, round(config.cutout * view.shape[2])) if config.augment == "cutout" else view


def normalised(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Float images, channels-last in memory. The statistics are tiled to a whole row, which vectorises well."""
    count, height, width, _ = pixels.shape
    centre, spread = sent((torch.tensor([mean, std]) * 255).repeat(1, width), pixels.device)
    rows = pixels.reshape(count, height, width * 3).float().sub_(centre).div_(spread)
    return rows.view(count, height, width, 3).permute(0, 3, 1, 2)


def crop_and_flip(pixels: Tensor, uniform: Tensor, flip: bool) -> Tensor:
    """Pad with black by an eighth of the side (4 at 32 px), crop back at random, and mirror half: one gather."""
    count, side = pixels.shape[:2]
    pad = round(side / 8)
    width = side + 2 * pad
    top, left = (uniform[:, TOP : LEFT + 1] * (2 * pad + 1)).int().unbind(dim=1)
    steps = torch.arange(side, device=pixels.device, dtype=torch.int32)
    columns = left[:, None] + torch.where((uniform[:, FLIP, None] < 0.5) & flip, side - 1 - steps, steps)
    rows = (torch.arange(count, device=pixels.device, dtype=torch.int32) * width + top)[:, None] + steps
    where = (rows[:, :, None] * width + columns[:, None, :]).flatten()
    return F.pad(pixels, (0, 0, pad, pad, pad, pad)).reshape(-1, 3).index_select(0, where).view_as(pixels)


def cutout(view: Tensor, uniform: Tensor, hole: int) -> Tensor:
    """Zero a square of side `hole` whose centre is uniform over the pixels, clipped at the edges."""
    side = view.shape[2]
    corner = (uniform[:, CUT_Y : CUT_X + 1] * side).long() - hole // 2
    offset = torch.arange(side, device=view.device) - corner[:, :, None]
    rows, columns = ((offset >= 0) & (offset < hole)).unbind(dim=1)
    return view.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], 0)


@cache
def _cifar_policy() -> Any:
    from torchvision.transforms import v2  # slow to import, and only AutoAugment needs it

    return v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10, fill=AUTOAUGMENT_FILL)


def autoaugment(pixels: Tensor, draws: np.ndarray) -> Tensor:
    """The CIFAR-10 policy. Each image draws its own sub-policy; images that get the same operation go together."""
    policy = _cifar_policy()
    images = pixels.permute(0, 3, 1, 2).contiguous()
    chosen = (draws[:, POLICY] * len(policy._policies)).astype(int)
    for stage in range(2):
        for number, operations in enumerate(policy._policies):
            name, probability, level = operations[stage]
            levels, signed = policy._AUGMENTATION_SPACE[name]
            magnitude = 0.0 if level is None else float(levels(10, *images.shape[2:])[level])
            applied = (chosen == number) & (draws[:, APPLY + stage] < probability)
            negative = (draws[:, SIGN + stage] < 0.5) & signed
            for group, value in ((applied & ~negative, magnitude), (applied & negative, -magnitude)):
                if group.any():
                    rows = sent(np.flatnonzero(group), images.device)
                    images[rows] = policy._apply_image_or_video_transform(
                        images[rows], name, value, policy.interpolation, policy._fill
                    )
    return images.permute(0, 2, 3, 1)
