"""A run's checkpoint: read, brought up to date, and written behind the training."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from smclib.engine import tensor_files
from smclib.engine.trainer import Trainer
from smclib.errors import say, say_once
from smclib.state import UNSAVED
from smclib.store import DamagedError

FORMAT = 2


def read(path: Path, device: torch.device) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        content = tensor_files.load(path, FORMAT, device)
        if content.get("id", path.stem) != path.stem or "trainer" not in content:
            raise DamagedError(f"{path} is damaged: it is not this run's checkpoint")
    except DamagedError as error:
        say(f"{error}. Its run starts again.")
        return None
    if content["format"] == 1:  # it was written between epochs, and its method was one part, or that and SAM
        trainer, step = content["trainer"], content["trainer"]["step"]
        trainer |= {"position": 0, "random": [torch.get_rng_state()]}
        step |= {"parts": [step.pop("method")], "totals": torch.zeros(2)}
    return content


class Writer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def start(self, trainer: Trainer) -> None:
        """Copy the run's state and return at once, while a thread does the writing."""
        self.finish()
        with trainer.lane.entered():
            state = trainer.state_dict()
            if any(leaf is UNSAVED for leaf in tree_leaves(state["step"]["parts"])):
                say_once(
                    f"{trainer.config.method} keeps something that a checkpoint cannot hold, so a stopped run will "
                    "start again. Give that object a state_dict and a load_state_dict."
                )
                return
            copy = tree_map_only(Tensor, lambda tensor: tensor.to("cpu", non_blocking=tensor.is_cuda, copy=True), state)
            copied = trainer.lane.stream.record_event() if trainer.lane.stream else None
        content = {"format": FORMAT, "id": self.path.stem, "machine": trainer.lane.machine.describe(), "trainer": copy}

        def write() -> None:
            if copied is not None:
                copied.synchronize()
            tensor_files.save(self.path, content)

        self._pending = self._thread.submit(write)

    def raise_if_failed(self) -> None:
        if self._pending is not None and self._pending.done():
            self.finish()

    def finish(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def close(self) -> None:
        self._thread.shutdown()
