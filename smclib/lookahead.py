"""Feeding SMC from an ordinary DataLoader, so that a stored teacher only ever meets its own batch."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from smclib.errors import SMCError

_MARK = "_smc_batch"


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

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if self._opened is None:  # the first epoch, or the one after an epoch that was left early
            Lookahead.restarts += 1
        (current, rest), self._opened = self._opened or self._open(), None
        for following in rest:
            yield current, following
            current = following
        opened = self._open()
        yield current, opened[0]
        self._opened = opened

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
        mark = 0
        for tensor in tree_leaves(batch):
            if isinstance(tensor, Tensor):
                sample = tensor.detach().flatten()[:: tensor.numel() // 256 | 1]
                mark = zlib.crc32(sample.float().cpu().numpy().tobytes(), mark)

        def stamp(tensor: Tensor) -> Tensor:
            moved = tensor.to(self.device, non_blocking=tensor.is_pinned()) if self.device else tensor[...]
            setattr(moved, _MARK, mark)
            return moved

        return tree_map_only(Tensor, stamp, batch)


@dataclass
class Pairing:
    """What is known of the batch that the stored teachers have seen."""

    size: int | None = None
    mark: int | None = None
    restored: bool = False
    restarts: int = field(default_factory=lambda: Lookahead.restarts)

    @classmethod
    def expecting(cls, view: Tensor) -> Self:
        return cls(len(view), getattr(view, _MARK, None))

    def holds(self, view: Tensor, labels: Tensor) -> bool:
        """Whether the teachers belong to this batch. After a restart they may not; at any other time that is a bug."""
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
