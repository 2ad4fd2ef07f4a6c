"""What has been tried on one choice of data, model and label noise."""

import math
from operator import itemgetter
from statistics import fmean
from typing import Any

import numpy as np
import yaml
from PIL import Image

from smclib.data import images, sources, splits
from smclib.errors import SMCError
from smclib.files import BUNDLED, data_dir
from smclib.plans.profile import Profile
from smclib.recipe import RunConfig, check_read
from smclib.registry import DATASETS
from smclib.store import EXAMPLES, Record, Run, Store, val_score

SAMPLE = "fashion-sample"
# The maps on offer, if they have records. Each takes its settings from an experiment of a profile.
MAPS = {
    "Embedded sample, 40% noise": ("demo", "grid"),
    "CIFAR-10, 40% noise": ("small", "grid"),
    "CIFAR-100, clean (test scores)": ("small", "figure6a"),
}
Point = tuple[float, float]  # alpha, tau


def settings_of(profile: str, experiment: str) -> dict[str, Any]:
    grid = Profile(str(BUNDLED / "params" / f"{profile}.yaml")).grids([experiment])[0]
    settings = {key: values[0] for key, values in grid.values.items() if key not in ("method", "alpha", "tau")}
    return settings | {"seed": grid.values["seed"]}


def settings_for(data: str, given: dict[str, Any]) -> dict[str, Any]:
    """The sample starts on its published map. Any other data starts as `smc compare` does, with its own labels."""
    if data == SAMPLE:
        return settings_of("demo", "grid") | given
    from smclib.practice.compare import defaults  # it loads libraries that the opening map need not wait for

    config = RunConfig.taking(**given | {"data": data, "seed": 0})
    return defaults(config) | {"model": config.model, "data": data} | given


class Scene:
    """A point is trained under each of the scene's seeds, and its scores are means over them."""

    def __init__(self, store: Store, settings: dict[str, Any]) -> None:
        self.store, self.settings = store, settings
        if "method" in settings:
            raise SMCError("method cannot be set in the explorer, which compares SMC with vanilla")
        seeds = settings.get("seed", 0)
        self.seeds = [int(seed) for seed in (seeds if isinstance(seeds, list) else [seeds])]
        self.vanilla_runs = sources.identify(self._configs(method="vanilla"))
        self.config, self.fingerprint = self.vanilla_runs[0].config, self.vanilla_runs[0].fingerprint
        check_read(settings, self._configs(method="smc"))
        self.refresh()

    def _configs(self, **changes: Any) -> list[RunConfig]:
        return [RunConfig.taking(**self.settings | changes | {"seed": seed}) for seed in self.seeds]

    def runs(self, point: Point) -> list[Run]:
        configs = self._configs(method="smc", alpha=point[0], tau=point[1], balance=self.config.balance)
        return [Run.of(config, self.fingerprint) for config in configs]

    def _records(self, runs: list[Run]) -> list[Record]:
        records = [record for run in runs if (record := self.store.get(run))]
        return records if len(records) == len(runs) else []

    def refresh(self) -> None:
        """Find, among the user's and the published runs, those that differ from this scene in alpha and tau alone."""
        stored = (*self.store, *self.store.published.values())
        configs = [record["config"] for record in stored if record["fingerprint"] == self.fingerprint]
        points = sorted({(config["alpha"], config["tau"]) for config in configs if {"alpha", "tau"} <= config.keys()})
        self.vanilla = self._records(self.vanilla_runs)
        self.tried = {point: records for point in points if (records := self._records(self.runs(point)))}
        self.on_test = any(not records[0]["val_size"] for records in self.tried.values())

    def score(self, records: list[Record]) -> float:
        """The best validation accuracy; or, where there is no validation split, the last test accuracy."""
        if not records or any(record["status"] != "finished" for record in records):
            return math.nan
        return fmean(r["test_accuracy"] if self.on_test else val_score(r["selected"]) for r in records)

    def curve(self, histories: list[list[dict[str, Any]]]) -> np.ndarray:
        score = itemgetter("test_accuracy") if self.on_test else val_score
        return np.array([fmean(map(score, epoch)) for epoch in zip(*histories, strict=False)])

    def nearest(self, point: Point) -> Point | None:
        """By distance on a map that spans alpha from 0 to 1 and tau, in logarithms, from 0.5 to 10."""
        return min(self.tried, key=lambda p: math.hypot(p[0] - point[0], math.log(p[1] / point[1], 20)), default=None)

    def examples(self) -> tuple[list[str], list[tuple[np.ndarray, int, int]]]:
        """The class names, and some validation images, each with its label and its label before any noise."""
        config = self.config
        if config.data in DATASETS and config.data != SAMPLE and not (data_dir() / f"{config.data}.npz").exists():
            return (self.vanilla[0]["classes"] if self.vanilla else []), []  # looking at a map starts no download
        dataset = sources.load(*config.source)
        val, clean = (splits.for_run(dataset, c).val for c in (config, config.model_copy(update={"label_noise": 0})))
        if val is None or clean is None:
            raise SMCError("the explorer tunes on a validation split, so val_fraction must be above 0")
        pictures = list(val.read(slice(EXAMPLES)))
        if dataset.is_photos:
            pictures = [images.centre_crop(images.to_rgb(Image.open(path)), 64) for path in pictures]
        return list(dataset.classes), list(zip(pictures, val.labels, clean.labels, strict=False))

    def profile(self, point: Point) -> str:
        """A profile of the very runs behind a point. The number of threads changes their rounding, so it is given."""
        config, threads = self.runs(point)[0].config, self.tried[point][0]["machine"]["threads"]
        settings = {key: value for key, value in config.settings().items() if key in (*self.settings, "alpha", "tau")}
        content = {
            "defaults": settings | {"seed": self.seeds},
            "arms": {config.label: {"method": "smc"}},
            "experiments": {"mine": {"arms": ["Vanilla", config.label]}},
        }
        text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
        command = f"OMP_NUM_THREADS={threads} smc reproduce mine.yaml --workers 1"
        return f"# Save this as mine.yaml, and run\n# {command}\n{text}"

    def loop(self, point: Point) -> str:
        """The point as lines for the user's own training loop."""
        ours, usual = self.runs(point)[0].config.settings(), RunConfig.of(method="smc").settings()
        if others := [key for key in ("views", "teacher", "sam") if ours.get(key) != usual.get(key)]:
            return f"# The SMC class has no {' or '.join(others)} setting,\n# so use the profile."
        return (
            "# In your own loop, give the data set this transform:\n"
            f"transform = smclib.MultiView(augment, channels={ours['channels']})\n"
            "batches = smclib.Lookahead(loader, device)\n"
            "smc = smclib.SMC(model, total_steps=epochs * len(batches),\n"
            f"                 alpha={point[0]:g}, tau={point[1]:g}, kl_weight={ours['kl_weight']:g})\n"
            "for epoch in range(epochs):\n"
            "    for (views, labels), (next_views, _) in batches:\n"
            "        loss = smc(views[0], labels, next_views[1:])\n"
            "        optimizer.zero_grad(); loss.backward(); optimizer.step()\n"
        )
