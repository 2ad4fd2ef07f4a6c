"""One look for every figure: one colour for each method, safe for colour-blind readers."""

import io
import itertools
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from smclib.files import write_bytes

_RC = {
    "font.family": "DejaVu Sans",  # it ships with matplotlib, so every machine draws the same file
    "font.size": 9,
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
    "SMC-2 + Relabel + Mixup": "#CC3311", "ELR + Mixup + EMA": "#EE7733", "Mixup (equal compute)": "#999933",
    "ELR (equal compute)": "#882255",
}  # fmt: skip


def palette(names: Iterable[str]) -> dict[str, str]:
    """A colour for each name: its own if it has one, and otherwise one that is still free."""
    names = list(dict.fromkeys(names))
    spare = dict.fromkeys(list(COLOURS.values())[4:])  # the first four would be taken for vanilla or SMC-2
    free = itertools.cycle([colour for colour in spare if colour not in map(COLOURS.get, names)] or ["black"])
    return {name: COLOURS.get(name) or next(free) for name in names}


def styled() -> Any:
    """A context, or a decorator, that applies the style and leaves the user's own settings alone."""
    return matplotlib.style.context(["default", "seaborn-v0_8-paper", _RC])


@contextmanager
def panels(
    title: str, note: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.6, 2.7), **options: Any
) -> Iterator[tuple[Figure, np.ndarray]]:
    """A grid of axes, each of `size` inches, under a title and above a note, with one legend for them all."""
    rows, columns = max(rows, 1), max(columns, 1)
    width = max(6.4, size[0] * columns)
    note = textwrap.fill(note, int(width * 17.5), break_on_hyphens=False)
    with styled():
        figure = Figure((width, size[1] * rows + 0.6 + 0.13 * note.count("\n")), layout="constrained")
        figure.suptitle(textwrap.fill(title, int(width * 12), break_on_hyphens=False), fontweight="bold", fontsize=10)
        figure.supxlabel(note, fontsize=7, color="#444444", x=0.01, ha="left")
        axes = figure.subplots(rows, columns, squeeze=False, **options)
        yield figure, axes
        entries: dict[str, Any] = {}
        for ax in axes.flat:
            entries |= {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
            if legend := ax.get_legend():
                legend.remove()
            if not any(other.has_data() for other in ax.get_shared_y_axes().get_siblings(ax)):
                ax.tick_params(left=False, labelleft=False)
        if entries:
            figure.legend(list(entries.values()), list(entries), loc="outside right center")
            figure.set_figwidth(width + 0.7 + 0.065 * max(map(len, entries)))


def rendered(figure: Figure, kind: str = "png") -> bytes:
    """The figure's file, with no timestamp in it. A PNG carries its title and note as text, for the report."""
    words = {"Title": figure.get_suptitle(), "Description": figure.get_supxlabel(), "Software": None}
    metadata = words if kind == "png" else {"CreationDate": None, "Creator": None, "Producer": None}
    with styled():
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=150, metadata=metadata)
    return buffer.getvalue()


def save(figure: Figure, stem: Path) -> bytes:
    """Write the figure as PNG and PDF, and return the PNG."""
    png = rendered(figure)
    figure.set_layout_engine("none")  # it is laid out now, and that is half the cost of drawing
    write_bytes(stem.with_name(f"{stem.name}.png"), png)
    write_bytes(stem.with_name(f"{stem.name}.pdf"), rendered(figure, "pdf"))
    return png
