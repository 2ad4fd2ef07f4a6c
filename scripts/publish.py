"""Bring what is committed into line with the records: results/, figures/, the notebooks and the README."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

from smclib.plans.profile import Profile
from smclib.report import frames, tables
from smclib.store import Store, results_file
from smclib.study.chapters import execute

ROOT = Path(__file__).resolve().parents[1]


def store(executed: Path, messages: bool) -> None:
    """Put the notebook in notebooks/ with its outputs, and nothing that belongs to one machine or one execution."""
    notebook = nbformat.read(executed, as_version=4)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), start=1):
        cell.execution_count = count
        dropped = ("stderr",) if messages else ("stderr", "stdout")
        cell.outputs = [output for output in cell.outputs if output.get("name") not in dropped]
        for output in cell.outputs:
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
            if "execution_count" in output:
                output.execution_count = count
        cell.outputs = [output for output in cell.outputs if not _is_progress_bar(output)]
    nbformat.write(notebook, ROOT / "notebooks" / executed.name)


def _is_progress_bar(output: nbformat.NotebookNode) -> bool:
    """A widget that has no picture to stand in for it."""
    return output.output_type == "display_data" and output.data.keys() == {"text/plain"}


def papers_cells(published: Path) -> str:
    """The opening of the README's findings: each cell of the paper's tables that has a record, beside the paper's."""
    profile = Profile("paper")
    cells = profile.select(["table1", "table2", "table3", "table4"])
    with tempfile.TemporaryDirectory() as empty:  # only what is published counts
        runs = frames.results(profile.name, cells, Store(empty, published))
    begun = [seeds.id for seeds in frames.repeats(runs) if seeds.record.notna().any()]
    if not begun:
        return "No run of the paper's own protocol has a record yet, so every finding here is at a small scale.\n"
    runs = runs[runs.id.isin([run for seeds in begun for run in seeds])]
    table = tables.arms(runs, "The paper's own protocol: our cells beside the paper's", with_paper=True)
    return (
        f"{table.to_markdown()}\n"
        "One seed can agree or disagree with a cell, but cannot settle a claim. "
        "[Table 1](figures/paper/table1.md) and [the verdicts](figures/paper/verdicts.md) mark what is missing.\n"
    )


def quote(readme: Path, name: str, text: str) -> None:
    mark = f"<!-- {name} -->"
    before, _, after = readme.read_text().split(mark)
    readme.write_text(f"{before}{mark}\n{text}{mark}{after}")


def main(runs: Path) -> None:
    os.chdir(ROOT)
    for profile in ("small", "paper"):
        subprocess.check_call([sys.executable, "-m", "smclib", "export", profile, "--runs", runs])
    with tempfile.TemporaryDirectory() as scratch:
        for profile in (name for name in ("small", "paper") if results_file(name).exists()):
            # An empty runs folder, so that the figures come from the published records alone.
            command = ["reproduce", profile, "--no-train", "--runs", scratch]
            subprocess.check_call([sys.executable, "-m", "smclib", *command])
        primary = Path("figures/small/primary.md").read_text().splitlines(keepends=True)
        quote(Path("README.md"), "primary", "".join(line for line in primary if line.startswith("|")))
        quote(Path("README.md"), "paper", papers_cells(results_file("paper")))
        for path in sorted(Path("notebooks").glob("*.ipynb")):
            if (drawn := Path("figures/small/notebooks") / path.name).exists():
                store(drawn, messages=True)
            else:  # the explorer and "your data", which use the embedded sample and say where they trained
                execute([path], Path(scratch), {})
                store(Path(scratch) / path.name, messages=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=ROOT / "runs", help="the folder with the records to publish")
    main(parser.parse_args().runs.resolve())
