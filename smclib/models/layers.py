"""Pieces that the networks share."""

from torch import nn

from smclib.models.convolution import WideConv


def conv(inputs: int, outputs: int, size: int, stride: int = 1, bias: bool = False) -> nn.Conv2d:
    if (size, stride) == (3, 1) and inputs >= 32 and outputs >= 64:
        return WideConv(inputs, outputs, bias)
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=bias)


def head(features: int, num_classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, num_classes)]


def initialised(*layers: nn.Module) -> nn.Sequential:
    """Chain the layers, with every convolution Kaiming-normal by fan-out, as in the released code."""
    network = nn.Sequential(*layers)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
    return network
