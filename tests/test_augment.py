"""Each augmentation against its definition for one image, mostly as torchvision writes it."""

from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import chisquare, ks_2samp
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as TF

from smclib import RunConfig
from smclib.data import images
from smclib.data.dataset import CIFAR_MEAN, CIFAR_STD
from smclib.engine import augment, photos


def sample(count, seed=0):
    random = np.random.default_rng(seed)
    pixels = random.integers(1, random.integers(100, 256, (count, 1, 1, 1)), (count, 32, 32, 3), np.uint8)
    return torch.from_numpy(pixels), random.random((count, augment.DRAWS), np.float32)


def view(pixels, draws, **settings):
    return augment.augmented(pixels, draws, RunConfig.of(**settings), CIFAR_MEAN, CIFAR_STD)


def crop_and_flip(image, draw, flip=True):
    image = TF.crop(
        TF.pad(image.permute(2, 0, 1), [4]), int(draw[augment.TOP] * 9), int(draw[augment.LEFT] * 9), 32, 32
    )
    return TF.horizontal_flip(image) if flip and draw[augment.FLIP] < 0.5 else image


def normalise(image):
    return TF.normalize(image / 255, CIFAR_MEAN, CIFAR_STD)


@pytest.mark.parametrize("flip", [True, False])
def test_standard_pads_crops_flips_and_normalises(flip):
    pixels, draws = sample(100)
    expected = [normalise(crop_and_flip(image, draw, flip)) for image, draw in zip(pixels, draws, strict=True)]
    torch.testing.assert_close(view(pixels, draws, flip=flip), torch.stack(expected))


def test_every_crop_and_flip_is_equally_likely_within_one_batch():
    pixels, draws = sample(4000)
    views = view(pixels[:1].expand(4000, -1, -1, -1), draws)
    counts = views[:, 0, 14:17, 14:17].flatten(1).unique(dim=0, return_counts=True)[1]
    assert len(counts) == 9 * 9 * 2
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(("data", "side"), [("cifar10", 16), ("cifar100", 8)])
def test_cutout_zeroes_a_clipped_square_after_normalising(data, side):
    pixels, draws = sample(100)
    expected = view(pixels, draws).clone()
    for image, draw in zip(expected, draws, strict=True):
        y, x = int(draw[augment.CUT_Y] * 32), int(draw[augment.CUT_X] * 32)
        image[:, max(y - side // 2, 0) : y + side // 2, max(x - side // 2, 0) : x + side // 2] = 0
    assert torch.equal(view(pixels, draws, data=data, augment="cutout"), expected)


def test_autoaugment_gives_each_image_what_torchvision_gives_it_alone():
    pixels, draws = sample(500)
    reference, views = (
        v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10, fill=128),
        view(pixels, draws, augment="autoaugment"),
    )
    for image, draw, ours in zip(pixels, draws, views, strict=True):
        number, uniforms = int(draw[augment.POLICY] * 25), []
        for stage, (name, probability, _) in enumerate(reference._policies[number]):
            uniforms.append(draw[augment.APPLY + stage])
            if uniforms[-1] < probability and name not in (
                "Posterize",
                "Solarize",
                "AutoContrast",
                "Equalize",
                "Invert",
            ):
                uniforms.append(draw[augment.SIGN + stage])
        with mock.patch("torch.randint", return_value=number), mock.patch("torch.rand", side_effect=uniforms):
            expected = reference(crop_and_flip(image, draw))
        torch.testing.assert_close(ours, normalise(expected), atol=0.021, rtol=0)  # one grey level


def test_imagenet_crops_are_distributed_as_torchvisions():
    boxes, random = [], np.random.default_rng(0)
    image = mock.Mock(size=(500, 375), width=500, height=375)
    image.resize = lambda size, method, box: boxes.append(box) or np.zeros((2, 2, 3))
    torch.manual_seed(0)
    crop, blank, theirs = v2.RandomResizedCrop(224), torch.zeros(3, 375, 500), []
    for _ in range(1500):
        photos.random_view(image, 224, random)
        theirs.append(crop.make_params([blank]))
    left, top, right, bottom = np.array(boxes).T
    for key, ours in {"left": left, "top": top, "width": right - left, "height": bottom - top}.items():
        assert ks_2samp(ours, [box[key] for box in theirs]).pvalue > 0.001


def test_imagenet_evaluation_resizes_to_256_and_crops_the_centre():
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(512, 768, 3), dtype=np.uint8))
    expected = np.asarray(v2.CenterCrop(224)(v2.Resize(256)(image)))
    assert np.abs(images.centre_crop(image, 224).astype(int) - expected).max() <= 1
