"""What a notebook works with: a profile, its results, and a place for its figures and tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from IPython.display import Image, Markdown, display

from smclib.files import workspace
from smclib.plans.profile import Profile, distinct
from smclib.report import contrasts, formats, frames
from smclib.store import Store, results_file
from smclib.study.launch import launch

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Study:
    def __init__(
        self,
        profile: str = "demo",
        overrides: Mapping[str, Any] | None = None,
        runs: Path | str | None = None,
        out: Path | str | None = None,
        train: bool = True,
    ) -> None:
        self.profile = Profile(profile, overrides)
        self.store = Store(runs, results_file(self.profile.name))
        self.out = Path(out or workspace() / "figures" / self.profile.name)
        self.train = train

    def results(self, *experiments: str) -> pd.DataFrame:
        """A row for each run of these experiments, or of all. Runs with no record are trained first."""
        cells = [cell for cell in self.profile.cells if not experiments or cell.experiment in experiments]
        if self.train:
            launch(distinct(cells), self.store)
        return frames.results(self.profile.name, cells, self.store)

    def show(self, name: str, output: "Figure | formats.Table") -> None:
        """Display a figure or a table, and write it to the output folder under `name`."""
        if isinstance(output, formats.Table):
            output.save(self.out / name)
            display(Markdown(output.to_markdown()))
        else:
            from smclib.report import style  # a notebook of tables need not wait for the plotting libraries

            display(Image(style.save(output, self.out / name), width=round(90 * output.get_figwidth())))

    def read(
        self, runs: pd.DataFrame, a: str, *rivals: str, metric: str = "test_accuracy", resample: bool = False
    ) -> None:
        """Say in words how arm `a` does against each rival, at each level of label noise."""
        lines = []
        for level, part in runs.groupby("label_noise"):
            lead = f"{frames.noise_label(level)}. " if runs.label_noise.any() else ""
            for rival in (rival for rival in rivals if {a, rival} <= set(part.arm)):
                sentence = contrasts.between(part, a, rival, metric).sentence(a, rival, resample)
                lines.append(f"- {formats.markdown(lead + sentence)}.")
        display(Markdown("\n".join(lines) or "This profile does not make that comparison."))
