"""What a method remembers between steps, and the one way in which it is saved and restored."""

from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

UNSAVED = NotImplemented  # stands for a value that a checkpoint cannot hold


def scalar(model: nn.Module, value: float = 0.0) -> Tensor:
    """A number kept on the model's device, which a captured step reads afresh at each replay."""
    weight = next(model.parameters())
    return torch.full((), value, dtype=torch.promote_types(weight.dtype, torch.float32), device=weight.device)


class Carried:
    """Named tensors that one step leaves for the next.

    Each name and shape has one home that is overwritten in place, so a captured step finds its tensors at the same
    addresses even after the short last batch has come between.
    """

    def __init__(self) -> None:
        self.latest: dict[str, Tensor] = {}
        self.homes: dict[tuple[object, ...], Tensor] = {}

    def put(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            key = (name, tensor.shape, tensor.dtype, tensor.device)
            if key not in self.homes:
                self.homes[key] = torch.empty_like(tensor)
            self.latest[name] = self.homes[key].copy_(tensor.detach())

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self.latest)

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.latest = {}
        self.put(**state)


def saved(value: Any) -> Any:
    """The value as tensors and builtins. Tensors are shared with it, not copied."""
    if isinstance(value, Tensor):
        return value.detach()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if hasattr(value, "state_dict"):  # a module, an optimiser, or Carried
        return saved(dict(value.state_dict()))
    if isinstance(value, dict) and all(type(key) in (int, str) for key in value):
        return {key: saved(item) for key, item in value.items()}
    if type(value) in (list, tuple, deque):
        return (tuple if type(value) is tuple else list)(map(saved, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "buif":
        return {"array": torch.tensor(value.copy())}
    if isinstance(value, np.number):
        return value.item()
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return saved(value.bit_generator.state)
    constant = callable(value) or isinstance(value, torch.dtype | torch.device | Path)
    return {"constant": True} if constant else UNSAVED


def restored(current: Any, state: Any) -> Any:
    """What should take the place of `current`, given what `saved` returned for it."""
    if state is UNSAVED or (isinstance(state, dict) and state.keys() == {"constant"}):
        return current
    if isinstance(state, dict) and state.keys() == {"array"}:
        return state["array"].cpu().numpy()
    if hasattr(current, "load_state_dict"):
        current.load_state_dict(state)
    elif isinstance(current, torch.Generator):
        current.set_state(state.cpu())
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = state
    elif isinstance(current, Tensor) and current.requires_grad and current.is_leaf:  # the optimiser holds this tensor
        current.detach().copy_(state)
    elif isinstance(state, dict):
        current = current if isinstance(current, dict) else {}
        entries = {key: restored(current.get(key), item) for key, item in state.items()}
        current.clear()
        for key, item in entries.items():
            current[key] = item
    elif isinstance(state, list | tuple):
        before = dict(enumerate(current)) if isinstance(current, list | tuple | deque) else {}
        items = [restored(before.get(index), item) for index, item in enumerate(state)]
        return deque(items, current.maxlen) if isinstance(current, deque) else type(state)(items)
    else:
        return state
    return current
