"""Full-size photographs, as ImageNet's are, decoded by loader workers: once for all of an image's views."""

import math
import sys
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from smclib.data import images
from smclib.errors import SMCError
from smclib.seeding import generator

# Some files, and for training views the (seed, epoch, first position, channels) that decide their crops.
Request = tuple[np.ndarray, tuple[int, int, int, int] | None]


def random_view(image: Image.Image, size: int, random: np.random.Generator) -> np.ndarray:
    """A crop of 8% to 100% of the area, with sides in a ratio from 3:4 to 4:3, resized; mirrored half the time."""
    width = height = min(image.size)
    for _ in range(10):
        area, ratio = random.uniform(0.08, 1) * image.width * image.height, (4 / 3) ** random.uniform(-1, 1)
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= image.width and 0 < high <= image.height:
            width, height = wide, high
            break
    left, top = int(random.integers(image.width - width + 1)), int(random.integers(image.height - height + 1))
    view = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + width, top + height)))
    return view[:, ::-1] if random.random() < 0.5 else view


class _Decoder(Dataset[Tensor | str]):
    def __init__(self, size: int) -> None:
        self.size = size

    def __getitem__(self, request: Request) -> Tensor | str:
        paths, draw = request
        seed, epoch, first, channels = draw or (0, 0, 0, 1)
        views = np.empty((channels, len(paths), self.size, self.size, 3), np.uint8)
        try:
            for row, path in enumerate(paths):
                with images.opened(path.decode()) as image:
                    rgb = image.convert("RGB")  # as torchvision reads ImageNet, whatever the EXIF says
                for channel in range(channels):
                    if draw:
                        random = generator(seed, "views", epoch, channel, first + row)
                        views[channel, row] = random_view(rgb, self.size, random)
                    else:
                        views[channel, row] = images.centre_crop(rgb, self.size)
        except SMCError as error:
            return str(error)  # raised in a worker, it would come back wrapped in a traceback
        return torch.from_numpy(views)


def decoded(requests: Iterable[Request], size: int, device: torch.device, workers: int) -> Iterator[Tensor]:
    """For each request, uint8 views (channels, images, size, size, 3) on the device."""
    loader = DataLoader(
        _Decoder(size),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        # Python's default would import torch, and run the user's script, again before the workers start.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or starting it would draw from the generator that dropout uses
    )
    for views in loader:
        if isinstance(views, str):
            raise SMCError(views)
        yield views.to(device, non_blocking=True)
