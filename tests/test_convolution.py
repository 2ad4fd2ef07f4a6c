"""The wide convolution's shorter ways, against torch's own convolution."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import smclib
from smclib.models import convolution


@pytest.fixture
def winograd_calls(monkeypatch):
    """Take Winograd's way whatever this processor is, and note each time that it is taken."""
    calls, apply = [], convolution.winograd
    monkeypatch.setattr(convolution, "WINOGRAD_PAYS", True)
    monkeypatch.setattr(convolution, "winograd", lambda *tensors: calls.append(1) or apply(*tensors))
    return calls


def with_gradients(out, *inputs):
    return out, *torch.autograd.grad(out.sin().sum(), inputs)


@given(st.integers(1, 70), st.integers(1, 5), st.integers(1, 5), st.sampled_from([4, 8, 12, 32]), st.booleans())
def test_winograd_is_a_convolution(images, inputs, outputs, side, channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x, weight = (
        torch.randn(shape, dtype=torch.float64).contiguous(memory_format=layout).requires_grad_()
        for shape in ((images, inputs, side, side), (outputs, inputs, 3, 3))
    )
    ours, theirs = convolution.winograd(x, weight), torch.conv2d(x, weight, padding=1)
    torch.testing.assert_close(with_gradients(ours, x, weight), with_gradients(theirs, x, weight), rtol=0, atol=1e-9)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("sides", [(2, 2), (4, 4), (16, 16), (7, 7), (4, 8)])
def test_in_float32_only_the_rounding_differs(winograd_calls, sides, bias):
    torch.manual_seed(0)
    layer, x = convolution.WideConv(64, 128, bias), torch.randn(33, 64, *sides, requires_grad=True)
    exact = torch.conv2d(x.double(), *(parameter.double() for parameter in layer.parameters()), padding=1)
    results = (with_gradients(out, x, *layer.parameters()) for out in (layer(x), exact))
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()
    assert bool(winograd_calls) == (sides in ((4, 4), (16, 16)))


def test_bfloat16_never_takes_winograds_way(winograd_calls):
    layer, x = convolution.WideConv(64, 128, False), torch.randn(32, 64, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    assert layer.bfloat16()(x.bfloat16()).dtype == torch.bfloat16 and not winograd_calls


def test_training_is_the_same_either_way(winograd_calls, tiny, monkeypatch):
    settings = tiny | {"model": "small_vgg", "image_size": 16, "batch_size": 32, "lr": 0.01, "precision": "float32"}
    fast = smclib.train(**settings)
    monkeypatch.setattr(convolution, "WINOGRAD_PAYS", False)
    plain = smclib.train(**settings, fresh=True)
    losses = [[entry["train_loss"] for entry in record["history"]] for record in (fast, plain)]
    assert winograd_calls and losses[0] == pytest.approx(losses[1], rel=2e-3)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_narrow_layer_takes_winograds_way_only_on_one_thread(winograd_calls, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    layer, x = convolution.WideConv(32, 64, False), torch.randn(32, 32, 16, 16)
    torch.testing.assert_close(layer(x), torch.conv2d(x, layer.weight, padding=1), rtol=0, atol=1e-4)
    assert bool(winograd_calls) == (threads == 1)


def test_a_layer_first_used_for_inference_can_still_train():
    convolution._transforms.cache_clear()
    x, weight = torch.randn(2, 3, 4, 4), torch.randn(5, 3, 3, 3, requires_grad=True)
    with torch.inference_mode():
        convolution.winograd(x, weight)
    ours, theirs = convolution.winograd(x, weight), torch.conv2d(x, weight, padding=1)
    torch.testing.assert_close(with_gradients(ours, weight), with_gradients(theirs, weight), rtol=0, atol=1e-3)
