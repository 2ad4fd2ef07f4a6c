"""Networks by name."""

import pkgutil

from torch import nn

from smclib import own_code, registry
from smclib.errors import SMCError
from smclib.pretrained import weights
from smclib.recipe import model_name


def build_model(
    name: str, num_classes: int, dropout: float = 0.0, *, image_size: int | None = None, download: bool = True
) -> nn.Module:
    """A new classifier: one of ours, one of torchvision's, timm/NAME, or `package.module:function`.

    The user's function is called as `function(num_classes=...)`. `dropout` follows each pooling layer of ours.
    Only timm's have pretrained weights to `download`, and some of those are built for one `image_size`.
    """
    name = model_name(name)
    if name in registry.MODELS:
        entry = registry.MODELS[name]
        model = pkgutil.resolve_name(entry.code)(*entry.arguments, num_classes=num_classes)
    elif weights.is_pretrained(name):
        model = weights.build(name, num_classes, image_size, download)
    elif registry.is_own(name):
        function = own_code.load(name)
        try:
            model = function(num_classes=num_classes)
        except Exception as error:
            raise SMCError(f"{name}(num_classes={num_classes}) failed: {type(error).__name__}: {error}") from error
        if not isinstance(model, nn.Module):
            raise SMCError(f"{name} returned {type(model).__name__}, not a torch.nn.Module")
    else:
        from torchvision.models import get_model

        # These two would otherwise return their auxiliary heads' logits as well.
        single_head = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
        model = get_model(name, num_classes=num_classes, **single_head)
    return _with_dropout(model, dropout) if dropout else model


def _with_dropout(model: nn.Module, rate: float) -> nn.Module:
    if not isinstance(model, nn.Sequential):
        raise SMCError("dropout can be added only to the built-in CIFAR networks")
    layers: list[nn.Module] = []
    for layer in model:
        pools = isinstance(layer, nn.MaxPool2d | nn.AvgPool2d | nn.AdaptiveAvgPool2d)
        layers += [layer, nn.Dropout(rate)] if pools else [layer]
    return nn.Sequential(*layers)
