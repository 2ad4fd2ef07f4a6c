"""A table as CSV, Markdown and LaTeX. In each, text stays text."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from smclib.errors import printable
from smclib.files import write_text

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "–": "--", "−": "$-$"}
    | {"±": r"$\pm$", "×": r"$\times$", "τ": r"$\tau$", "α": r"$\alpha$", "²": "$^2$"}
)


def markdown(text: object) -> str:
    """Write Markdown's special characters as entities. A bracket is special only where it could make a link."""
    return re.sub(r"[\\`*_<>|$&~\n\r]|\](?=[(\[:])", lambda found: f"&#{ord(found[0])};", str(text))


def markdown_grid(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """A table of cells that are already Markdown."""
    first, *rest = (f"| {' | '.join(line)} |" for line in [head, *lines])
    return "\n".join([first, "|" + "---|" * len(head), *rest])


def latex(text: object) -> str:
    return str(text).translate(_LATEX)


def spreadsheet(value: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-=+@]", value) else value


class Table(NamedTuple):
    title: str
    shown: pd.DataFrame  # text, for people
    numbers: pd.DataFrame  # for programs
    note: str

    def _escaped(self, escape: Callable[[object], str]) -> pd.DataFrame:
        return self.shown.fillna("").map(escape).rename(columns=escape)

    def to_markdown(self) -> str:
        cells = self._escaped(markdown)
        grid = [markdown_grid(cells.columns, cells.to_numpy()), ""] if len(cells) else []
        return "\n".join([f"**{markdown(self.title)}**", "", *grid, markdown(self.note), ""])

    def to_text(self) -> str:
        return f"{self.title}\n{self._escaped(printable).to_string(index=False)}\n{self.note}"

    def to_latex(self) -> str:
        return "\n".join([
            "% Needs the booktabs and graphicx packages.",
            r"\begin{table}", r"\centering", rf"\caption{{{latex(self.title)}. {latex(self.note)}}}",
            r"\resizebox{\linewidth}{!}{%", self._escaped(latex).to_latex(index=False) + "}", r"\end{table}", "",
        ])  # fmt: skip

    def to_csv(self) -> str:
        numbers = self.numbers.round(4).assign(note=self.note)
        return numbers.map(spreadsheet).to_csv(index=False, lineterminator="\n")

    def save(self, stem: Path) -> None:
        for suffix, text in (("csv", self.to_csv()), ("md", self.to_markdown()), ("tex", self.to_latex())):
            write_text(stem.with_name(f"{stem.name}.{suffix}"), text)
