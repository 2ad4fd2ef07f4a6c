"""From a config to its model and method, checked before any training."""

import inspect
from typing import Any

import torch
from pydantic import ValidationError, validate_call
from torch import nn

from smclib import registry
from smclib.data.dataset import Dataset
from smclib.errors import SMCError, unknown
from smclib.methods.base import Method, Task
from smclib.models import build_model
from smclib.models.resnet import BasicBlock, PreActivationBlock
from smclib.recipe import METHOD_SETTINGS, RunConfig
from smclib.seeding import torch_seed


def model_for(config: RunConfig, dataset: Dataset) -> tuple[nn.Module, torch.memory_format]:
    """The initial model, and the fastest memory layout that it accepts. It reseeds torch."""
    torch.manual_seed(torch_seed(config.seed, "weights"))
    model = build_model(config.model, len(dataset.classes), config.dropout)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise SMCError(f"{config.model} has no parameter to train")
    expected, side = (2, len(dataset.classes)), dataset.image_size
    for layout in (torch.channels_last, torch.contiguous_format):  # a model that calls .view() needs the second
        try:
            with torch.no_grad():
                model.to(memory_format=layout).eval()
                output = model(torch.zeros(2, 3, side, side).contiguous(memory_format=layout))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            continue
        if getattr(output, "shape", None) != expected:
            found = tuple(output.shape) if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
            raise SMCError(f"{config.model} must return logits shaped {expected} for 2 images; it returned {found}")
        return model, layout
    raise SMCError(f"{config.model} cannot take images of {side} px; try another image_size ({cause})")


def compile_model(model: nn.Module, whole_graphs: bool) -> None:
    """A network that repeats its residual blocks is compiled by the block: those of one shape share their code."""
    torch.compiler.reset()  # or a worker's earlier runs would use up the limit on recompilations
    blocks = [part for part in model.children() if isinstance(part, BasicBlock | PreActivationBlock)]
    for part in blocks if len(blocks) > 3 else [model]:
        # Not `part.compile()`, which on torch 2.11 silently skips an nn.Sequential.
        part.forward = torch.compile(part.forward, fullgraph=whole_graphs, dynamic=False)


def method_for(config: RunConfig, task: Task) -> Method:
    kind = registry.load(config.entry.code)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise SMCError(f"{config.method} is not a subclass of smclib.Method")
    method = kind(task)
    settings: dict[str, Any] = {key: getattr(config, key) for key in config.entry.settings}
    takes = [key for key in inspect.signature(method.setup).parameters if key not in settings]
    options = {key: value for key, value in config.options.items() if key in takes or key not in METHOD_SETTINGS}
    for key in options:
        if key not in takes:
            raise unknown("option", key, takes) if takes else SMCError(f"{config.method} takes no options.{key}")
    try:
        validate_call(method.setup)(**settings, **options)  # converts each by its annotation
    except ValidationError as error:
        first = error.errors()[0]
        raise SMCError(f"{config.method}: options.{first['loc'][0]}: {first['msg']}") from None
    return method
