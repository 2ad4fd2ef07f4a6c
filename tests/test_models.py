import pytest
import torch
from helpers import METHODS
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import smclib
from smclib.models.resnet import PreActivationBlock, WideBlock

# Parameters for 10 and for 100 classes, and forward MFLOP for 100, of the released code's networks.
SIZES = {
    "vgg19_bn": (20_040_522, 20_086_692, 796),
    "resnet56": (855_770, 861_620, 252),
    "resnet110": (1_730_714, 1_736_564, 506),
    "preresnet110": (1_730_522, 1_736_372, 506),
    "wrn28_10": (36_479_194, 36_536_884, 10_487),
    "densenet100_12": (769_162, 800_032, 576),
    "resnet8": (78_042, 83_892, 25),
    "resnet20": (272_474, 278_324, 82),
}


@pytest.mark.parametrize("name", SIZES)
def test_parameters_and_arithmetic(name):
    with torch.device("meta"):
        ten, hundred = smclib.build_model(name, num_classes=10), smclib.build_model(name, num_classes=100)
        with FlopCounterMode(display=False) as counter:
            assert hundred(torch.zeros(1, 3, 32, 32)).shape == (1, 100)
    counts = [sum(parameter.numel() for parameter in model.parameters()) for model in (ten, hundred)]
    assert (*counts, round(counter.get_total_flops() / 1e6)) == SIZES[name]


def test_vgg_computes_what_torchvisions_layers_do():
    from torchvision.models.vgg import cfgs, make_layers

    torch.manual_seed(0)
    ours, theirs = smclib.build_model("vgg19_bn", 10), make_layers(cfgs["E"], batch_norm=True)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=False)))
    images = torch.randn(4, 3, 32, 32)
    outputs = ours.double()(images.double()), ours[-1](theirs.double()(images.double()).flatten(1))
    torch.testing.assert_close(*outputs)
    sums = (output.square().sum() for output in outputs)
    weights = list(ours.parameters())[:-2], list(theirs.parameters())
    torch.testing.assert_close(*map(torch.autograd.grad, sums, weights))
    assert ours[-1].weight.std().item() == pytest.approx(0.01, rel=0.05)
    assert ours[3].weight.std().item() == pytest.approx((2 / (64 * 9)) ** 0.5, rel=0.05)


@pytest.mark.parametrize("depth", [18, 34])
def test_a_cifar_resnet_is_torchvisions_with_a_smaller_stem(depth):
    from torchvision.models import get_model

    ours, theirs = smclib.build_model(f"cifar_resnet{depth}", 10), get_model(f"resnet{depth}", num_classes=10)
    theirs.conv1, theirs.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    images = torch.randn(3, 3, 16, 16, dtype=torch.float64)
    torch.testing.assert_close(ours.double()(images), theirs.double()(images))


@pytest.mark.parametrize(("kind", "activated"), [(PreActivationBlock, False), (WideBlock, True)])
def test_only_the_wide_shortcut_takes_the_activated_input(kind, activated):
    block, x = kind(4, 8, 2), torch.randn(2, 4, 6, 6)
    nn.init.zeros_(block.conv2.weight)
    torch.testing.assert_close(block(x), block.shortcut(block.bn1(x).relu() if activated else x))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", list(SIZES)[:6])
def test_each_paper_model_trains_under_each_method(model, method):
    sizes = {"image_size": 32, "train_size": 10, "test_size": 4, "batch_size": 6}
    record = smclib.train(
        model=model, method=method, epochs=2, lr=0.01, **sizes | ({"burn_in": 1} if method == "softtarget" else {})
    )
    first, second = record["history"]
    assert record["status"] == "finished"
    assert first["train_loss"] != second["train_loss"]
