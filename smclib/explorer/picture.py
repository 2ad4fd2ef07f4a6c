"""The explorer's picture. What a slider cannot change is drawn once; a move redraws only the rest, on top."""

import io
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from scipy.special import softmax

from smclib.explorer.scene import Point, Scene
from smclib.report.frames import TASK, label
from smclib.report.style import COLOURS, styled
from smclib.smc import kl_share
from smclib.store import EXAMPLES

WIDTH, HEIGHT = 920, 450
_BLUE, _GREY, _RED = COLOURS["SMC-2"], COLOURS["Vanilla"], COLOURS["SoftTarget"]


def short_names(names: list[str], width: int = 20) -> list[str]:
    """Class names that fit the picture and still differ from each other."""
    while max(map(len, names), default=0) > width and len({name[:4] for name in names}) == 1:
        names = [name[1:] for name in names]  # a start that they all share says nothing
    cut = [name if len(name) <= width else f"{name[: width // 2]}…{name[-width // 2 + 1 :]}" for name in names]
    return [name if cut.count(name) == 1 else f"{name} #{number}" for number, name in enumerate(cut)]


class Picture:
    @styled()
    def __init__(self, scene: Scene) -> None:
        self.scene, self.split = scene, "test" if scene.on_test else "validation"
        self.figure = Figure((WIDTH / 100, HEIGHT / 100), dpi=100)
        self.canvas = FigureCanvasAgg(self.figure)
        top = {"left": 0.055, "right": 0.985, "bottom": 0.46, "top": 0.905, "wspace": 0.25}
        self.map, self.curves, self.weights = self.figure.subplots(1, 3, width_ratios=(7, 6, 5), gridspec_kw=top)
        task = ", ".join(label(key, getattr(scene.config, key)) for key in TASK)
        seeds = f"seed{'s' * (len(scene.seeds) > 1)} {', '.join(map(str, scene.seeds))}"
        source = "on a validation split of the training data, with its labels as given"
        source = f"means over the classes, {source}" if scene.config.balance else source
        source = "test scores, which are no way to choose a setting" if scene.on_test else source
        task += f", {scene.config.train_size:,} images" if scene.config.train_size else ""
        note = f"{task}, {scene.config.epochs} epochs, {seeds}. Accuracies are {source}."
        self.figure.text(0.01, 0.012, note, color="#444444", fontsize=7.5)
        self.weights.set(xlabel="Share of training done", ylabel="Weight in the loss", xlim=(0, 1), ylim=(-0.02, 1.02))
        self.weights.plot([], "--", color=_GREY, label="Labels")
        self.weights.plot([], color=_BLUE, label="Teachers")
        self.weights.legend(loc="center left", fontsize=8, handlelength=1.2)
        self._draw_map()
        self._draw_curves()
        self.bars = self._draw_examples()
        self.canvas.draw()
        self._background = self.canvas.copy_from_bbox(self.figure.bbox)

    def _draw_map(self) -> None:
        """A column for each alpha that was tried and a row for each tau, so that no two cells overlap."""
        ax, scene = self.map, self.scene
        self.alphas, self.taus = (sorted({point[axis] for point in scene.tried}) for axis in (0, 1))
        kind = "Test accuracy, last epoch" if scene.on_test else "Best validation accuracy"
        ax.set_title(f"{kind} (%); ★ is the highest\nBlue is above vanilla, and red below", fontsize=9)
        ax.set(xlabel="α", ylabel="τ")
        ax.set_xticks(range(len(self.alphas)), map("{:g}".format, self.alphas), rotation=90 * (len(self.alphas) > 8))
        ax.set_yticks(range(len(self.taus)), map("{:g}".format, self.taus))
        if not scene.tried:
            ax.text(0.5, 0.5, "Press Train, or Fill a grid", ha="center", color=_GREY)
            return
        scores = np.array([[scene.score(scene.tried.get((a, t), [])) for a in self.alphas] for t in self.taus])
        gains = scores - scene.score(scene.vanilla)
        limit = max(5, 1.5 * np.abs(np.nan_to_num(gains)).max())  # pale enough to read, and small gaps look small
        ax.imshow(gains, cmap="RdBu", vmin=-limit, vmax=limit, origin="lower", aspect="auto")
        roomy = len(self.alphas) <= 8 and len(self.taus) <= 14
        for point in scene.tried:
            x, y = self._cell(point)
            words = ("×" if np.isnan(scores[y, x]) else f"{scores[y, x]:.1f}") if roomy else ""
            star = "★" if scores[y, x] == np.nan_to_num(scores).max() else ""
            ax.text(x, y, star + words, ha="center", va="center", fontsize=8 if len(self.alphas) <= 6 else 6.5)

    def _cell(self, point: Point) -> tuple[int, int]:
        return self.alphas.index(point[0]), self.taus.index(point[1])

    def _curve(self, histories: list[list[dict[str, Any]]]) -> tuple[np.ndarray, np.ndarray]:
        values = self.scene.curve(histories)
        return np.arange(1, len(values) + 1), values

    def _draw_curves(self) -> None:
        ax, scene = self.curves, self.scene
        ax.set(xlim=(0, scene.config.epochs), xlabel="Epoch", ylabel=f"{self.split.capitalize()} accuracy (%)")
        epochs, self.baseline = self._curve([r["history"] for r in scene.vanilla])
        curves = [scene.curve([r["history"] for r in records]) for records in scene.tried.values()]
        values = np.concatenate([self.baseline, *curves])
        ax.set_ylim((max(0, values.min() - 3), min(100, values.max() + 3)) if len(values) else (0, 100))
        score = f"{scene.score(scene.vanilla):.1f}".replace("nan", "diverged") if scene.vanilla else "not trained yet"
        ax.plot(epochs, self.baseline, "--", color=_GREY, label=f"Vanilla: {score}")
        ax.plot([], color=_BLUE, label="SMC, the outlined cell")
        ax.plot([], color=_RED, label="In training")
        ax.legend(loc="lower right", fontsize=8)

    def _draw_examples(self) -> list[tuple[Axes, np.ndarray, np.ndarray]]:
        """Each image, above its likeliest classes. Tau changes their bars but never their order."""
        if self.scene.on_test:
            return []
        classes, examples = self.scene.examples()
        names, bars = short_names(classes), []
        grid = self.figure.add_gridspec(2, EXAMPLES, left=0.02, right=0.985, bottom=0.06, top=0.3, wspace=0.12)
        for column, (picture, given, true) in enumerate(examples):
            ax = self.figure.add_subplot(grid[0, column], anchor="W")
            ax.imshow(picture)
            ax.set_axis_off()
            words = names[given] if given == true else f"{names[given]}\n(corrupted from\n{names[true]})"
            colour = "black" if given == true else _RED
            ax.text(1.08, 0.5, f"Label:\n{words}", transform=ax.transAxes, va="center", fontsize=6.5, color=colour)
        selected = self.scene.vanilla and self.scene.vanilla[0]["selected"]
        for column, logits in enumerate(np.array(selected["example_logits"]) if selected else []):
            likeliest = np.argsort(-logits)[:4]
            ax = self.figure.add_subplot(grid[1, column], xlim=(0, 1), ylim=(3.6, -0.6), xticks=[], yticks=[])
            ax.spines["bottom"].set_visible(False)
            for row, index in enumerate(likeliest):
                ax.text(0.02, row, names[index], va="center", fontsize=7)
            bars.append((ax, logits, likeliest))
        return bars

    @styled()
    def png(self, point: Point, live: list[dict[str, Any]]) -> bytes:
        (alpha, tau), scene, progress = point, self.scene, np.linspace(0, 1, 51)
        shares = np.array([kl_share(alpha, done) for done in progress])
        moving: list[Artist] = [*self.weights.plot(progress, 1 - shares, "--", color=_GREY)]
        moving += self.weights.plot(progress, shares, color=_BLUE)
        moving += self.curves.plot(*self._curve([live]), color=_RED, linewidth=1.8)
        title = "No SMC run is stored yet"
        if nearest := scene.nearest(point):
            score, (x, y) = scene.score(scene.tried[nearest]), self._cell(nearest)
            gain = score - scene.score(scene.vanilla)
            title = "This setting" if nearest == point else "Nearest stored setting"
            title += ": α = {:g}, τ = {:g}\n".format(*nearest)
            title += "It diverged" if np.isnan(score) else f"{score:.1f}%"
            epochs, curve = self._curve([r["history"] for r in scene.tried[nearest]])
            if not np.isnan(gain):
                title += f", {gain:+z.1f} on vanilla"
                title += f" ({curve[-1] - self.baseline[-1]:+z.1f} at the last epoch)" * (not scene.on_test)
            moving += self.curves.plot(epochs, curve, color=_BLUE)
            moving.append(self.map.add_artist(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, lw=2, clip_on=False)))
        for ax, words in ((self.weights, f"Loss weights at α = {alpha:g}"), (self.curves, title)):
            moving.append(ax.text(0.5, 1.04, words, transform=ax.transAxes, ha="center"))
        for ax, logits, likeliest in self.bars:
            shares = softmax(logits / tau)[likeliest]
            moving.append(ax.hlines(range(len(likeliest)), 0, shares, color=_BLUE, linewidth=8, alpha=0.35))
        if self.bars:
            heading = f"The vanilla network's soft labels for validation images, at τ = {tau:g}"
            moving.append(self.figure.text(0.5, 0.32, heading, ha="center"))

        self.canvas.restore_region(self._background)
        for artist in moving:
            self.figure.draw_artist(artist)
            artist.remove()
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB").save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
