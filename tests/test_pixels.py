"""From a file to the pixels that the network sees, in training and in a kept model."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from helpers import write_folder, write_npz
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import smclib
from smclib import RunConfig, SMCError
from smclib.data import depth, images, sources
from smclib.engine import kept
from smclib.engine.augment import normalised

SHADES = np.random.default_rng(0).random((40, 12, 12, 3))


def arrays(x):
    labels = np.arange(len(x)) % 2
    return {"x_train": x[:30], "y_train": labels[:30], "x_test": x[30:], "y_test": labels[30:], "classes": ["a", "b"]}


def as_tiff(pixels, where, index):
    Image.fromarray(pixels).save(where / f"{index}.tif")


def as_deep_colour_png(pixels, where, index):
    """Pillow cannot write one."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", 12, 12, 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    content = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    (where / f"{index}.png").write_bytes(content)


def pixels_of(path):
    with images.opened(path) as image:
        return np.asarray(images.to_rgb(image)).astype(int)


def keep(data, **settings):
    """An untrained model, kept as training would keep it."""
    config = RunConfig.of(data=data, model="tiny_vgg", **settings)
    dataset = sources.load(*config.source)
    kept.save_model(Path("model.pt"), smclib.build_model("tiny_vgg", 2), config, dataset)
    return smclib.load_model("model.pt"), dataset


def is_among(view, dataset, split):
    return any(torch.equal(view, each) for each in normalised(torch.tensor(split.read()), *dataset.normalisation))


DEEP = {
    "a dim sensor": ((900 + 300 * SHADES[..., 0]).astype(np.uint16), as_tiff),
    "twelve bits": ((4095 * SHADES[..., 0]).astype(np.uint16), as_tiff),
    "Hounsfield units": ((2000 * SHADES[..., 0] - 1000).astype(np.int32), as_tiff),
    "faint floats": ((0.003 * SHADES[..., 0]).astype(np.float32), as_tiff),
    "dim colour": ((200 + 400 * SHADES).astype(np.uint16), as_deep_colour_png),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_images_keep_their_shades_in_a_folder_an_archive_and_a_kept_model(kind, tmp_path):
    x, save = DEEP[kind][0].copy(), DEEP[kind][1]
    x[:, 0, 0] = 60_000  # a hot pixel of the sensor
    x[3] = 60_000  # and one overexposed frame
    model, dataset = keep(write_folder(tmp_path / "deep", arrays(x), save=save))
    assert sources.load(write_npz("a.npz", arrays(x))).fingerprint == dataset.fingerprint
    assert len(np.unique(dataset.train.read())) > 240 and f"{dataset.scale[1]:g} is white" in dataset.describe()
    assert is_among(model.preprocess(min(tmp_path.glob("deep/test/a/*"))), dataset, dataset.test)


def test_the_scale_comes_from_the_training_images_alone():
    x = (1000 * SHADES[..., 0]).astype(np.uint16)
    before = sources.load(write_npz("a.npz", arrays(x)))
    x[30:] //= 4
    after = sources.load(write_npz("a.npz", arrays(x)))
    assert after.scale == before.scale and after.test.read().max() == pytest.approx(64, abs=2)


def test_data_in_other_units_does_not_share_a_stored_model():
    x = (1000 * SHADES[..., 0]).astype(np.uint16)
    one, other = (sources.load(write_npz("a.npz", arrays(x * factor))) for factor in (1, 2))
    assert np.array_equal(one.train.read(), other.train.read()) and one.fingerprint != other.fingerprint


@given(st.integers(8, 255), st.sampled_from([1, 257, 1 / 255]))
def test_eight_bits_in_a_wider_type_come_back_exactly(brightest, factor):
    x = (SHADES * brightest).astype(np.int64)
    assert np.array_equal(depth.to_bytes(x * factor, depth.choose({"x": depth.extents(x * factor)})), x)


@pytest.mark.parametrize("shape", [(12, 60), (60, 12)])
def test_the_whole_picture_is_kept_unless_a_crop_is_asked_for(shape, tmp_path):
    x = np.random.default_rng(0).integers(100, size=(40, *shape), dtype=np.uint8)
    x[:, :12, :12] = 255
    for data in (write_folder(tmp_path / "long", arrays(x)), write_npz("a.npz", arrays(x))):
        for fit, size, brightest in (("whole", 26, 255), ("crop", 12, 99)):
            model, dataset = keep(data, fit=fit)
            assert (dataset.image_size, dataset.train.read().max()) == (size, brightest)
            assert is_among(model.preprocess(Image.fromarray(x[0])), dataset, dataset.train)


def test_a_model_kept_by_the_first_release_crops_and_scales_as_it_was_trained():
    stored = {
        "format": 1,
        "classes": ["a", "b"],
        "image_size": 12,
        "photos": False,
        "model": "tiny_vgg",
        "dropout": 0.0,
    }
    stored |= {"weights": dict(smclib.build_model("tiny_vgg", 2).state_dict()), "mean": [0.0] * 3, "std": [1.0] * 3}
    torch.save(stored, "old.pt")
    x = np.random.default_rng(0).integers(3000, size=(12, 36), dtype=np.uint16)
    view = smclib.load_model("old.pt").preprocess(Image.fromarray(x))
    np.testing.assert_allclose(255 * view[0], np.round(x[:, 12:24] / 257), atol=1e-4)


def test_any_format_is_read_under_any_name(tmp_path, pictures):
    forms = [("JPEG2000", ".j2k"), ("TGA", ".tga"), ("PCX", ".pcx"), ("SGI", ".rgb"), ("PNG", ""), ("BMP", ".php")]

    def save(pixels, where, index):
        Image.fromarray(pixels).save(where / f"{index}{forms[index % 6][1]}", forms[index % 6][0])

    odd, plain = write_folder(tmp_path / "odd", pictures, save=save), write_folder(tmp_path / "plain", pictures)
    assert sources.load(str(odd)).fingerprint == sources.load(str(plain)).fingerprint


RAMP = np.add.outer(np.arange(32) * 5, np.arange(48) * 2).astype(np.uint8)[..., None].repeat(3, axis=2)


def test_a_phones_heic_is_read_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(np.rot90(RAMP))).save("phone.HEIC", quality=95, exif=exif.tobytes())
    assert np.abs(pixels_of("phone.HEIC") - RAMP).max() < 8


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_undone_once(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = [RAMP, RAMP[:, ::-1], RAMP[::-1, ::-1], RAMP[::-1]]
    stored += [each.transpose(1, 0, 2) for each in stored]
    Image.fromarray(stored[orientation - 1]).save(f"a.{suffix}", exif=exif)
    assert np.array_equal(pixels_of(f"a.{suffix}"), RAMP)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")
@given(st.binary(max_size=40), st.integers(1, 12), st.integers(275, 320))
def test_no_exif_stops_a_photograph_that_decodes(junk, kind, tag):
    upside_down = struct.pack(">HHIHH", 0x0112, 3, 1, 3, 0)
    mistyped = b"MM\0*" + struct.pack(">IH", 8, 2) + upside_down + struct.pack(">HHI4s", tag, kind, 1, junk) + bytes(4)
    for exif in (junk, b"II*\0" + junk, mistyped):
        Image.fromarray(RAMP[::-1, ::-1]).save("a.jpg", exif=b"Exif\0\0" + exif, dpi=(300, 300), quality=95)
        turned = RAMP if exif is mistyped else RAMP[::-1, ::-1]
        assert np.abs(pixels_of("a.jpg") - turned).max() < 8


@pytest.mark.parametrize("name", ["stack.tif", "film.gif", "film.webp", "film.png"])
def test_a_file_of_several_pictures_is_refused(name):
    Image.fromarray(RAMP).save(name, save_all=True, append_images=[Image.fromarray(255 - RAMP)])
    with pytest.raises(SMCError, match=f"{name}: it has 2 pages or frames"):
        pixels_of(name)


def test_a_cameras_preview_frame_and_true_transparency_are_no_fault():
    Image.fromarray(RAMP).save("a.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))], quality=95)
    Image.fromarray(np.dstack([RAMP, 255 * (RAMP[..., 0] > 99).astype(np.uint8)])).save("cut out.tif")
    assert np.abs(pixels_of("a.jpg") - RAMP).max() < 8
    assert np.array_equal(pixels_of("cut out.tif"), np.where(RAMP > 99, RAMP, 255))


@pytest.mark.parametrize("mode", ["RGBX", "RGBA"])
def test_a_fourth_band_that_is_not_transparency_is_refused(mode):
    Image.frombytes(mode, (48, 32), np.dstack([RAMP, RAMP[::-1, :, 0]]).tobytes()).save("infrared.tif")
    with pytest.raises(SMCError, match=r"infrared\.tif: it has 4 bands"):
        pixels_of("infrared.tif")
