"""A run's network: built and checked before any training, put in train mode, and compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from smclib.data.dataset import Dataset
from smclib.errors import SMCError
from smclib.models import build_model
from smclib.models.resnet import BasicBlock, PreActivationBlock
from smclib.passes import logits_of
from smclib.recipe import RunConfig


class Network:
    """The initial model, drawn from torch's generator, in the fastest memory layout that it accepts."""

    def __init__(self, config: RunConfig, dataset: Dataset) -> None:
        self.model = build_model(config.model, len(dataset.classes), config.dropout, image_size=dataset.image_size)
        if config.freeze:
            self.model.get_submodule("body").requires_grad_(False)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise SMCError(f"{config.model} has no parameter to train")
        self._frozen = [name for name, module in self.model.named_modules() if self._is_frozen(module)]
        self.layout = self._fastest_layout(config.model, dataset)
        self._compiled: dict[nn.Module, object] = {}

    def _is_frozen(self, module: nn.Module) -> bool:
        """A whole model in eval mode, as pretrained ones are often loaded, says nothing about its parts."""
        trained = [parameter.requires_grad for parameter in module.parameters()]
        return (self.model.training and not module.training) or (bool(trained) and not any(trained))

    def _fastest_layout(self, name: str, dataset: Dataset) -> torch.memory_format:
        expected, side = (2, len(dataset.classes)), dataset.image_size
        images = torch.zeros(2, 3, side, side)
        with torch.no_grad():
            try:
                output = self.model.eval()(images)  # this also gives lazy layers their shapes
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise SMCError(f"{name} cannot take images of {side} px; try another image_size ({cause})") from None
            logits = getattr(output, "logits", output)
            if getattr(logits, "shape", None) != expected:
                found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
                raise SMCError(f"{name} must return logits shaped {expected} for 2 images; it returned {found}")
            try:
                self.model.to(memory_format=torch.channels_last)(images.contiguous(memory_format=torch.channels_last))
            except RuntimeError:  # it calls .view() on a feature map
                self.model.to(memory_format=torch.contiguous_format)
                return torch.contiguous_format
        return torch.channels_last

    def lean(self, offsets: Tensor) -> None:
        """Add these to the logits in train mode only.

        With the log of each class's share, the network need not learn which classes are common, and so in eval mode
        it treats them all alike. That is logit adjustment (Menon et al., arXiv 2007.07314), and suits every method.
        """
        self.model.register_forward_hook(lambda model, _, output: logits_of(output) + offsets * model.training)

    def set_training(self, model: nn.Module) -> None:
        """Put the model, or a copy of it, in train mode. Its frozen parts stay in eval mode."""
        model.train()
        for name in self._frozen:
            model.get_submodule(name).training = False

    @contextmanager
    def compiled(self, whole_graphs: bool) -> Iterator[None]:
        """Within this, the model runs compiled. Torch keeps the code, so later runs of the architecture share it."""
        if not self._compiled:
            # Residual blocks of one shape share their code too, so that depth adds little to the wait.
            blocks = [part for part in self.model.children() if isinstance(part, BasicBlock | PreActivationBlock)]
            options: Any = {"fallback_random": True}  # dropout draws as it does uncompiled, so the two compare
            for part in blocks if len(blocks) > 3 else [self.model]:
                self._compiled[part] = torch.compile(
                    part.forward, fullgraph=whole_graphs, dynamic=False, options=options
                )
        try:
            for part, forward in self._compiled.items():
                vars(part)["forward"] = forward
            # One worker meets many shapes of block, each in several kinds of pass.
            with torch._dynamo.config.patch(cache_size_limit=1024, accumulated_cache_size_limit=1024):
                yield
        finally:
            for part in self._compiled:
                vars(part).pop("forward", None)
