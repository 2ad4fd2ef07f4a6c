"""DenseNet-BC for CIFAR (Huang et al., 2017): bottleneck layers, compression 0.5."""

import torch
from torch import Tensor, nn

from smclib.models.layers import conv, head, initialised


def _activated(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        wide = 4 * growth
        self.new = nn.Sequential(*_activated(inputs), conv(inputs, wide, 1), *_activated(wide), conv(wide, growth, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.new(x)], dim=1)


def densenet(depth: int, growth: int, num_classes: int) -> nn.Module:
    width = 2 * growth
    layers: list[nn.Module] = [conv(3, width, 3)]
    for stage in range(3):
        for _ in range((depth - 4) // 6):
            layers.append(DenseLayer(width, growth))
            width += growth
        if stage < 2:
            layers += [*_activated(width), conv(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
    return initialised(*layers, *_activated(width), *head(width, num_classes))
