"""A wide 3 x 3 convolution that takes a shorter way on a CPU where there is one. Only the rounding differs."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TILES_AT_ONCE = 256  # enough for a fast matrix product, and few enough to stay in the cache
# Winograd's way has been timed only against AVX2's convolution; AVX-512's is faster, and may not lose to it.
WINOGRAD_PAYS = torch.backends.cpu.get_cpu_capability() == "AVX2"


class WideConv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.shape[2:] == (2, 2):
            return _as_one_product(x, self.weight, self.bias)
        if x.is_cpu and not torch.compiler.is_compiling() and WINOGRAD_PAYS and _suits_winograd(x):
            out: Tensor = Winograd.apply(x, self.weight)
            return out if self.bias is None else out.add_(self.bias[:, None, None])
        return super().forward(x)


def _as_one_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """On a 2 x 2 map, as in VGG19's last stage, five of the nine taps meet only padding."""
    taps = weight.to(x.dtype).permute(0, 2, 3, 1)
    matrix = torch.cat([taps[:, 1 - row : 3 - row, 1 - column : 3 - column] for row in (0, 1) for column in (0, 1)])
    out = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix.flatten(1), None if bias is None else bias.repeat(4))
    return out.unflatten(1, (2, 2, -1)).permute(0, 3, 1, 2)


def _suits_winograd(x: Tensor) -> bool:
    """Its transforms would lose too much in bfloat16, and must be repaid by many channels and many images."""
    precise = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    side = x.shape[-1]
    square = x.ndim == 4 and x.shape[2] == side and side % 4 == 0
    return precise and square and len(x) >= 32 and x.shape[1] >= max(64, 4 * side)


class Winograd(torch.autograd.Function):
    """F(4 x 4, 3 x 3) of Lavin and Gray (2016): each 4 x 4 tile of the output takes 36 products, in place of 144."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        inward, outward, taps = _transforms(x.shape[2], x.dtype)
        filters = _filters(taps, weight).mT
        return _joined([_gather(outward, _spread(inward, part) @ filters) for part in _parts(x)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        inward, outward, taps = _transforms(x.shape[2], x.dtype)
        filters = _filters(taps, weight)
        for_x, for_filters = [], torch.zeros_like(filters)
        for part, above in zip(_parts(x), _parts(gradient), strict=True):
            tiles = _spread(outward, above)
            for_x.append(_gather(inward, tiles @ filters))
            for_filters.baddbmm_(tiles.mT, _spread(inward, part))
        return _joined(for_x), (taps.T @ for_filters.flatten(1)).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)


@cache
def _transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """From a row of input pixels, and one of output pixels, to 6 points a tile; and from 9 taps to 36 points."""
    powers = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)[:, None] ** torch.arange(6)

    def at_points(terms: int) -> Tensor:
        """A polynomial's values at five points and at infinity, from its coefficients."""
        return torch.cat([powers[:, :terms], torch.eye(terms)[-1:]])

    inward, outward = powers.new_zeros(6, side // 4, side + 2), powers.new_zeros(6, side // 4, side)
    for tile in range(side // 4):
        inward[:, tile, 4 * tile : 4 * tile + 6] = at_points(6).inverse().T
        outward[:, tile, 4 * tile : 4 * tile + 4] = at_points(4)
    unpadded, taps = inward[..., 1:-1].flatten(0, 1).contiguous(), torch.kron(at_points(3), at_points(3))
    return unpadded.to(dtype), outward.flatten(0, 1).to(dtype), taps.to(dtype)


def _filters(taps: Tensor, weight: Tensor) -> Tensor:
    return (taps @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])


def _parts(x: Tensor) -> tuple[Tensor, ...]:
    """A few images at a time, as (height, width, images, channels)."""
    return x.permute(2, 3, 0, 1).split(max(1, TILES_AT_ONCE * 16 // x.shape[2] ** 2), dim=2)


def _joined(parts: list[Tensor]) -> Tensor:
    (side, _, _, channels), sizes = parts[0].shape, [part.shape[2] for part in parts]
    out = torch.empty(sum(sizes), channels, side, side, dtype=parts[0].dtype, memory_format=torch.channels_last)
    for place, part in zip(_parts(out), parts, strict=True):
        place.copy_(part)
    return out


def _spread(matrix: Tensor, x: Tensor) -> Tensor:
    """Transform the rows and the columns, giving (36 points, tiles, channels)."""
    points, side = matrix.shape
    both = matrix.expand(points, -1, -1) @ (matrix @ x.reshape(side, -1)).view(points, side, -1)
    return both.view(6, side // 4, 6, -1).transpose(1, 2).reshape(36, -1, x.shape[3])


def _gather(matrix: Tensor, tiles: Tensor) -> Tensor:
    """The transpose of `_spread`."""
    points, side = matrix.shape
    both = tiles.view(6, 6, side // 4, -1).transpose(1, 2).reshape(points, points, -1)
    return (matrix.T @ (matrix.T.expand(points, -1, -1) @ both).view(points, -1)).view(side, side, -1, tiles.shape[2])
