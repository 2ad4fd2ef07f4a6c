"""The explorer's picture. What a slider cannot change is drawn once; a move redraws only the rest, on top."""

import io
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from scipy.special import softmax

from smclib.explorer.scene import Point, Scene
from smclib.report.figures import draw_weights
from smclib.report.frames import data_label, model_label, noise_label
from smclib.report.style import COLOURS, styled
from smclib.store import Record

WIDTH, HEIGHT = 1000, 560
_BLUE, _GREY, _LIVE = COLOURS["SMC-2"], COLOURS["Vanilla"], COLOURS["SoftTarget"]


def _curve(history: list[dict[str, Any]]) -> tuple[list[int], list[float]]:
    return [entry["epoch"] for entry in history], [entry["val_accuracy"] for entry in history]


def _best(record: Record) -> str:
    return f"{record['selected']['val_accuracy']:.1f}" if record["selected"] else "diverged"


class Picture:
    @styled()
    def __init__(self, scene: Scene) -> None:
        self.scene, self.logits = scene, scene.logits()
        self.figure = Figure((WIDTH / 100, HEIGHT / 100), dpi=100)
        self.canvas = FigureCanvasAgg(self.figure)
        top = self.figure.add_gridspec(1, 3, left=0.06, right=0.985, top=0.9, bottom=0.55, wspace=0.27)
        self.weights, self.map, self.curves = (self.figure.add_subplot(place) for place in (top[0], top[1], top[2]))
        config = scene.config
        self.figure.text(
            0.01, 0.012,
            f"{data_label(config.data)}, {model_label(config.model)}, {noise_label(config.label_noise).lower()}, "
            f"{config.epochs} epochs, seed {config.seed}. Accuracies are on a validation split of the training data"
            f"{', noisy labels and all' if config.label_noise else ''}.",
            color="#444444", fontsize=8,
        )  # fmt: skip
        lines = draw_weights(self.weights, 0)
        self.weights.legend(loc="center left", fontsize=8)
        for line in lines:
            line.remove()
        self._draw_map()
        self._draw_curves()
        self.bars = self._draw_examples()
        self.canvas.draw()
        self._background = self.canvas.copy_from_bbox(self.figure.bbox)

    def _draw_map(self) -> None:
        ax = self.map
        ax.set(xlim=(-0.07, 1.07), yscale="log", ylim=(0.4, 13), xlabel="α", ylabel="τ")
        ax.set_title("Tried so far: best validation accuracy (%)")
        ax.set_yticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
        ax.minorticks_off()
        for point, record in self.scene.tried.items():
            ax.plot(*point, "o", color=_BLUE)
            ax.annotate(_best(record), point, (0, 8), textcoords="offset points", ha="center", fontsize=7)

    def _draw_curves(self) -> None:
        ax, vanilla = self.curves, self.scene.vanilla
        ax.set(xlim=(0, self.scene.config.epochs), xlabel="Epoch", ylabel="Validation accuracy (%)")
        records = filter(None, [vanilla, *self.scene.tried.values()])
        values = [value for record in records for value in _curve(record["history"])[1]]
        ax.set_ylim((max(0, min(values) - 3), min(100, max(values) + 5)) if values else (0, 100))
        name = f"Vanilla (best {_best(vanilla)})" if vanilla else "Vanilla (not trained yet)"
        ax.plot(*_curve(vanilla["history"] if vanilla else []), "--", color=_GREY, label=name)
        ax.plot([], [], color=_BLUE, label="SMC-2, nearest stored run")
        ax.plot([], [], color=_LIVE, label="In training")
        ax.legend(loc="lower right", fontsize=8)

    def _draw_examples(self) -> list[tuple[Axes, np.ndarray]]:
        """Each image, above its likeliest classes. Tau changes their bars but never their order."""
        grid = self.figure.add_gridspec(2, 6, left=0.085, right=0.985, top=0.365, bottom=0.085, wspace=1.0, hspace=0.08)
        bars = []
        for column, (picture, label) in enumerate(zip(self.scene.pictures, self.scene.labels, strict=True)):
            ax = self.figure.add_subplot(grid[0, column])
            ax.imshow(picture)
            ax.set_axis_off()
            ax.set_title(f"Label: {self._name(label)}", fontsize=8, pad=2)
            if self.logits is not None:
                likeliest = np.argsort(-self.logits[column])[:4]
                ax = self.figure.add_subplot(grid[1, column], xlim=(0, 1), ylim=(len(likeliest) - 0.4, -0.6))
                ax.set_yticks(range(len(likeliest)), map(self._name, likeliest))
                ax.set_xticks([0, 1])
                ax.tick_params(labelsize=7, length=2, pad=1)
                bars.append((ax, likeliest))
        return bars

    def _name(self, label: int) -> str:
        name = self.scene.classes[label]
        return name if len(name) <= 13 else f"{name[:12]}…"

    @styled()
    def png(self, point: Point, live: list[dict[str, Any]]) -> bytes:
        alpha, tau = point
        moving: list[Artist] = [*draw_weights(self.weights, alpha)]
        moving += self.map.plot(*point, "+", color="black", markersize=13, markeredgewidth=1.5)
        moving += self.curves.plot(*_curve(live), color=_LIVE, linewidth=1.8)
        title = "No SMC run is stored yet"
        if nearest := self.scene.nearest(point):
            record = self.scene.tried[nearest]
            kind = "Stored run at this setting" if nearest == point else "Nearest stored run"
            title = f"{kind}:\nα = {nearest[0]:g}, τ = {nearest[1]:g} (best {_best(record)})"
            moving += self.curves.plot(*_curve(record["history"]), color=_BLUE)
            moving += self.map.plot(*nearest, "o", markersize=11, markerfacecolor="none", color=_BLUE)
        for ax, words in ((self.weights, f"Loss weights at α = {alpha:g}"), (self.curves, title)):
            moving.append(ax.text(0.5, 1.04, words, transform=ax.transAxes, ha="center"))
        heading = "Press Train to see a network's soft labels"
        if self.logits is not None:
            heading = f"Soft labels at τ = {tau:g}, from the trained vanilla network"
            for (ax, likeliest), shares in zip(self.bars, softmax(self.logits / tau, axis=1), strict=True):
                moving.append(ax.hlines(range(len(likeliest)), 0, shares[likeliest], color=_BLUE, linewidth=8))
        moving.append(self.figure.text(0.5, 0.415, heading, ha="center"))

        self.canvas.restore_region(self._background)
        for artist in moving:
            self.figure.draw_artist(artist)
            artist.remove()
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB").save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
