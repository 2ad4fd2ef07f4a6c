"""A wide 3 x 3 convolution that takes a shorter way on a CPU where there is one. Only the rounding differs."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TILES_AT_ONCE = 128  # enough for a fast matrix product, and few enough to stay in the cache
# Winograd's way has been timed only against AVX2's convolution; AVX-512's is faster, and may not lose to it.
WINOGRAD_PAYS = torch.backends.cpu.get_cpu_capability() == "AVX2"


class WideConv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.shape[2:] == (2, 2):
            return _as_one_product(x, self.weight, self.bias)
        if x.is_cpu and not torch.compiler.is_compiling() and WINOGRAD_PAYS and _suits_winograd(x, self.out_channels):
            out = winograd(x, self.weight)
            return out if self.bias is None else out.add_(self.bias[:, None, None])
        return super().forward(x)


def _as_one_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """On a 2 x 2 map, as in VGG19's last stage, five of the nine taps meet only padding."""
    taps = weight.to(x.dtype).permute(0, 2, 3, 1)
    matrix = torch.cat([taps[:, 1 - row : 3 - row, 1 - column : 3 - column] for row in (0, 1) for column in (0, 1)])
    out = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix.flatten(1), None if bias is None else bias.repeat(4))
    return out.unflatten(1, (2, 2, -1)).permute(0, 3, 1, 2)


def _suits_winograd(x: Tensor, outputs: int) -> bool:
    """Its transforms would lose too much in bfloat16, and must be repaid by many channels and many images."""
    precise = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    side = x.shape[-1]
    square = x.ndim == 4 and x.shape[2] == side and side % 4 == 0
    width = 32 if torch.get_num_threads() == 1 else 64  # the transforms gain little from more threads
    return precise and square and len(x) >= 32 and outputs >= 2 * width and x.shape[1] >= width * max(1, side / 16)


def winograd(x: Tensor, weight: Tensor) -> Tensor:
    """F(4 x 4, 3 x 3) of Lavin and Gray (2016): each 4 x 4 tile of the output takes 36 products, in place of 144."""
    *_, taps = _transforms(x.shape[2], x.dtype)
    filters = (taps @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])
    out: Tensor = _TileProducts.apply(x, filters)
    return out


class _Transform:
    """Between a square of pixels and 36 points for each of its tiles. A tile reaches `margin` pixels past its edge.

    Pixels are (height, width, images, channels). Points come a row of tiles at a time, as (36, tiles, channels).
    """

    def __init__(self, points: Tensor, side: int, margin: int) -> None:
        line = points.new_zeros(6, side // 4, side + 2 * margin)
        for tile in range(side // 4):
            line[:, tile, 4 * tile : 4 * tile + 4 + 2 * margin] = points
        line = line[..., margin : margin + side]  # the padding is zero, and adds nothing
        self.across, self.overlaps = line.flatten(0, 1).contiguous(), bool(margin)
        self.rows = [slice(max(0, top - margin), top + 4 + margin) for top in range(0, side, 4)]
        self.down = [line[:, tile, rows].contiguous() for tile, rows in enumerate(self.rows)]

    def spread(self, pixels: Tensor) -> Iterator[Tensor]:
        side, _, _, channels = pixels.shape
        lines = (self.across.expand(side, -1, -1) @ pixels.reshape(side, side, -1)).flatten(1)
        for rows, down in zip(self.rows, self.down, strict=True):
            yield (down @ lines[rows]).view(36, -1, channels)

    def gather(self, points: Iterable[Tensor], pixels: Tensor) -> None:
        """The transpose of `spread`, written into `pixels`."""
        side, _, images, channels = pixels.shape
        lines = (pixels.new_zeros if self.overlaps else pixels.new_empty)(side, len(self.across) * images * channels)
        for rows, down, tiles in zip(self.rows, self.down, points, strict=True):
            lines[rows].addmm_(down.T, tiles.view(6, -1), beta=int(self.overlaps))
        both = self.across.T.expand(side, -1, -1) @ lines.view(side, len(self.across), -1)
        pixels.copy_(both.view(pixels.shape))


class _TileProducts(torch.autograd.Function):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def forward(x: Tensor, filters: Tensor) -> Tensor:
        inward, outward, _ = _transforms(x.shape[2], x.dtype)
        out = torch.empty(len(x), filters.shape[1], *x.shape[2:], dtype=x.dtype, memory_format=torch.channels_last)
        for part, place in zip(_parts(x), _parts(out), strict=True):
            outward.gather((tiles @ filters.mT for tiles in inward.spread(part)), place)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, filters = ctx.saved_tensors
        inward, outward, _ = _transforms(x.shape[2], x.dtype)
        for_x, for_filters = torch.empty_like(x), torch.zeros_like(filters)

        def for_tiles(part: Tensor, above: Tensor) -> Iterator[Tensor]:
            for tiles, tiles_above in zip(inward.spread(part), outward.spread(above), strict=True):
                for_filters.baddbmm_(tiles_above.mT, tiles)
                yield tiles_above @ filters

        for part, above, place in zip(_parts(x), _parts(gradient), _parts(for_x), strict=True):
            inward.gather(for_tiles(part, above), place)
        return for_x, for_filters


@cache
@torch.inference_mode(False)  # they are kept, and training may be their next user
def _transforms(side: int, dtype: torch.dtype) -> tuple[_Transform, _Transform, Tensor]:
    """Those of the input and of the output, and the matrix from a filter's 9 taps to its 36 points."""
    powers = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)[:, None] ** torch.arange(6)

    def at_points(terms: int) -> Tensor:
        """A polynomial's values at five points and at infinity, from its coefficients."""
        return torch.cat([powers[:, :terms], torch.eye(terms)[-1:]])

    inward, outward = at_points(6).inverse().T.to(dtype), at_points(4).to(dtype)
    return _Transform(inward, side, 1), _Transform(outward, side, 0), torch.kron(at_points(3), at_points(3)).to(dtype)


def _parts(x: Tensor) -> list[Tensor]:
    """A few images at a time, as (height, width, images, channels)."""
    size = max(1, TILES_AT_ONCE * 4 // x.shape[2])
    return [x[start : start + size].permute(2, 3, 0, 1) for start in range(0, len(x), size)]
