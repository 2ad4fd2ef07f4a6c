"""The explorer's controls. Training happens in another process, so they stay alive."""

import base64
import html
import threading
import time
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from smclib.errors import SMCError
from smclib.explorer.picture import HEIGHT, WIDTH, Picture
from smclib.explorer.scene import Point, Scene
from smclib.plans import cost
from smclib.registry import MODELS
from smclib.store import Job, Run, Store
from smclib.study.launch import launch
from smclib.study.worker import Worker


class Explorer:
    """Display one in a notebook. `settings` are as for `smclib.train`, and hold for every run that it starts."""

    def __init__(self, data: Path | str = "fashion-sample", runs: Path | str | None = None, **settings: Any) -> None:
        self._store, self._settings = Store(runs), settings
        self._drawing = threading.RLock()
        self._worker: Worker | None = None
        self._live: list[dict[str, Any]] = []
        self.scene = Scene(self._store, settings | {"data": str(data)})
        self.picture, config = Picture(self.scene), self.scene.config

        self.alpha = widgets.FloatSlider(settings.get("alpha", 0.9), min=0, max=1, step=0.05, description="alpha")
        self.tau = widgets.FloatSlider(settings.get("tau", 1.5), min=0.5, max=10, step=0.25, description="tau")
        self.data = widgets.Combobox(
            value=str(data), options=["fashion-sample", "cifar10", "cifar100"], description="Data",
            placeholder="a name, a folder or an .npz file", continuous_update=False,
        )  # fmt: skip
        models = dict.fromkeys([config.model, *(name for name in MODELS if name != "alexnet")])
        self.model = widgets.Dropdown(options=list(models), description="Model")
        levels = [(f"{level:.0%}", level) for level in sorted({0, 0.1, 0.2, 0.3, 0.4, config.label_noise})]
        self.noise = widgets.Dropdown(options=levels, value=config.label_noise, description="Label noise")
        self.train_button = widgets.Button(description="Train", button_style="primary")
        self.stop_button = widgets.Button(description="Stop", disabled=True)
        self.pick_button = widgets.Button(description="Pick this setting", tooltip="Show its test accuracy and code")
        self.status, self.result = widgets.HTML(), widgets.HTML()
        # A fixed size, so that swapping the picture moves nothing on the page.
        frame = widgets.Layout(width=f"{WIDTH}px", height=f"{HEIGHT}px", object_fit="contain", object_position="top")
        self.image = widgets.Image(format="png", layout=frame)
        self.widget = widgets.VBox([
            widgets.HBox([self.data, self.model, self.noise]),
            widgets.HBox([self.alpha, self.tau]),
            widgets.HBox([self.train_button, self.stop_button, self.pick_button, self.status]),
            self.image,
            self.result,
        ])  # fmt: skip
        for slider in (self.alpha, self.tau):
            slider.observe(lambda _: self._draw(), "value")
        for choice in (self.data, self.model, self.noise):
            choice.observe(lambda _: self._choose(), "value")
        self.train_button.on_click(lambda _: self.train())
        self.stop_button.on_click(lambda _: self.stop())
        self.pick_button.on_click(lambda _: self.pick())
        self._draw()

    @property
    def point(self) -> Point:
        return round(self.alpha.value, 4), round(self.tau.value, 4)

    def prepare(self) -> None:
        """Train vanilla and the sliders' setting now, unless they are stored, so that the picture starts full."""
        launch([self.scene.vanilla_run, self.scene.run(self.point)], self._store)
        self._redraw()

    def train(self) -> threading.Thread:
        """Start the sliders' setting, after vanilla if that is not stored yet."""
        runs = [run for run in (self.scene.vanilla_run, self.scene.run(self.point)) if self._store.get(run) is None]
        self._worker = Worker()
        self._set_busy(True)
        thread = threading.Thread(target=self._follow, args=(self._worker, runs), daemon=True)
        thread.start()
        return thread

    def stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def pick(self) -> None:
        """Show the test accuracy of the sliders' setting: the only place where the explorer reads the test set."""
        record, name = self.scene.tried.get(self.point), "α = {:g}, τ = {:g}".format(*self.point)
        if record is None:
            self._tell(f"Train {name} first; no result is ever interpolated.")
            return
        ours, vanilla = (
            f"{each['selected']['test_accuracy']:.2f}%"
            if each and each["selected"]
            else "diverged"
            if each
            else "untrained"
            for each in (record, self.scene.vanilla)
        )
        self.result.value = (
            f"<b>Test accuracy at {name}: {ours}</b> (vanilla: {vanilla}), at the best validation epoch of one seed. "
            "Tuning on after this look would bias it; <code>smc compare</code> tests a setting over seeds."
            f"<pre style='line-height: 1.3'>{html.escape(self.scene.recipe(self.point))}</pre>"
        )

    def _follow(self, worker: Worker, runs: list[Run]) -> None:
        ending = "Done." if runs else "That setting is already stored."
        try:
            for run in runs:
                config, self._live = run.config, []
                name = f"α = {config.alpha:g}, τ = {config.tau:g}" if config.method == "smc" else "vanilla"
                self._tell(f"Starting {name}: about {cost.duration(cost.seconds(config))} of one CPU core.")
                for event in worker.run(Job(run), self._store):
                    if event.get("outcome") == "failed":
                        raise SMCError(event["cause"])
                    if "epoch" in event:
                        self._live = [*self._live, event["epoch"]]
                        self._draw_live(f"Training {name}: epoch {len(self._live)} of {config.epochs}")
                self._live = []
                self._redraw()
        except SMCError as error:
            ending = (
                f"Failed: {error}" if self._worker is worker else "Stopped. Train resumes from the last checkpoint."
            )
        finally:
            worker.close()
            self._live = []
            self._redraw()
            self._tell(ending)
            self._set_busy(False)

    def _draw_live(self, message: str) -> None:
        """Epochs can come faster than pictures are worth drawing, and the sliders must not queue behind them."""
        if time.monotonic() - self._drawn > 0.3:
            self._tell(message)
            self._draw()

    def _choose(self) -> None:
        data = self.data.value.strip()
        try:
            chosen = {"data": data, "model": self.model.value, "label_noise": self.noise.value}
            self.scene = Scene(self._store, self._settings | chosen)
        except (SMCError, OSError) as error:
            self._tell(str(error))
            self.train_button.disabled = self.pick_button.disabled = True
            return
        self.result.value = self.status.value = ""
        self.train_button.disabled = self.pick_button.disabled = False
        self._redraw()

    def _set_busy(self, busy: bool) -> None:
        for control in (self.train_button, self.data, self.model, self.noise):
            control.disabled = busy
        self.stop_button.disabled = not busy

    def _tell(self, message: str) -> None:
        self.status.value = html.escape(message).replace("$", "<span>$</span>")  # or MathJax would read it

    def _redraw(self) -> None:
        with self._drawing:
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
