"""What runs will cost, from stored measurements."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from smclib.data import sources
from smclib.files import resource
from smclib.recipe import RunConfig
from smclib.registry import DATASETS
from smclib.store import Run


@cache
def speeds() -> dict[str, Any]:
    """For each kind of device that the benchmark has run on: its hardware, and each model's speed under SMC-2."""
    return json.loads(resource("params", "shared", "speeds.json").read_text())


@cache
def _sizes(data: str, image_size: int | None) -> tuple[int, int, int]:
    if data in DATASETS:
        return DATASETS[data].train_size, DATASETS[data].test_size, image_size or DATASETS[data].image_size
    dataset = sources.load(data, image_size)
    return len(dataset.train), len(dataset.test), dataset.image_size


def _speed(name: str, kind: str) -> dict[str, Any]:
    """A model that was timed on a CPU only is taken to gain from this device what VGG19-BN gains."""
    here, cpu = speeds()[kind]["models"], speeds()["cpu"]["models"]
    if name in here or name not in cpu:
        return here.get(name, here["vgg19_bn"])
    gain = here["vgg19_bn"]["images_per_second"] / cpu["vgg19_bn"]["images_per_second"]
    return cpu[name] | {"images_per_second": gain * cpu[name]["images_per_second"]}


def seconds(config: RunConfig, kind: str = "cpu") -> float:
    """The estimated time of a run on one core, or one GPU. A model that was never timed counts as VGG19-BN."""
    model = _speed(config.model, kind)
    train, test, side = _sizes(config.data, config.image_size)
    passes = (config.train_size or train) * config.passes + min(config.curve_size or test, config.test_size or test)
    each = speeds()[kind]["cores"] / (4 * model["images_per_second"]) * (side / model["image_size"]) ** 2
    return config.epochs * passes * each


def duration(total: float) -> str:
    for unit, size, least in (("days", 86400, 2), ("hours", 3600, 2), ("minutes", 60, 2)):
        if total >= least * size:
            return f"{total / size:,.0f} {unit}"
    return f"{total:.0f} seconds"


def estimate(runs: Iterable[Run]) -> dict[str, float]:
    configs = [run.config for run in runs]
    return {kind: round(sum(seconds(config, kind) for config in configs)) for kind in speeds()}


def describe(runs: list[Run]) -> str:
    units = {"cpu": "CPU core", "cpu-float32": "CPU core", "cuda": "GPU"}
    parts = [
        f"about {duration(total)} of one {units.get(kind, kind)} ({speeds()[kind]['hardware']})"
        for kind, total in estimate(runs).items()
    ]
    text = f"Estimated cost: {', or '.join(parts)}."
    if untimed := sorted({run.config.model for run in runs} - speeds()["cpu"]["models"].keys()):
        text += f" Never timed, and so counted as vgg19_bn: {', '.join(untimed)}."
    return text
