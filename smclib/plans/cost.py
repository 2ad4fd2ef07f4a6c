"""What runs will cost, from stored measurements, and the order in which they give the cheapest evidence."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import torch

from smclib.data import sources
from smclib.engine import machine
from smclib.files import resource
from smclib.plans.profile import Cell
from smclib.pretrained.weights import is_pretrained
from smclib.recipe import RunConfig
from smclib.registry import DATASETS
from smclib.store import Run

DAY = 86_400


@cache
def speeds() -> dict[str, Any]:
    """For each kind of device that the benchmark has run on: its hardware, and each model's speed under SMC-2."""
    return json.loads(resource("params", "shared", "speeds.json").read_text())


@cache
def kind_of(device: str | None = None) -> str:
    """Which of the measured kinds of device is most like this one, or like the default one."""
    if device.lower().startswith("cuda") if device else torch.cuda.is_available():
        return "cuda"
    return "cpu" if machine.has_bfloat16(torch.device("cpu")) else "cpu-float32"


@cache
def _sizes(data: str, image_size: int | None, fit: str) -> tuple[int, int, int]:
    if data in DATASETS:
        return DATASETS[data].train_size, DATASETS[data].test_size, image_size or DATASETS[data].image_size
    dataset = sources.load(data, image_size, fit)
    return len(dataset.train), len(dataset.test), dataset.image_size


def _timed_as(model: str) -> str:
    """The model itself if it was ever timed, and otherwise the one that stands for it."""
    timed = {name for each in speeds().values() for name in each["models"]}
    return model if model in timed else "resnet18" if is_pretrained(model) and "resnet18" in timed else "vgg19_bn"


def _speed(name: str, kind: str) -> dict[str, Any]:
    """A model that was timed only on another kind of device is taken to gain from this one what VGG19-BN gains."""
    here = speeds()[kind]["models"]
    if name in here:
        return here[name]
    there = next(each["models"] for each in speeds().values() if name in each["models"])
    gain = here["vgg19_bn"]["images_per_second"] / there["vgg19_bn"]["images_per_second"]
    return {"images_per_second": gain * there[name]["images_per_second"], "image_size": there[name]["image_size"]}


def seconds(config: RunConfig, kind: str | None = None) -> float:
    """A run's estimated time on one core, or its share of one GPU."""
    kind = kind or kind_of()
    model, (train, test, side) = _speed(_timed_as(config.model), kind), _sizes(*config.source)
    train = config.train_size or train
    compiled = machine.compiles(config, kind == "cuda", config.epochs * train / config.batch_size)
    ways = ["compiled_in_group", "in_group", "compiled"] if compiled else ["in_group"]
    speed = next((model[way] for way in ways if way in model), model["images_per_second"])  # the nearest measured
    passes = train * config.passes + min(config.curve_size or test, config.test_size or test)
    return config.epochs * passes * speeds()[kind]["cores"] / (4 * speed) * (side / model["image_size"]) ** 2


def duration(total: float) -> str:
    for unit, size in (("days", DAY), ("hours", 3600), ("minutes", 60)):
        if total >= 2 * size:
            return f"{total / size:,.0f} {unit}"
    return f"{max(total, 2):.0f} seconds"  # starting takes that long, however small the run


def estimate(runs: Iterable[Run]) -> dict[str, float]:
    configs = [run.config for run in runs]
    return {kind: round(sum(seconds(config, kind) for config in configs)) for kind in speeds()}


def describe(runs: Sequence[Run], device: str | None = None) -> str:
    """One line, about the user's own device. Where that would take days, it says what a GPU would take."""
    kind = kind_of(device)
    totals = {each: sum(seconds(run.config, each) for run in runs) for each in {kind, "cuda"}}
    unit = "GPU" if kind == "cuda" else "CPU core"
    text = f"Estimated cost: about {duration(totals[kind])} of one {unit} (as timed on {speeds()[kind]['hardware']})."
    if kind != "cuda" and totals[kind] > DAY:
        text += f" One GPU would take about {duration(totals['cuda'])} ({speeds()['cuda']['hardware']})."
    for model in sorted({run.config.model for run in runs}):
        text += f" {model} was never timed, and counts as {_timed_as(model)}." if _timed_as(model) != model else ""
    return text


def cheapest_first(cells: Iterable[Cell], device: str | None = None) -> list[Run]:
    """The cells' runs, ordered so that each comparison is whole before the next one starts.

    A comparison is the runs of one experiment that have the same model, data, noise and seed. Cheaper models come
    first; for each, the experiments keep the plan's order, and go seed by seed.
    """
    models: dict[str, dict[tuple[object, ...], list[Run]]] = {}
    for cell in cells:
        config = cell.run.config
        conditions = models.setdefault(config.model, {})
        conditions.setdefault((cell.experiment, config.data, config.label_noise), []).append(cell.run)

    def least(conditions: dict[tuple[object, ...], list[Run]]) -> float:
        return min(seconds(run.config, kind_of(device)) for run in next(iter(conditions.values())))

    ordered: dict[str, Run] = {}
    for conditions in sorted(models.values(), key=least):
        for runs in conditions.values():
            ordered |= {run.id: run for run in sorted(runs, key=lambda run: run.config.seed)}
    return list(ordered.values())
