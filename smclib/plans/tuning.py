"""Tuning on equal budgets: each arm gets the same number of trials, and its best by validation gets fresh seeds."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from smclib.data import sources
from smclib.errors import SMCError
from smclib.recipe import RunConfig
from smclib.registry import is_own
from smclib.seeding import generator
from smclib.store import Run, Store, val_score

if TYPE_CHECKING:
    from smclib.plans.profile import Cell

SEED = 1_000_000  # of every trial
MAX_TRIALS = 1000
AROUND = {"lr": (0.2, 3), "weight_decay": (0.1, 10)}  # every method searches these multiples of its recipe's values
UNDECIDED = "undecided-"  # it starts the id of a run whose settings wait for its trials, so no store has that run


def ranges(config: RunConfig, fixed: Collection[str]) -> dict[str, tuple[float, float]]:
    """The settings to search, with their bounds. Those that the user has `fixed` stay as they are."""
    found = {key: (low * getattr(config, key), high * getattr(config, key)) for key, (low, high) in AROUND.items()}
    for part in config.parts:
        found |= {"options." * is_own(part.name) + key: bounds for key, bounds in part.kind.search_ranges.items()}
    for key, (low, high) in found.items():
        if low > high:
            raise SMCError(f"the search range of {key} runs backwards, from {low} to {high}")
    held = {*fixed, *(key for part in config.parts for key in part.traits.unread)}
    return {key: bounds for key, bounds in found.items() if held.isdisjoint({key, key.removeprefix("options.")})}


@cache
def _points(count: int, dimensions: int) -> np.ndarray:
    """Sobol's points, shifted. More trials keep the earlier ones, and more settings keep the earlier columns."""
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, scramble=False).random_base2((count - 1).bit_length())[:count]
    return (points + generator(0, "trials").random(dimensions)) % 1


def _between(low: float, high: float, share: float) -> float:
    """Evenly in the logarithm where the range allows, and to three digits, which people can type again."""
    return float(f"{low * (high / low) ** share if low > 0 else low + share * (high - low):.3g}")


def tuned(cells: Iterable["Cell"], count: int, fixed: Collection[str]) -> Iterator["Cell"]:
    """The cells, with their settings left for `count` trials to decide. An arm's seeds share their trials."""
    if not 1 <= count <= MAX_TRIALS:
        raise SMCError(f"trials = {count}: it must be from 1 to {MAX_TRIALS:,}")
    searches: dict[str, tuple[Run, ...]] = {}
    for cell in cells:
        if cell.run.config.seed == SEED:
            raise SMCError(f"the trials use seed {SEED}, and their winner needs fresh ones")
        start = Run.of(cell.run.config.model_copy(update={"seed": SEED}), cell.run.fingerprint)
        if start.id not in searches:
            searches[start.id] = _search(cell.arm, start, count, fixed)
        yield cell._replace(run=cell.run._replace(id=UNDECIDED + cell.run.id), trials=searches[start.id])


def _search(arm: str, start: Run, count: int, fixed: Collection[str]) -> tuple[Run, ...]:
    config, fingerprint, _ = start
    if not (config.val_fraction or sources.has_val(config)):
        raise SMCError("trials are judged on a validation split; set val_fraction above 0")
    if not (searched := ranges(config, fixed)):
        raise SMCError(f"trials would have no effect: every setting that {arm} could search is fixed")
    whole = {key for part in config.parts for key, value in part.settings.items() if type(value) is int}
    trials = []
    for point in _points(count, len(searched)):
        values = {key: _between(*searched[key], share) for key, share in zip(searched, point, strict=True)}
        values |= {key: round(value) for key, value in values.items() if key.removeprefix("options.") in whole}
        trials.append(Run.of(RunConfig.taking(**config.settings() | values), fingerprint))
    return tuple(trials)


def trials(cells: Iterable["Cell"]) -> list["Cell"]:
    """A cell for each trial that these cells wait for."""
    each = (cell._replace(run=run, trials=()) for cell in cells for run in cell.trials)
    return list({(cell.experiment, cell.arm, cell.run.id): cell for cell in each}.values())


def decided(cells: Iterable["Cell"], store: Store) -> list["Cell"]:
    """The cells, each with its best trial's settings once all of its trials have records. The earlier wins a tie."""

    @cache
    def scores(ids: tuple[str, ...]) -> list[float] | None:
        records = [store.get(runs[key]) for key in ids]
        return None if None in records else [val_score(r["selected"]) if r and r["selected"] else -1 for r in records]

    cells = list(cells)
    runs = {run.id: run for cell in cells for run in cell.trials}
    for number, cell in enumerate(cells):
        if cell.trials and (found := scores(tuple(run.id for run in cell.trials))):
            best = cell.trials[found.index(max(found))].config.model_copy(update={"seed": cell.run.config.seed})
            cells[number] = cell._replace(run=Run.of(best, cell.run.fingerprint))
    return cells
