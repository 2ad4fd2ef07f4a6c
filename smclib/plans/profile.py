"""A profile, params/NAME.yaml, and the runs that it asks for."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from smclib.data.sources import identify
from smclib.errors import SMCError, unknown
from smclib.files import resource, workspace
from smclib.plans import tuning, yaml_files
from smclib.recipe import RunConfig, check_key, check_read
from smclib.registry import match
from smclib.store import Run, Store
from smclib.values import Count, Positive

MAX_RUNS = 50_000
Settings = dict[str, str | list[str] | dict[str, str]]
_FACTOR: TypeAdapter[float] = TypeAdapter(Positive, config=ConfigDict(allow_inf_nan=False))
_TRIALS: TypeAdapter[int | None] = TypeAdapter(Count | None)


class Contrast(BaseModel):
    """The claim that arm `a` does better than arm `b` in an experiment. See params/shared/claims.yaml."""

    model_config = ConfigDict(extra="forbid")

    claim: str
    experiment: str
    a: str
    b: str
    metric: str = "test_accuracy"
    where: dict[str, tuple[float, float]] = Field(default_factory=dict)
    where_a: dict[str, tuple[float, float]] = Field(default_factory=dict)
    where_b: dict[str, tuple[float, float]] = Field(default_factory=dict)
    models: list[str] = Field(default_factory=list)
    most_models: bool = False
    paper: str = ""


class _File(BaseModel):
    summary: str = ""
    defaults: Settings = Field(default_factory=dict)
    datasets: dict[str, Settings] = Field(default_factory=dict)
    arms: dict[str, Settings] = Field(default_factory=dict)
    experiments: dict[str, dict[str, Any] | list[dict[str, Any]]] = Field(min_length=1)
    optional: list[str] = Field(default_factory=list)
    primary: list[Contrast] = Field(default_factory=list)


class Cell(NamedTuple):
    """One run's place in one experiment. Many cells may share a run."""

    experiment: str
    arm: str
    role: str  # the paper's data set, for which the run's data may be standing in
    run: Run
    trials: tuple[Run, ...] = ()  # if it is tuned, the runs whose best will give it its settings


class Grid(NamedTuple):
    """One arm of one block of an experiment. It has a run for each combination of its settings' values."""

    experiment: str
    arm: str
    role: str
    values: dict[str, list[Any]]
    origins: dict[str, str]  # for each setting, the place that gave its values
    trials: int | None


def distinct(cells: Iterable[Cell]) -> list[Run]:
    return list({cell.run.id: cell.run for cell in cells}.values())


def needed(cells: list[Cell], store: Store) -> list[Run]:
    """Every run that these cells need, once each: their trials, and their own."""
    return distinct([*tuning.trials(cells), *tuning.decided(cells, store)])


def parse_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE texts as settings. A value in square brackets is a list."""
    overrides: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals:
            raise SMCError(f"--set {pair}: write it as KEY=VALUE")
        if key in overrides:
            raise SMCError(f"--set: {key} is given twice")
        check_key(key)
        overrides[key] = yaml_files.parse(value, f"--set {key}") if value.startswith("[") else value
    return overrides


@contextmanager
def _within(place: object) -> Iterator[None]:
    try:
        yield
    except SMCError as error:
        raise SMCError(f"{place}: {error}") from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        keys = [str(key) for key in first["loc"] if "[" not in str(key) and key != "str"]
        raise SMCError(": ".join([str(place), *filter(None, [".".join(keys)]), first["msg"]])) from None


def find(name: str) -> Path:
    folders = (workspace() / "params", resource("params"))
    known = {path.stem: path for folder in reversed(folders) for path in sorted(folder.glob("*.yaml"))}
    if found := match(name, known):
        return known[found]
    if Path(name).is_file():
        return Path(name).resolve()
    raise SMCError(f"there is no file {name}") if Path(name).suffix else unknown("profile", name, known)


class Profile:
    def __init__(self, name: str, overrides: Mapping[str, Any] | None = None) -> None:
        self.path = find(name)
        self.name, self.overrides = self.path.stem, dict(overrides or {})
        content = yaml_files.read(self.path)
        with _within(self.path):
            if not isinstance(content, dict):
                raise SMCError("it is empty, or is not a mapping with an `experiments` key")
            for key in content.keys() - _File.model_fields.keys():
                raise unknown("key", key, _File.model_fields)
            self._file = file = _File(**content)
            self.arms = yaml_files.read(resource("params", "shared", "arms.yaml")) | file.arms
            ranges = [each.where | each.where_a | each.where_b for each in file.primary]
            for settings in (self.overrides, file.defaults, *file.datasets.values(), *self.arms.values(), *ranges):
                for key in settings.keys() - {"epoch_factor"}:
                    check_key(key)
            for experiment in set(file.optional) - file.experiments.keys():
                raise unknown("optional experiment", experiment, file.experiments)
            arms = {(grid.experiment, grid.arm) for grid in self.grids(file.experiments)}
            for contrast in file.primary:
                if not {(contrast.experiment, contrast.a), (contrast.experiment, contrast.b)} <= arms:
                    raise SMCError(f"primary: {contrast.experiment} lacks the arm {contrast.a} or {contrast.b}")
        self.summary, self.primary, self.experiments = file.summary, file.primary, list(file.experiments)
        self.required = [experiment for experiment in file.experiments if experiment not in file.optional]

    @cached_property
    def cells(self) -> list[Cell]:
        """The cells of every experiment that is not optional."""
        return self.select(self.required)

    def select(self, experiments: Collection[str], changes: Mapping[str, Any] | None = None) -> list[Cell]:
        """The cells of these experiments. `changes` replaces their settings, sweeps, `arms` or `trials`."""
        with _within(self.path):
            planned = [(grid, config) for grid in self.grids(experiments, changes) for config in _configs(grid)]
            readers = defaultdict(list)
            for grid, config in planned:
                for key, origin in grid.origins.items():
                    readers[origin, key].append(config)
            # A setting may be meant for an experiment that was not selected, or for an arm that `changes` replaced.
            checked = ["arms."] if changes else ["arms.", "experiments."]
            if not changes and set(experiments) >= set(self.required):
                checked += ["defaults", "datasets."]
            for (origin, key), configs in readers.items():
                if origin.startswith(tuple(checked)):
                    with _within(origin):
                        check_read({key} - {"epoch_factor"}, configs)
        runs = identify(config for _, config in planned)
        cells: list[Cell] = []
        for grid, places in itertools.groupby(zip(planned, runs, strict=True), key=lambda place: place[0][0]):
            own = [Cell(grid.experiment, grid.arm, grid.role, run) for _, run in places]
            with _within(grid.experiment):
                cells += own if grid.trials is None else tuning.tuned(own, grid.trials, grid.values)
        return list({(cell.experiment, cell.arm, cell.run.id): cell for cell in cells}.values())

    def check_effect(self, cells: list[Cell], changes: Mapping[str, Any] | None = None) -> None:
        """Raise unless every override, and every change, is read by a run of one of these cells."""
        grids = self.grids({cell.experiment for cell in cells}, changes)
        given = dict.fromkeys(self.overrides, "overrides") | dict.fromkeys(changes or (), "changes")
        for key in sorted(given.keys() - {"arms", "trials"}):
            # A change of data is made to the block itself, so that the profile's `datasets` apply to it.
            reached = {grid[:2] for grid in grids if grid.origins.get(key) == given[key] or key == "data"}
            if not reached:
                hint = f"; in a notebook, study.results(NAME, {key}=...) replaces that" * (given[key] == "overrides")
                raise SMCError(f"{key} would have no effect: each selected experiment or arm sets its own{hint}")
            check_read({key} - {"epoch_factor"}, [cell.run.config for cell in cells if cell[:2] in reached])

    def applied(self, experiments: Collection[str]) -> dict[str, Any]:
        """The overrides that reach these experiments, where no sweep or arm sets the same setting."""
        origins = {item for grid in self.grids(experiments) for item in grid.origins.items()}
        return {key: value for key, value in self.overrides.items() if (key, "overrides") in origins}

    def grids(self, experiments: Collection[str], changes: Mapping[str, Any] | None = None) -> list[Grid]:
        if "method" in self.overrides or "method" in (changes or ()):
            raise SMCError("method cannot be set for a whole experiment, whose arms compare methods")
        grids: list[Grid] = []
        for experiment, blocks in self._file.experiments.items():
            if experiment in experiments:
                with _within(experiment):
                    for number, block in enumerate(blocks if isinstance(blocks, list) else [blocks], start=1):
                        grids += self._block(experiment, number, dict(block), dict(changes or {}))
        if sum(math.prod(map(len, grid.values.values())) * (1 + (grid.trials or 0)) for grid in grids) > MAX_RUNS:
            raise SMCError(f"the plan passes the limit of {MAX_RUNS:,} runs")
        return grids

    def _block(self, experiment: str, number: int, block: dict[str, Any], changes: dict[str, Any]) -> Iterator[Grid]:
        sweep, listed = block.pop("sweep", {}), changes.pop("arms", block.pop("arms", None))
        if not listed or not isinstance(sweep, dict):
            raise SMCError("it needs `arms`, a list of the variants to compare; and `sweep`, if given, is a mapping")
        with _within("trials"):
            trials = _TRIALS.validate_python(changes.pop("trials", block.pop("trials", None)))
        overrides = {key: value for key, value in self.overrides.items() if key not in changes}
        role = changes.pop("data", block.pop("data", self._file.defaults.get("data", "fashion-sample")))
        if not isinstance(role, str | Path):
            raise SMCError("data takes one name; for several, make the experiment a list of blocks")
        role = match(str(role), self._file.datasets) or str(role)
        dataset = self._file.datasets.get(role, {})
        if role == "imagenet" and "model" in dataset:  # a network for CIFAR would take weeks on ImageNet
            overrides.pop("model", None)
        arms = self._named(listed)
        for key in block | sweep:
            if not changes and all(key in own for own in arms.values()):
                raise SMCError(f"{key} would have no effect: each of the arms sets its own")
        for arm, own in arms.items():
            layers = {
                "defaults": self._file.defaults,
                f"datasets.{role}": {"data": role} | dataset,
                f"experiments.{experiment}, block {number}": block,
                "overrides": overrides,
                f"experiments.{experiment}, sweep {number}": sweep,
                "changes": changes,
                f"arms.{arm}": own,
            }  # the later one wins
            values = {key: _values(key, value) for layer in layers.values() for key, value in layer.items()}
            origins = {key: origin for origin, layer in layers.items() for key in layer}
            yield Grid(experiment, arm, role, values, origins, trials)

    def _named(self, listed: Any) -> dict[str, Any]:
        """The settings of each listed arm, which is a known name or a mapping from new names to their settings."""
        arms: dict[str, Any] = {}
        for entry in listed if isinstance(listed, list | tuple) else [listed]:
            if isinstance(entry, dict) and all(isinstance(own, dict) for own in entry.values()):
                arms |= entry
            elif isinstance(entry, str) and (name := match(entry, self.arms)):
                arms[name] = self.arms[name]
            else:
                raise unknown("arm", entry if isinstance(entry, str) else "[...]", self.arms)
        return arms


def _values(key: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str | dict) else [given]
    if not values or any(isinstance(value, list | dict) and key != "options" for value in values):
        raise SMCError(f"{key} takes one value, or a list of at least one")
    return values


def _configs(grid: Grid) -> Iterator[RunConfig]:
    with _within(grid.experiment):
        for values in itertools.product(*grid.values.values()):
            settings = dict(zip(grid.values, values, strict=True))
            with _within("epoch_factor"):
                factor = _FACTOR.validate_python(settings.pop("epoch_factor", 1))
            config = RunConfig.taking(**settings)
            yield config.model_copy(update={"epochs": max(1, round(config.epochs * factor))})
