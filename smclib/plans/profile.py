"""A profile, params/NAME.yaml, and the runs that it asks for."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from smclib.data.sources import identify
from smclib.errors import SMCError, unknown
from smclib.files import resource, workspace
from smclib.plans import yaml_files
from smclib.recipe import Positive, RunConfig, check_key
from smclib.registry import match
from smclib.store import Run

MAX_RUNS = 50_000
Settings = dict[str, str | list[str] | dict[str, str]]
_FACTOR: TypeAdapter[float] = TypeAdapter(Positive, config=ConfigDict(allow_inf_nan=False))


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
    most_models: bool = False
    paper: str = ""


class _File(BaseModel):
    summary: str = ""
    defaults: Settings = Field(default_factory=dict)
    datasets: dict[str, Settings] = Field(default_factory=dict)
    arms: dict[str, Settings] = Field(default_factory=dict)
    experiments: dict[str, dict[str, Any] | list[dict[str, Any]]] = Field(min_length=1)
    primary: list[Contrast] = Field(default_factory=list)


class Cell(NamedTuple):
    """One run's place in one experiment. Many cells may share a run."""

    experiment: str
    arm: str
    role: str  # the paper's data set, for which the run's data may be standing in
    run: Run


def distinct(cells: Iterable[Cell]) -> list[Run]:
    return list({cell.run.id: cell.run for cell in cells}.values())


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
        if "method" in self.overrides:
            raise SMCError("method cannot be set for a whole profile, whose experiments compare methods")
        content = yaml_files.read(self.path)
        with _within(self.path):
            if not isinstance(content, dict):
                raise SMCError("it is empty, or is not a mapping with an `experiments` key")
            for key in content.keys() - _File.model_fields.keys():
                raise unknown("key", key, _File.model_fields)
            self._file = _File(**content)
            self._arms = yaml_files.read(resource("params", "shared", "arms.yaml")) | self._file.arms
            for settings in (self._file.defaults, *self._file.datasets.values(), *self._arms.values()):
                for key in settings.keys() - {"epoch_factor"}:
                    check_key(key)
            self.cells = self._cells()
            for contrast in self._file.primary:
                known = {cell.arm for cell in self.cells if cell.experiment == contrast.experiment}
                if not {contrast.a, contrast.b} <= known:
                    raise SMCError(f"primary: {contrast.experiment} lacks the arm {contrast.a} or {contrast.b}")
        self.summary, self.primary = self._file.summary, self._file.primary

    def _cells(self) -> list[Cell]:
        grids = []
        for experiment, blocks in self._file.experiments.items():
            with _within(experiment):
                for block in blocks if isinstance(blocks, list) else [blocks]:
                    grids += [(experiment, *grid) for grid in self._grids(dict(block))]
                    if sum(math.prod(map(len, axes.values())) for *_, axes in grids) > MAX_RUNS:
                        raise SMCError(f"the plan passes the limit of {MAX_RUNS:,} runs")
        places, configs = [], []
        for experiment, arm, role, axes in grids:
            with _within(experiment):
                for values in itertools.product(*axes.values()):
                    places.append((experiment, arm, role))
                    configs.append(_config(dict(zip(axes, values, strict=True))))
        cells = [Cell(*place, run) for place, run in zip(places, identify(configs), strict=True)]
        return list({(cell.experiment, cell.arm, cell.run.id): cell for cell in cells}.values())

    def _grids(self, block: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, list[Any]]]]:
        """Each arm of a block, with the values that each of its settings takes."""
        sweep, arms = block.pop("sweep", {}), block.pop("arms", None)
        if not arms or not isinstance(sweep, dict):
            raise SMCError("it needs `arms`, a list of the variants to compare; and `sweep`, if given, is a mapping")
        role = block.pop("data", self._file.defaults.get("data", "fashion-sample"))
        if not isinstance(role, str):
            raise SMCError("data takes one name; for several, make the experiment a list of blocks")
        role = match(role, self._file.datasets) or role
        base = self._file.defaults | {"data": role} | self._file.datasets.get(role, {}) | block | self.overrides | sweep
        for name in arms if isinstance(arms, list) else [arms]:
            arm = match(name, self._arms) if isinstance(name, str) else None
            if arm is None:
                raise unknown("arm", name if isinstance(name, str) else "[...]", self._arms)
            axes = {
                key: value if isinstance(value, list) else [value] for key, value in (base | self._arms[arm]).items()
            }
            for key, values in axes.items():
                if not values or any(isinstance(value, list | dict) and key != "options" for value in values):
                    raise SMCError(f"{key} takes one value, or a list of at least one")
            yield arm, role, axes


def _config(settings: dict[str, Any]) -> RunConfig:
    with _within("epoch_factor"):
        factor = _FACTOR.validate_python(settings.pop("epoch_factor", 1))
    config = RunConfig.taking(**settings)
    return config.model_copy(update={"epochs": max(1, round(config.epochs * factor))})
