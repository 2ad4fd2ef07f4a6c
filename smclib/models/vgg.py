"""VGG19-BN, and two small networks of its kind for experiments on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smclib.models.layers import conv, head, initialised

# Each inner tuple is a stage's widths. A 2 x 2 max-pool stands between stages.
STAGES: dict[str, tuple[tuple[int, ...], ...]] = {
    "vgg19": ((64, 64), (128, 128), (256,) * 4, (512,) * 4, (512,) * 4, ()),
    "small": ((32,), (64,), (128, 128), (256,)),
    "tiny": ((16,), (32,), (64,), (64,)),
}


class LateConv(nn.Conv2d):
    """A 3 x 3 convolution that a CPU computes as one matrix product when the map is 2 x 2, as in VGG19's last stage.

    There, five of the nine taps meet only padding, and the CPU's convolution takes three times as long.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != (2, 2) or not x.is_cpu or self.bias is None:
            return super().forward(x)
        taps = self.weight.to(x.dtype).permute(0, 2, 3, 1)
        matrix = torch.cat([taps[:, 1 - row : 3 - row, 1 - column : 3 - column] for row in (0, 1) for column in (0, 1)])
        out = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix.flatten(1), self.bias.repeat(4))
        return out.unflatten(1, (2, 2, -1)).permute(0, 3, 1, 2)


def vgg(size: str, num_classes: int) -> nn.Module:
    stages = STAGES[size]
    layers: list[nn.Module] = []
    inputs = 3
    for number, widths in enumerate(stages, start=1):
        for width in widths:
            # Only VGG19's convolutions have a bias, as in the released code.
            convolution = LateConv(inputs, width) if size == "vgg19" else conv(inputs, width, 3)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            inputs = width
        if number < len(stages):
            # Max and ReLU commute, so pooling first gives the same function with a quarter of the ReLU's work.
            layers.insert(-1, nn.MaxPool2d(2, ceil_mode=True))
    *pooling, classifier = head(inputs, num_classes)
    nn.init.normal_(classifier.get_parameter("weight"), std=0.01)
    nn.init.zeros_(classifier.get_parameter("bias"))
    return initialised(*layers, *pooling, classifier)
