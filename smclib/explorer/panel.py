"""The explorer's controls. Training happens in another process, so they stay alive."""

import base64
import html
import itertools
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import ipywidgets as widgets

from smclib.errors import SMCError
from smclib.explorer.picture import HEIGHT, WIDTH, Picture
from smclib.explorer.scene import MAPS, SAMPLE, Point, Scene, settings_for, settings_of
from smclib.plans import cost
from smclib.recipe import RunConfig
from smclib.registry import MODELS
from smclib.store import Job, Record, Run
from smclib.study.folders import open_store
from smclib.study.worker import Worker

SMALL_GRID = list(itertools.product((0.1, 0.5, 0.9), (1.0, 2.0, 5.0)))


def _plain(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")  # MathJax would read a pair of dollar signs


class Explorer:
    """Display one in a notebook. `settings` are as for `smclib.train`, and hold for every run that it starts."""

    # One training at a time in a kernel. Running the cell again hides the old explorer, but must not lose its worker.
    _training: ClassVar[tuple[Worker, threading.Thread] | None] = None

    def __init__(self, data: Path | str = SAMPLE, runs: Path | str | None = None, **settings: Any) -> None:
        self.stop()
        start = RunConfig.of(method="smc", alpha=settings.pop("alpha", 0.9), tau=settings.pop("tau", 1.5)).settings()
        self._store, self._settings = open_store(runs), settings
        self._drawing, self._updating = threading.RLock(), False
        self._live: list[dict[str, Any]] = []
        self.scene = Scene(self._store, settings_for(str(data), settings))
        self.picture = Picture(self.scene)

        narrow, self.status, self.result = {"width": "auto"}, widgets.HTML(), widgets.HTML()
        offered = {name: settings_of(*source) | settings for name, source in MAPS.items()}
        self._maps = {name: each for name, each in offered.items() if len(Scene(self._store, each).tried) > 1}
        self.maps = widgets.Dropdown(options=list(self._maps), value=None, description="Map", layout={"width": "330px"})
        self.data = widgets.Text(description="Data", placeholder="a folder, a .csv or an .npz", continuous_update=False)
        self.load_button = widgets.Button(description="Load", layout=narrow)
        self.model = widgets.Dropdown(description="Model", layout={"width": "210px"})
        self.noise = widgets.Dropdown(description="Label noise", layout={"width": "170px"})
        self.alpha, alpha_slider = self._dial("alpha", start["alpha"], 0, 1, 0.05)
        self.tau, tau_slider = self._dial("tau", start["tau"], 0.5, 10, 0.25)
        self.train_button = widgets.Button(description="Train", button_style="primary", layout=narrow)
        self.fill_button = widgets.Button(description="Fill a grid", tooltip="Train nine settings", layout=narrow)
        self.stop_button = widgets.Button(description="Stop", layout=narrow)
        self.pick_button = widgets.Button(description="Pick", tooltip="Show its test accuracy and code", layout=narrow)
        # A fixed size, so that swapping the picture moves nothing on the page.
        self.image = widgets.Image(format="png", layout={"width": f"{WIDTH}px", "height": f"{HEIGHT}px"})
        buttons = [self.train_button, self.fill_button, self.stop_button, self.pick_button]
        for button in [*buttons, self.load_button]:
            button.layout.flex = "none"
        self.widget = widgets.VBox([
            widgets.HBox([self.maps, self.data, self.load_button, self.model]),
            widgets.HBox([alpha_slider, self.alpha, tau_slider, self.tau, self.noise]),
            widgets.HBox([*buttons, self.status]),
            self.result,
            self.image,
        ])  # fmt: skip
        self._show_scene()
        self.maps.observe(lambda change: self._open(lambda: self._maps[change.new]), "value")
        self.data.observe(lambda _: self.load(), "value")
        self.model.observe(lambda change: self._change(model=change.new), "value")
        self.noise.observe(lambda change: self._change(label_noise=change.new), "value")
        self.load_button.on_click(lambda _: self.load())
        self.train_button.on_click(lambda _: self.train())
        self.fill_button.on_click(lambda _: self.train(SMALL_GRID))
        self.stop_button.on_click(lambda _: self.stop())
        self.pick_button.on_click(lambda _: self.pick())

    def _dial(self, name: str, value: float, low: float, high: float, step: float) -> tuple[Any, Any]:
        """A box that takes any valid number, and a slider that stretches to reach it."""
        box = widgets.FloatText(value, step=step, layout={"width": "70px"})
        slider = widgets.FloatSlider(min=low, max=high, step=step, description=name, readout=False)

        def follow(number: float) -> None:
            slider.min, slider.max = min(slider.min, number), max(slider.max, number)
            while not round((number - slider.min) / slider.step, 6).is_integer():  # or the browser would round it
                slider.step = slider.step / 10 if slider.step <= 0.01 else 0.01
            slider.value = number

        def typed(change: Any) -> None:
            try:
                RunConfig.of(method="smc", **{name: change.new})
            except SMCError as error:
                box.value = change.old
                self._tell(str(error))
                return
            follow(change.new)
            self.result.value = ""
            self._draw()

        follow(value)
        box.observe(typed, "value")
        slider.observe(lambda change: setattr(box, "value", round(change.new, 12)), "value")
        return box, slider

    @property
    def point(self) -> Point:
        return self.alpha.value, self.tau.value

    def load(self) -> None:
        """Read the data that the box names, as it now stands on the disk."""
        self._open(lambda: settings_for(self.data.value.strip(), self._settings))

    def prepare(self) -> None:
        """Train the sliders' setting and wait for it, so that the picture starts with something in it."""
        self.train().join()

    def train(self, points: list[Point] | None = None) -> threading.Thread:
        """Start these settings, or the sliders' one, after vanilla. A second call while they train starts nothing."""
        if Explorer._training and Explorer._training[1].is_alive():
            return Explorer._training[1]
        runs = [*self.scene.vanilla_runs, *(run for point in points or [self.point] for run in self.scene.runs(point))]
        worker, missing = Worker(), [run for run in runs if self._store.get(run) is None]
        thread = threading.Thread(target=self._follow, args=(worker, missing), daemon=True)
        Explorer._training = worker, thread
        self._enable(busy=True)
        thread.start()
        return thread

    def stop(self) -> None:
        training, Explorer._training = Explorer._training, None
        if training:
            training[0].close()
            training[1].join()

    def pick(self) -> None:
        """Show the test accuracy of the sliders' setting. Nothing else here reads it where there is validation."""
        scene, name = self.scene, "α = {:g}, τ = {:g}".format(*self.point)
        if self.point not in scene.tried:
            self._tell(f"Train {name} first; no result is ever interpolated.")
            return

        def accuracy(records: list[Record]) -> str:
            if not records or not all(record["selected"] for record in records):
                return "diverged" if records else "untrained"
            return f"{fmean(record['selected']['test_accuracy'] for record in records):.2f}%"

        style = "style='font-size: 11px; line-height: 1.25; margin: 0 2em 0 0'"
        code = "".join(
            f"<pre {style}>{_plain(text)}</pre>" for text in (scene.profile(self.point), scene.loop(self.point))
        )
        self.result.value = (
            f"<b>Test accuracy at {name}: {accuracy(scene.tried[self.point])}</b> (vanilla: {accuracy(scene.vanilla)}),"
            " at the best validation epoch. Tuning on after this look would bias it."
            f"<div style='display: flex'>{code}</div>"
        )

    def _follow(self, worker: Worker, runs: list[Run]) -> None:
        ending = "Done." if runs else "That is already stored."
        try:
            for number, run in enumerate(runs, start=1):
                settings, left = run.config.settings(), sum(cost.seconds(each.config) for each in runs[number - 1 :])
                name = "α = {alpha:g}, τ = {tau:g}".format(**settings) if "alpha" in settings else "vanilla"
                name += f" (run {number} of {len(runs)}; about {cost.duration(max(left, 2))} of one CPU core to go)"
                self._tell(f"Starting {name}")
                for event in worker.run(Job(run, threads=self._threads()), self._store):
                    if "epoch" in event:
                        self._live = [*self._live, event["epoch"]]
                        self._draw_live(f"Training {name}: epoch {len(self._live)} of {run.config.epochs}")
                if self._store.get(run) is None:
                    raise SMCError(event.get("cause", "it ended with no record"))
                self._redraw()
        except SMCError as error:
            ending = f"Failed: {error}" if Explorer._training else "Stopped. Train goes on from where it was."
        finally:
            worker.close()
            self._redraw()
            self._tell(ending)
            self._enable(busy=False)

    def _threads(self) -> int | None:
        """The number of threads changes a run's rounding, so the runs of a map all take its baseline's."""
        machine = self.scene.vanilla[0]["machine"] if self.scene.vanilla else {}
        return machine["threads"] if machine.get("device") == "cpu" else None

    def _draw_live(self, message: str) -> None:
        """Draw at most three times a second, so that a slider's move never waits behind the epochs."""
        if time.monotonic() - self._drawn > 0.3:
            self._tell(message)
            self._draw()

    def _change(self, **changes: Any) -> None:
        self._open(lambda: self.scene.settings | changes)

    def _open(self, settings: Callable[[], dict[str, Any]]) -> None:
        """Show another scene. Even finding its settings reads the data, so that too may fail."""
        if self._updating:
            return
        try:
            scene = Scene(self._store, settings())
            self.scene, self.picture = scene, Picture(scene)
        except (SMCError, OSError) as error:
            self._tell(str(error))
            self.train_button.disabled = self.fill_button.disabled = self.pick_button.disabled = True
            return
        self._show_scene()

    def _show_scene(self) -> None:
        """Set every control to the scene's own value, without that counting as the user's choice."""
        config, self._updating = self.scene.config, True
        self.maps.value = next((name for name, each in self._maps.items() if each == self.scene.settings), None)
        self.data.value = str(self.scene.settings["data"])
        self.model.options = list(dict.fromkeys([config.model, *(name for name in MODELS if name != "alexnet")]))
        self.noise.options = [(f"{level:.0%}", level) for level in sorted({0, 0.1, 0.2, 0.3, 0.4, config.label_noise})]
        self.model.value, self.noise.value, self._updating = config.model, config.label_noise, False
        self.result.value = ""
        self._tell("These runs have no validation split, so they are only to be looked at." * self.scene.on_test)
        self._enable(busy=False)
        self._draw()

    def _enable(self, busy: bool) -> None:
        for control in (self.maps, self.data, self.load_button):
            control.disabled = busy
        for control in (self.model, self.noise, self.train_button, self.fill_button):
            control.disabled = busy or self.scene.on_test
        self.stop_button.disabled, self.pick_button.disabled = not busy, self.scene.on_test

    def _tell(self, message: str) -> None:
        self.status.value = _plain(message)

    def _redraw(self) -> None:
        with self._drawing:
            self._live = []
            self.scene.refresh()
            self.picture = Picture(self.scene)
            self._draw()

    def _draw(self) -> None:
        with self._drawing:
            self.image.value = self.picture.png(self.point, self._live)
            self._drawn = time.monotonic()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The widget, with the same picture as a still for wherever widgets do not run."""
        still = {"image/png": base64.b64encode(self.image.value).decode(), "text/plain": "The SMC explorer"}
        return self.widget._repr_mimebundle_(**options) | still
