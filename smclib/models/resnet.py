"""The CIFAR residual networks: ResNet, its pre-activation form, and Wide ResNet."""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from smclib.models.layers import conv, head, initialised

Block = Callable[[int, int, int], nn.Module]


class BasicBlock(nn.Module):
    """He et al. (2016): two convolutions, with a projected shortcut where the shape changes."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = nn.Sequential(conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(F.relu_(self.bn1(self.conv1(x)))))
        return F.relu_(out.add_(self.shortcut(x)))


class PreActivationBlock(nn.Module):
    """Batch norm and ReLU come before each convolution. The shortcut projects the raw input."""

    projects_activated = False

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv(outputs, outputs, 3)
        self.shortcut = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = F.relu_(self.bn1(x))
        out: Tensor = self.conv2(F.relu_(self.bn2(self.conv1(activated))))
        if self.shortcut is not None:
            x = self.shortcut(activated if self.projects_activated else x)
        return out.add_(x)


class WideBlock(PreActivationBlock):
    """Zagoruyko and Komodakis (2016): the shortcut projects the activated input."""

    projects_activated = True


def _stages(block: Block, depths: Sequence[int], widths: Sequence[int], inputs: int = 16) -> list[nn.Module]:
    layers = []
    for stage, (depth, width) in enumerate(zip(depths, widths, strict=True)):
        for position in range(depth):
            layers.append(block(inputs, width, 2 if stage > 0 and position == 0 else 1))
            inputs = width
    return layers


def resnet(depth: int, num_classes: int) -> nn.Module:
    stem = [conv(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True)]
    body = _stages(BasicBlock, [(depth - 2) // 6] * 3, (16, 32, 64))
    return initialised(*stem, *body, *head(64, num_classes))


def cifar_resnet(depths: Sequence[int], num_classes: int) -> nn.Module:
    """ImageNet's ResNet-18 or -34, with a 3 x 3 stem of stride 1 and no max-pool."""
    stem = [conv(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(inplace=True)]
    body = _stages(BasicBlock, depths, (64, 128, 256, 512), inputs=64)
    return initialised(*stem, *body, *head(512, num_classes))


def preresnet(depth: int, num_classes: int) -> nn.Module:
    body = _stages(PreActivationBlock, [(depth - 2) // 6] * 3, (16, 32, 64))
    return initialised(conv(3, 16, 3), *body, nn.BatchNorm2d(64), nn.ReLU(inplace=True), *head(64, num_classes))


def wide_resnet(depth: int, widen: int, num_classes: int) -> nn.Module:
    width = 64 * widen
    body = _stages(WideBlock, [(depth - 4) // 6] * 3, (width // 4, width // 2, width))
    return initialised(conv(3, 16, 3), *body, nn.BatchNorm2d(width), nn.ReLU(inplace=True), *head(width, num_classes))
