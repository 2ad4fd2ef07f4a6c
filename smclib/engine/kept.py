"""A trained model, kept with its classes and preprocessing."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from smclib.data import images
from smclib.data.dataset import Dataset
from smclib.data.depth import Scale
from smclib.engine import tensor_files
from smclib.engine.augment import normalised
from smclib.errors import SMCError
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

    def forward(self, batch: Tensor) -> Tensor:
        return logits_of(self.network(batch))

    def preprocess(self, picture: Picture) -> Tensor:
        """A file or PIL image as the network saw its test images: (3, side, side)."""
        if not isinstance(picture, Image.Image):
            with images.opened(picture) as image:
                return self.preprocess(image)
        rgb, size = images.to_rgb(picture, self.scale), self.image_size
        pixels = images.centre_crop(rgb, size) if self._photos else images.resized(rgb, size, self.fit)
        return normalised(torch.tensor(pixels)[None], self.mean, self.std)[0].contiguous()

    @torch.no_grad()
    def predict(self, *pictures: Picture) -> list[str]:
        device, names = next(self.parameters()).device, []
        for start in range(0, len(pictures), 64):
            batch = torch.stack([self.preprocess(picture) for picture in pictures[start : start + 64]])
            names += [self.classes[label] for label in self(batch.to(device)).argmax(dim=1).tolist()]
        return names


def save_model(path: Path, model: nn.Module, config: RunConfig, dataset: Dataset) -> None:
    mean, std = map(list, dataset.normalisation)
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
        raise SMCError(f"{path} holds weights for {stored['model']}; pass that function as load_model(path, build=...)")
    count = len(stored["classes"])
    network = build(num_classes=count) if build else build_model(stored["model"], count, stored["dropout"])
    network.load_state_dict(stored["weights"])
    return Classifier(network, stored).eval()
