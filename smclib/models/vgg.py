"""VGG19-BN, and two small networks of its kind for experiments on a CPU."""

from torch import nn

from smclib.models.layers import conv, head, initialised

# Each inner tuple is a stage's widths. A 2 x 2 max-pool stands between stages.
STAGES: dict[str, tuple[tuple[int, ...], ...]] = {
    "vgg19": ((64, 64), (128, 128), (256,) * 4, (512,) * 4, (512,) * 4, ()),
    "small": ((32,), (64,), (128, 128), (256,)),
    "tiny": ((16,), (32,), (64,), (64,)),
}


def vgg(size: str, num_classes: int) -> nn.Module:
    stages = STAGES[size]
    layers: list[nn.Module] = []
    inputs = 3
    for number, widths in enumerate(stages, start=1):
        for width in widths:
            # Only VGG19's convolutions have a bias, as in the released code.
            layers += [conv(inputs, width, 3, bias=size == "vgg19"), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            inputs = width
        if number < len(stages):
            # Max and ReLU commute, so pooling first gives the same function with a quarter of the ReLU's work.
            layers.insert(-1, nn.MaxPool2d(2, ceil_mode=True))
    *pooling, classifier = head(inputs, num_classes)
    nn.init.normal_(classifier.get_parameter("weight"), std=0.01)
    nn.init.zeros_(classifier.get_parameter("bias"))
    return initialised(*layers, *pooling, classifier)
