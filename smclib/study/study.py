"""What a notebook works with: a profile, its results, and a place for its figures and tables."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from smclib.errors import unknown
from smclib.files import write_text
from smclib.plans.profile import Cell, Profile
from smclib.report import contrasts, formats, frames, style
from smclib.study import folders
from smclib.study.chapters import HEADLESS, chapters
from smclib.study.sweep import launch


class Study:
    def __init__(
        self,
        profile: str = "demo",
        overrides: Mapping[str, Any] | None = None,
        runs: Path | str | None = None,
        out: Path | str | None = None,
        train: bool = True,
    ) -> None:
        self.profile, self.train = Profile(profile, overrides), train
        self.store = folders.open_store(runs, self.profile.name)
        self._chosen_out = out
        self.out = Path(out or folders.figures(self.profile.name, self.profile.overrides))

    def results(self, *experiments: str, **changes: Any) -> pd.DataFrame:
        """A row for each run of these experiments, or of all. Runs with no record are trained first.

        A keyword replaces a setting or a sweep, as in `label_noise=[0.2, 0.6]`. `arms` replaces the list of arms, and
        can define new ones, as in `arms=["Vanilla", {"Gentle": {"method": "smc", "alpha": 0.5}}]`. `trials`
        tunes each arm first.
        """
        return frames.results(*self._trained(experiments, changes), self.store)

    def trials(self, *experiments: str, **changes: Any) -> pd.DataFrame:
        """A row for each trial that tunes these experiments. It takes what `results` takes."""
        return frames.trials(*self._trained(experiments, changes), self.store)

    def _trained(self, experiments: Sequence[str], changes: dict[str, Any]) -> tuple[str, list[Cell]]:
        profile, names = self.profile, experiments or self.profile.required
        # A notebook serves every profile, so it may ask for an experiment that this one lacks. It gets no rows.
        declared = [] if changes else [name for each in chapters() for needs in each.outputs.values() for name in needs]
        for name in set(names) - {*profile.experiments, *declared}:
            raise unknown("experiment", name, profile.experiments)
        cells = profile.select(names, changes)
        # `smc reproduce` has checked its overrides against all its runs; one notebook's need not read them.
        if changes or (cells and HEADLESS not in os.environ):
            profile.check_effect(cells, changes)
        if changes and not self._chosen_out:
            self.out = folders.figures(profile.name, profile.overrides | changes)
        if self.train and (due := [cell for cell in cells if changes or cell.experiment in profile.required]):
            launch(due, self.store)
        return folders.changed(profile.name, profile.applied(names) | changes), cells

    def show(self, name: str, output: Figure | formats.Table | str) -> None:
        """Display a figure, a table or some Markdown, and write it to the output folder under `name`."""
        if isinstance(output, Figure):
            display(Image(style.save(output, self.out / name), width=round(95 * output.get_figwidth())))
        elif isinstance(output, formats.Table):
            output.save(self.out / name)
            display(Markdown(output.to_markdown()))
        else:
            write_text(self.out / f"{name}.md", output)
            display(Markdown(output))

    def read(self, runs: pd.DataFrame, a: str | None = None, *rivals: str, metric: str = "test_accuracy") -> None:
        """Say in words how arm `a` does against each rival, for each model and setting.

        With no rivals named, it is set against every other arm. With no arm named, each is set against the first.
        """
        arms = list(runs.arm.unique())
        known = {*arms, *self.profile.arms}
        for name in {a, *rivals} - {None, *known}:
            raise unknown("arm", name, known)
        matches = [(a, b) for b in rivals or arms if b != a] if a else [(arm, arms[0]) for arm in arms[1:]]
        lines = []
        for first, second in matches:
            both = runs[runs.arm.isin([first, second])]
            keys = [*(key for key in frames.TASK if runs[key].nunique() > 1), *frames.varying(both, frames.TASK)]
            for pair in contrasts.pairs(both[both.arm == first], both[both.arm == second]):
                sentence = contrasts.difference(*pair, metric).sentence(first, second)
                lines.append(f"- {formats.markdown('. '.join(filter(None, [contrasts.place(pair, keys), sentence])))}.")
        display(Markdown("\n".join(lines) or "These runs do not make that comparison."))
