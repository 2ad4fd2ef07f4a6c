"""A run's images as batches on its device."""

from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from smclib.data.dataset import Dataset, Split
from smclib.engine import augment, photos
from smclib.engine.lane import sent
from smclib.methods.method import Batch
from smclib.pretrained import weights
from smclib.recipe import RunConfig
from smclib.seeding import generator

CHUNK_PIXELS = {"cpu": 2**21, "cuda": 2**25}  # augmented at once: 2,048 CIFAR images on a CPU
EVALUATION_PIXELS = {"cpu": 2**16, "cuda": 2**20}  # on a CPU, few enough that the activations stay in cache
Views = list[Tensor]
_COPIES: WeakValueDictionary[tuple[int, torch.device], Tensor] = WeakValueDictionary()


def scoring_batch_size(device: torch.device, image_size: int) -> int:
    return max(16, EVALUATION_PIXELS.get(device.type, 2**18) // image_size**2)


def batch_edges(size: int, batch_size: int) -> list[int]:
    """Where an epoch's batches start and end. A lone last image joins the batch before it, for batch norm's sake."""
    return [*range(0, size - 1, batch_size), size]


def normalisation(config: RunConfig, dataset: Dataset) -> tuple[Sequence[float], Sequence[float]]:
    """Each channel's mean and deviation. Pretrained weights bring their own."""
    if weights.is_pretrained(config.model):
        return weights.card(config.model).mean, weights.card(config.model).std
    return dataset.normalisation


def _on_device(images: Any, device: torch.device) -> Tensor:
    """One copy for all the runs that hold this array, which lasts as long as any of them does."""
    copy = _COPIES.get((id(images), device))
    if copy is None:
        copy = _COPIES[id(images), device] = torch.from_numpy(images).to(device)
    return copy


class Feed:
    def __init__(
        self, dataset: Dataset, train: Split, config: RunConfig, device: torch.device, layout: torch.memory_format
    ) -> None:
        self.dataset, self.train, self.config, self.device = dataset, train, config, device
        self.edges = batch_edges(len(train), config.batch_size)
        self.steps_per_epoch = len(self.edges) - 1
        self.layout, self.normalisation = layout, normalisation(config, dataset)
        self._photos = dataset.is_photos
        self._labels = torch.from_numpy(train.labels).to(device)
        # Images that fit in memory go to the device once; the rest are read as they are needed.
        in_memory = isinstance(train.source, np.ndarray) and not self._photos
        self._resident = _on_device(train.source, device) if in_memory and device.type != "cpu" else None

    def batches(self, first_epoch: int, first_step: int, channels: int, shared: bool) -> Iterator[Batch]:
        """Training batches without end, each with the next one's views: the look-ahead crosses epochs."""
        distinct = 1 if shared else channels
        stream = (
            (views * channels if shared else views, index)
            for epoch in count(first_epoch)
            for views, index in self._epoch(epoch, first_step if epoch == first_epoch else 0, distinct)
        )
        for (views, index), (following, _) in pairwise(stream):
            yield Batch(views[0], self._labels[index], index, tuple(views[1:]), tuple(following[1:]))

    def views(self, epoch: int) -> Iterator[Tensor]:
        """Channel A's images in this epoch, a batch at a time."""
        for (view,), _ in self._epoch(epoch, 0, 1):
            yield view

    def plain(self, split: Split) -> Iterator[Tensor]:
        """The split's images in order, normalised but not augmented."""
        size = scoring_batch_size(self.device, self.dataset.image_size)
        pieces = [slice(start, start + size) for start in range(0, len(split), size)]
        if self._photos:
            pixels = (views[0] for views in self._decoded([(split.read(piece), None) for piece in pieces]))
        else:
            pixels = (self._pixels(split, piece) for piece in pieces)
        return map(self._normalised, pixels)

    def _epoch(self, epoch: int, first_step: int, channels: int) -> Iterator[tuple[Views, Tensor]]:
        order = generator(self.config.seed, "order", epoch).permutation(len(self.train))
        indices = sent(order, self.device).tensor_split(self.edges[1:-1])[first_step:]
        views = self._photo_views if self._photos else self._array_views
        return zip(views(order, epoch, self.edges[first_step:], channels), indices, strict=True)

    def _array_views(self, order: np.ndarray, epoch: int, edges: list[int], channels: int) -> Iterator[Views]:
        randoms = [generator(self.config.seed, "views", epoch, channel) for channel in range(channels)]
        draws = [random.random((len(order), augment.DRAWS), np.float32) for random in randoms]
        batch_pixels = self.config.batch_size * self.dataset.image_size**2
        per_chunk = max(1, CHUNK_PIXELS.get(self.device.type, 2**23) // batch_pixels)
        for first in range(0, len(edges) - 1, per_chunk):
            inner = edges[first : first + per_chunk + 1]
            span = slice(inner[0], inner[-1])
            pixels = self._pixels(self.train, order[span])
            chunk = [augment.augmented(pixels, each[span], self.config, *self.normalisation) for each in draws]
            for start, end in pairwise(inner):
                rows = slice(start - span.start, end - span.start)
                yield [view[rows].contiguous(memory_format=self.layout) for view in chunk]

    def _photo_views(self, order: np.ndarray, epoch: int, edges: list[int], channels: int) -> Iterator[Views]:
        requests: list[photos.Request] = [
            (self.train.read(order[start:end]), (self.config.seed, epoch, start, channels))
            for start, end in pairwise(edges)
        ]
        return ([self._normalised(pixels) for pixels in views] for views in self._decoded(requests))

    def _decoded(self, requests: list[photos.Request]) -> Iterator[Tensor]:
        workers = min(torch.get_num_threads(), len(requests) // 8)  # a few batches do not repay starting workers
        return photos.decoded(requests, self.dataset.image_size, self.device, workers)

    def _pixels(self, split: Split, positions: np.ndarray | slice) -> Tensor:
        if self._resident is None:
            return sent(split.read(positions), self.device)
        return self._resident[sent(split.rows[positions], self.device)]

    def _normalised(self, pixels: Tensor) -> Tensor:
        return augment.normalised(pixels, *self.normalisation).contiguous(memory_format=self.layout)
