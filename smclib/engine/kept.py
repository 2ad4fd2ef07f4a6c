"""A trained model, kept with its classes and preprocessing."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from smclib.data import images
from smclib.data.dataset import Dataset
from smclib.data.depth import Scale
from smclib.data.layout import Folder
from smclib.engine import tensor_files
from smclib.engine.augment import normalised
from smclib.engine.feed import normalisation, scoring_batch_size
from smclib.errors import SMCError, say
from smclib.models import build_model
from smclib.passes import logits_of
from smclib.recipe import RunConfig
from smclib.registry import is_own

FORMAT = 2
Picture = Image.Image | Path | str


class Classifier(nn.Module):
    """A trained network. Calling it gives logits; `predict` goes from pictures to class names."""

    def __init__(self, network: nn.Module, facts: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.classes: list[str] = facts["classes"]
        self.image_size: int = facts["image_size"]
        self.mean, self.std = facts["mean"], facts["std"]
        # Format 1 names no fit and no scale: it was trained on central squares, with 16-bit values divided by 257.
        self.fit: str = facts.get("fit", "crop")
        self.scale: Scale | None = facts.get("scale")
        self._photos: bool = facts["photos"]
        # The weights were saved in the fastest memory layout that the network took in training.
        is_plain = all(each.is_contiguous() for each in facts["weights"].values() if isinstance(each, Tensor))
        self._layout = torch.contiguous_format if is_plain else torch.channels_last

    def forward(self, batch: Tensor) -> Tensor:
        return logits_of(self.network(batch))

    def preprocess(self, picture: Picture) -> Tensor:
        """A file or PIL image as the network saw its test images: (3, side, side)."""
        return normalised(torch.tensor(self._pixels(picture))[None], self.mean, self.std)[0].contiguous()

    def _pixels(self, picture: Picture) -> np.ndarray:
        if not isinstance(picture, Image.Image):
            with images.opened(picture) as image:
                return self._pixels(image)
        rgb, size = images.to_rgb(picture, self.scale), self.image_size
        return images.centre_crop(rgb, size) if self._photos else images.resized(rgb, size, self.fit)

    def predict(self, *pictures: Picture | Iterable[Picture]) -> list[str]:
        """The class of each picture. Give files, PIL images, folders, or lists of them."""
        return [self.classes[label] for label in self.probabilities(*pictures).argmax(dim=1).tolist()]

    @torch.no_grad()
    def probabilities(self, *pictures: Picture | Iterable[Picture]) -> Tensor:
        """A row for each picture that `predict` would name, and a column for each of `classes`."""
        device, listed = next(self.parameters()).device, self.files(*pictures)
        size = scoring_batch_size(device, self.image_size)
        rows = [torch.empty(0, len(self.classes))]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(listed), 16 * size):
                batches = [listed[first : first + size] for first in range(start, len(listed), size)[:16]]
                for pixels in list(pool.map(lambda batch: np.stack([*map(self._pixels, batch)]), batches)):
                    view = normalised(torch.from_numpy(pixels).to(device), self.mean, self.std)
                    rows.append(self(view.contiguous(memory_format=self._layout)).softmax(dim=1).cpu())
        return torch.cat(rows)

    @classmethod
    def files(cls, *pictures: Picture | Iterable[Picture]) -> list[Picture]:
        """The pictures in the order of `predict`'s answers, with each folder replaced by the images below it."""
        listed: list[Picture] = []
        for each in pictures:
            if not isinstance(each, Picture):
                listed += cls.files(*each)
            elif isinstance(each, Image.Image) or not Path(each).is_dir():
                listed.append(each)
            else:
                listed += _images_below(Path(each))
        return listed


def _images_below(folder: Path) -> list[str]:
    is_image = {path: images.is_image(path) for path in Folder(folder).below()}
    if not any(is_image.values()):
        raise SMCError(f"{folder} holds no images")
    if others := [path for path, readable in is_image.items() if not readable]:
        say(f"Skipped the files in {folder} that are not images: {len(others):,}, such as {Path(others[0]).name}")
    return [path for path, readable in is_image.items() if readable]


def save_model(path: Path, model: nn.Module, config: RunConfig, dataset: Dataset) -> None:
    mean, std = map(list, normalisation(config, dataset))
    facts = {"classes": list(dataset.classes), "image_size": dataset.image_size, "photos": dataset.is_photos}
    network = {"model": config.model, "dropout": config.dropout, "weights": dict(model.state_dict())}
    preprocessing = {"fit": config.fit, "scale": dataset.scale, "mean": mean, "std": std}
    tensor_files.save(path, {"format": FORMAT} | facts | network | preprocessing)


def load_model(path: Path | str, build: Callable[..., nn.Module] | None = None) -> Classifier:
    """Load a model written by `smc train --keep`, in evaluation mode, on the CPU.

    For a model of your own, pass its function as `build`: a file is never allowed to choose code to run.
    """
    stored = tensor_files.load(Path(path), newest=FORMAT)
    if "weights" not in stored:
        raise SMCError(f"{path} is not a kept model; write one with `smc train --keep`")
    if build is None and is_own(stored["model"]):
        raise SMCError(f"{path} holds weights for {stored['model']}; name that function with build=, or --build")
    if build:
        network = build(num_classes=len(stored["classes"]))
    else:
        shape = len(stored["classes"]), stored["dropout"]
        network = build_model(stored["model"], *shape, image_size=stored["image_size"], download=False)
    network.load_state_dict(stored["weights"])
    return Classifier(network, stored).eval()
