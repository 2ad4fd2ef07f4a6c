"""Bring what is committed into line with the records: results/small, figures/small, the notebooks and the README."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

from smclib.study.chapters import execute

ROOT = Path(__file__).resolve().parents[1]


def store(executed: Path) -> None:
    """Put the notebook in notebooks/ with its outputs, and nothing that belongs to one machine or one execution."""
    notebook = nbformat.read(executed, as_version=4)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), start=1):
        cell.execution_count = count
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
            if "execution_count" in output:
                output.execution_count = count
    nbformat.write(notebook, ROOT / "notebooks" / executed.name)


def quote_primary_contrasts() -> None:
    readme, table = ROOT / "README.md", (ROOT / "figures" / "small" / "primary.md").read_text()
    before, _, after = readme.read_text().split("<!-- primary -->")
    grid = "".join(line for line in table.splitlines(keepends=True) if line.startswith("|"))
    readme.write_text(f"{before}<!-- primary -->\n{grid}<!-- primary -->{after}")


if __name__ == "__main__":
    os.chdir(ROOT)
    for command in (["export", "small"], ["reproduce", "small", "--no-train"]):
        subprocess.check_call([sys.executable, "-m", "smclib", *command])
    quote_primary_contrasts()
    drawn = {path.name: path for path in (ROOT / "figures" / "small" / "notebooks").glob("*.ipynb")}
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
            if path.name not in drawn:  # the explorer and "your data" train on the embedded sample
                execute([path], Path(scratch), {})
            store(drawn.get(path.name, Path(scratch) / path.name))
