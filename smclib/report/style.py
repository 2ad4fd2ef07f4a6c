"""One look for every figure: one colour for each method, safe for colour-blind readers, with marks that print."""

import io
import textwrap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smclib.files import replacing

_RC = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper"),
    "font.family": "DejaVu Sans",  # it ships with matplotlib, so every machine draws the same file
    "text.parse_math": False,  # a dollar sign in a class name is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
# Okabe and Ito's colours, then Paul Tol's.
COLOURS = {
    "Vanilla": "#777777", "Vanilla (equal compute)": "#222222", "SMC-2": "#0072B2", "SMC-2 (shared views)": "#56B4E9",
    "LSR": "#E69F00", "DLB": "#009E73", "SAM": "#CC79A7", "SoftTarget": "#D55E00", "Mixup": "#999933",
    "ELR": "#882255", "SMC-2 + SAM": "#332288", "Dropout": "#117733", "SMC-2 (same step)": "#44AA99",
    "Shrinking weight only": "#DDAA33", "SMC-2 (KL × τ²)": "#AA4499", "SMC-3": "#004488",
}  # fmt: skip
_MARKERS = "oXs^vPD*p<>hd8Ho"
_DASHES = ("--", ":", "-", "-.")


def look(arm: str, **changes: Any) -> dict[str, Any]:
    names = list(COLOURS)
    index = names.index(arm) if arm in names else 4 + zlib.crc32(arm.encode()) % (len(names) - 4)
    dashes = "-" if arm == "SMC-2" else _DASHES[index % 4]
    return {"color": COLOURS[names[index]], "marker": _MARKERS[index], "linestyle": dashes} | changes


def styled() -> Any:
    """A context, or a decorator, that applies the style and leaves the user's own settings alone."""
    return mpl.rc_context(_RC)


@contextmanager
def panels(
    title: str, note: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.6, 2.7), **options: Any
) -> Iterator[tuple[Figure, np.ndarray]]:
    """A grid of axes, each of `size` inches, under a title and above a note, with one legend for them all."""
    rows, columns = max(rows, 1), max(columns, 1)
    width = max(6.4, size[0] * columns)
    note = textwrap.fill(note, int(width * 17.5))
    with styled():
        figure = Figure((width, size[1] * rows + 0.6 + 0.13 * note.count("\n")), layout="constrained")
        figure.suptitle(textwrap.fill(title, int(width * 12)), fontweight="bold", fontsize=10)
        figure.supxlabel(note, fontsize=7, color="#444444", x=0.01, ha="left")
        axes = figure.subplots(rows, columns, squeeze=False, **options)
        yield figure, axes
        entries = {
            label: handle for ax in axes.flat for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
        }
        if entries:
            figure.legend(entries.values(), entries.keys(), loc="outside right center")
            figure.set_figwidth(width + 0.7 + 0.065 * max(map(len, entries)))
        for ax in axes.flat:
            if not ax.has_data():
                ax.text(0.5, 0.5, "no finished run", transform=ax.transAxes, ha="center", color="#777777")
            if not any(other.has_data() for other in ax.get_shared_y_axes().get_siblings(ax)):
                ax.tick_params(left=False, labelleft=False)


def absence(runs: pd.DataFrame) -> str:
    """What to write where runs should have been drawn."""
    if diverged := (runs.status == "diverged").sum():
        return f"{diverged} diverged"
    return "no record" if len(runs) and (runs.status == "missing").all() else ""


def mark_absence(ax: Axes, runs: pd.DataFrame, x: float) -> None:
    if words := absence(runs):
        colour = "#777777" if words == "no record" else "#CC3311"
        ax.text(
            x, 0.02, words, transform=ax.get_xaxis_transform(), rotation=90, ha="center", fontsize=6.5, color=colour
        )


def rendered(figure: Figure, kind: str = "png") -> bytes:
    """The figure's file, with no timestamp in it."""
    buffer = io.BytesIO()
    metadata = {"Software": None} if kind == "png" else {"CreationDate": None, "Creator": None, "Producer": None}
    with styled():
        figure.savefig(buffer, format=kind, dpi=170, metadata=metadata)
    return buffer.getvalue()


def save(figure: Figure, stem: Path) -> bytes:
    """Write the figure as PNG and PDF, and return the PNG."""
    png = rendered(figure)
    figure.set_layout_engine("none")  # it is laid out now, and that is half the cost of drawing
    for kind, content in (("png", png), ("pdf", rendered(figure, "pdf"))):
        with replacing(stem.with_name(f"{stem.name}.{kind}")) as file:
            file.write(content)
    return png
