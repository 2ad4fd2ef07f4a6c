"""Feeding SMC from an ordinary DataLoader, so that a stored teacher only ever meets its own batch."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from smclib.errors import SMCError

_MARK, _PIXELS = "_smc_batch", "_smc_pixels"
WATCHED_BATCHES = 16  # a loop that mixes its images does so from the start, so only the first batches are checked


class MultiView:
    """A transform that returns `channels` independently augmented views of one image."""

    def __init__(self, transform: Callable[[Any], Any], channels: int = 2) -> None:
        if channels < 2:
            raise SMCError(f"MultiView needs at least 2 channels, got {channels}")
        self.transform, self.channels = transform, channels

    def __call__(self, image: Any) -> list[Any]:
        return [self.transform(image) for _ in range(self.channels)]


class Lookahead:
    """Pairs each batch of a loader with the next one; an epoch's last batch gets the next epoch's first.

    It opens each epoch early, so it calls the sampler's `set_epoch` itself, counting from `epoch`. With `device`, it
    moves the batches there.
    """

    restarts = 0  # how often any Lookahead has begun afresh, which makes every stored teacher suspect

    def __init__(self, loader: Iterable[Any], device: torch.device | str | None = None, epoch: int = 0) -> None:
        self.loader, self.device, self.epoch = loader, device, epoch
        self._opened: tuple[Any, Iterator[Any]] | None = None
        self._completed, self._count = False, 0

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if not self._completed:  # the first epoch, or the one after an epoch that was left early
            Lookahead.restarts += 1
        current, rest = self._opened or self._open()
        self._opened, self._completed = None, False
        for following in rest:
            yield current, following
            current = following
        self._opened = self._open()  # kept before the yield, as Lightning never asks for more than len() batches
        yield current, self._opened[0]
        self._completed = True

    def _open(self) -> tuple[Any, Iterator[Any]]:
        batch_sampler = getattr(self.loader, "batch_sampler", None)
        for sampler in (getattr(self.loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(self.epoch)
        self.epoch += 1
        batches = map(self._marked, self.loader)
        first = next(batches, None)
        if first is None:
            raise SMCError("Lookahead's loader gave no batch; it must be non-empty, and iterable once for each epoch")
        return first, batches

    def _marked(self, batch: Any) -> Any:
        """Stamp the batch's tensors with a checksum of a few hundred of their values."""
        tensors, mark = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)], 0
        for tensor in tensors:
            sample = tensor.detach().flatten()[:: tensor.numel() // 256 | 1]
            mark = zlib.crc32(sample.float().cpu().numpy().tobytes(), mark)
        self._count += 1
        views = [tensor for tensor in tensors if tensor.ndim > 2]
        pixels = _some_pixels(views[0]) if views and self._count <= WATCHED_BATCHES else None

        def stamp(tensor: Tensor) -> Tensor:
            moved = tensor.to(self.device, non_blocking=tensor.is_pinned()) if self.device else tensor[...]
            setattr(moved, _MARK, mark)
            setattr(moved, _PIXELS, pixels)
            return moved

        return tree_map_only(Tensor, stamp, batch)


def _some_pixels(view: Tensor) -> Tensor:
    """A few thousand values of each image, a row an image."""
    return view.detach().flatten(1)[:, :: view[0].numel() // 2048 | 1].cpu().double()


def _is_mixture(now: Tensor, before: Tensor) -> bool:
    """Whether each row is a blend of the earlier rows, and not just its own earlier row, rescaled."""
    if now.shape != before.shape or now.shape[1] < 2 * len(now) or not (now + before).isfinite().all():
        return False
    blended = now @ torch.linalg.pinv(before) @ before
    rescaled = before * ((now * before).sum(dim=1) / before.square().sum(dim=1))[:, None]
    return bool((now - blended).norm() < 0.01 * now.norm() < 0.2 * (now - rescaled).norm())


@dataclass
class Pairing:
    """What is known of the batch that the stored teachers have seen."""

    size: int | None = None
    mark: int | None = None
    pixels: Tensor | None = None  # of channel A's view, as the loader gave it
    restored: bool = False
    restarts: int = field(default_factory=lambda: Lookahead.restarts)

    @classmethod
    def expecting(cls, view: Tensor) -> Self:
        return cls(len(view), getattr(view, _MARK, None), getattr(view, _PIXELS, None))

    def holds(self, view: Tensor, labels: Tensor) -> bool:
        """Whether the teachers belong to this batch. After a restart they may not; at any other time that is a bug."""
        if self.mark is not None and not hasattr(view, _MARK):
            blended_labels = labels.ndim > 1 and not hasattr(labels, _MARK) and bool((labels.amax(dim=1) < 1).any())
            if blended_labels or (self.pixels is not None and _is_mixture(_some_pixels(view), self.pixels)):
                raise SMCError(
                    "this batch was mixed or reordered after its teachers saw it. For mixup, pass views[0] and the "
                    "labels as they are, and let SMC mix them with the teachers: SMC(..., mixup_alpha=1.0)"
                )
        mark = getattr(view, _MARK, getattr(labels, _MARK, None))
        comparable = mark is not None and self.mark is not None
        if comparable and mark == self.mark:
            return True
        if self.restarts != Lookahead.restarts or (self.restored and comparable):
            return False
        if comparable or self.size not in (None, len(view)):
            raise SMCError(
                "SMC's stored teachers belong to another batch. Pass next_views[1:], the views of the next batch, "
                "and call SMC once for every batch that Lookahead gives"
            )
        return True
