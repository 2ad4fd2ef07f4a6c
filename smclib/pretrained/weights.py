"""timm's pretrained networks, which are named timm/NAME, and the recipe that fine-tunes them."""

from collections import OrderedDict
from functools import cache
from typing import Any

from torch import nn

from smclib.errors import SMCError, unknown
from smclib.passes import batch_norms

PREFIX = "timm/"
RECIPE = {"optimizer": "adamw", "lr": 3e-4, "warmup": 0.5, "epochs": 4, "batch_size": 32, "curve_size": 100}


def is_pretrained(model: str) -> bool:
    return model.lower().startswith(PREFIX)


def _timm() -> Any:
    try:
        import timm
    except ImportError:
        raise SMCError("a pretrained model needs timm; install it with: pip install timm") from None
    return timm


@cache
def card(model: str) -> Any:
    """What timm knows of the weights: their full name, and the size and normalisation that they were trained with."""
    name, known = model[len(PREFIX) :].lower(), _timm().list_pretrained()
    if name not in known and not any(each.startswith(f"{name}.") for each in known):
        raise unknown("pretrained model", model, [PREFIX + each for each in known])
    return _timm().get_pretrained_cfg(name)


def full_name(model: str) -> str:
    """The name with its tag, so that it means the same weights whichever ones timm comes to prefer."""
    return f"{PREFIX}{card(model).architecture}.{card(model).tag}"


def recipe(model: str, optimizer: str, frozen: bool) -> dict[str, Any]:
    """The defaults. A head that is already fitted needs little more training."""
    usual = RECIPE | {"image_size": card(model).input_size[-1]}
    return usual | ({"lr": 1e-3} if optimizer == "sgd" else {}) | ({"epochs": 1} if frozen else {})


def build(model: str, num_classes: int, image_size: int | None, download: bool) -> nn.Module:
    """The network's `body`, which gives features, and a new linear `head`."""
    sized = {"img_size": image_size} if image_size and card(model).fixed_input_size else {}
    try:
        body = _timm().create_model(model[len(PREFIX) :], pretrained=download, num_classes=0, **sized)
    except Exception as error:  # the hub's client has errors of many types
        raise SMCError(f"cannot load {model}: {type(error).__name__}: {error}") from None
    for layer in batch_norms(body):  # a few small batches would wreck the statistics that the head is fitted to
        layer.eval()
    width = getattr(body, "head_hidden_size", None) or body.num_features
    return nn.Sequential(OrderedDict(body=body, head=nn.Linear(width, num_classes)))
