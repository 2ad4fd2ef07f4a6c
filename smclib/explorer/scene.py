"""What has been tried on one choice of data, model and label noise."""

import math
from typing import Any

import numpy as np
import yaml
from PIL import Image

from smclib.data import images, sources, splits
from smclib.errors import SMCError
from smclib.practice.compare import PRACTICE
from smclib.recipe import RunConfig
from smclib.store import Record, Run, Store

# On the embedded sample, a run takes a few seconds.
QUICK: dict[str, Any] = {"model": "tiny_vgg", "image_size": 14, "train_size": 800, "epochs": 90, "val_fraction": 0.37}
Point = tuple[float, float]  # alpha, tau


def defaults(data: str) -> dict[str, Any]:
    return PRACTICE | {"model": "small_vgg"} | (QUICK if data == "fashion-sample" else {})


class Scene:
    def __init__(self, store: Store, settings: dict[str, Any]) -> None:
        self.store, self.settings = store, defaults(settings["data"]) | settings
        (self.vanilla_run,) = sources.identify([RunConfig.taking(**self.settings | {"method": "vanilla"})])
        self.config = config = self.vanilla_run.config
        dataset = sources.load(config.data, config.image_size)
        val = splits.for_run(dataset, config).val
        if val is None:
            raise SMCError("the explorer tunes on a validation split, so val_fraction must be above 0")
        self.classes, self.labels, self.pictures = dataset.classes, val.labels[:6], list(val.read(slice(6)))
        if dataset.is_photos:
            self.pictures = [images.centre_crop(images.to_rgb(Image.open(path)), 64) for path in self.pictures]
        self.refresh()

    def run(self, point: Point) -> Run:
        config = RunConfig.taking(**self.settings | {"method": "smc", "alpha": point[0], "tau": point[1]})
        return Run.of(config, self.vanilla_run.fingerprint)

    def refresh(self) -> None:
        """Find, among the stored runs, those that differ from this scene in alpha and tau alone."""
        self.vanilla = self.store.get(self.vanilla_run)
        self.tried: dict[Point, Record] = {}
        for record in self.store:
            config = record["config"]
            if config["method"] == "smc" and record["fingerprint"] == self.vanilla_run.fingerprint:
                point = config["alpha"], config["tau"]
                if self.run(point).id == record["id"]:
                    self.tried[point] = record

    def nearest(self, point: Point) -> Point | None:
        """By distance on the map, which spans alpha from 0 to 1 and tau, in logarithms, from 0.5 to 10."""
        return min(self.tried, key=lambda p: math.hypot(p[0] - point[0], math.log(p[1] / point[1], 20)), default=None)

    def logits(self) -> np.ndarray | None:
        """The vanilla network's outputs on the example images, at its best validation epoch."""
        selected = self.vanilla and self.vanilla["selected"]
        return np.array(selected["example_logits"]) if selected else None

    def recipe(self, point: Point) -> str:
        """The setting as a profile, and as lines for the user's own loop."""
        settings = self.settings | {"data": self.config.data, "alpha": point[0], "tau": point[1]}
        profile = {"defaults": settings, "experiments": {"mine": {"arms": ["Vanilla", "SMC-2"]}}}
        return (
            "# mine.yaml, for `smc reproduce mine.yaml`\n"
            f"{yaml.safe_dump(profile, sort_keys=False, allow_unicode=True)}\n"
            "# Python, for your own loop; the data set's transform is smclib.MultiView(transform)\n"
            "batches = smclib.Lookahead(loader, device)\n"
            f"smc = smclib.SMC(model, total_steps=epochs * len(batches), alpha={point[0]:g}, tau={point[1]:g})\n"
            "for epoch in range(epochs):\n"
            "    for (views, labels), (next_views, _) in batches:\n"
            "        loss = smc(views[0], labels, next_views[1:])\n"
            "        optimizer.zero_grad(); loss.backward(); optimizer.step()\n"
        )
