"""CIFAR, downloaded from a server of our own, and ImageNet, on a small folder of its shape."""

import hashlib
import io
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from scipy.io import savemat

import smclib
from smclib import SMCError
from smclib.data import cifar, sources
from smclib.engine import photos
from smclib.registry import DATASETS

PIXELS = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(20) % 10


def parquet():
    def png(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue(), "path": None}

    pyarrow.parquet.write_table(pyarrow.table({"img": [*map(png, PIXELS)], "label": LABELS}), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    """It answers with the faults in its list, in turn, and after those with the right file."""
    body = parquet()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = served.faults.pop() if served.faults else None
            content = {"wrong sum": body[::-1], "error page": b"<html>Sign in</html>"}.get(fault, body)
            self.send_response(503 if fault == "unavailable" else 200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content[:100] if fault == "cut" else content)

    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.faults = []
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    sums = dict.fromkeys(("train", "test"), hashlib.sha256(body).hexdigest())
    monkeypatch.setitem(cifar.DOWNLOADS, "cifar10", ("plain_text", "label", sums))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{served.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    yield served
    served.shutdown()
    served.server_close()


FAULTS = ["cut", "wrong sum", "error page", "unavailable"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(server, fault):
    server.faults = [fault] * 2
    saved = np.load(cifar.locate("cifar10"))
    assert np.array_equal(saved["x_train"], PIXELS) and np.array_equal(saved["y_test"], LABELS)


@pytest.mark.parametrize("fault", [*FAULTS, "no network"])
def test_a_lasting_fault_says_what_to_do_and_leaves_no_data(server, fault, tmp_path):
    server.faults = [fault] * 9
    if fault == "no network":
        server.shutdown()
        server.server_close()
    with pytest.raises(SMCError, match=r"Save it by hand as .*train-00000"):
        cifar.locate("cifar10")
    assert [path for path in (tmp_path / "smc-data").rglob("*.*") if path.suffix != ".lock"] == []


def test_other_images_cannot_pass_for_cifar(server):
    with pytest.raises(SMCError, match=r"cifar10\.npz does not hold the images and labels of CIFAR-10"):
        sources.load("cifar10")


@pytest.mark.parametrize("genuine", [True, False])
def test_a_torchvision_copy_is_unpickled_only_if_its_sums_match(server, genuine, tmp_path, monkeypatch):
    from torchvision.datasets import CIFAR10

    (home := tmp_path / "data" / CIFAR10.base_folder).mkdir(parents=True)
    rows = PIXELS[::-1].transpose(0, 3, 1, 2).reshape(20, -1)
    (home / "batch").write_bytes(content := pickle.dumps({"data": rows, "labels": LABELS, "names": []}))
    listed = ["batch", hashlib.md5(content if genuine else b"").hexdigest()]
    monkeypatch.setattr(CIFAR10, "meta", {"filename": "batch", "key": "names", "md5": listed[1]})
    for name in ("train_list", "test_list"):
        monkeypatch.setattr(CIFAR10, name, [listed])
    assert np.array_equal(np.load(cifar.locate("cifar10"))["x_train"], PIXELS[::-1] if genuine else PIXELS)


SYNSETS, VAL_CLASSES = ["n01440764", "n01443537", "n01484850"], [2, 0, 1, 1, 2, 0]


@pytest.fixture
def imagenet(tmp_path):
    root, random = tmp_path / "smc-data" / "imagenet", np.random.default_rng(0)
    files = {f"train/{SYNSETS[i % 3]}/{i}.JPEG": i % 3 for i in range(12)}
    files |= {f"val/ILSVRC2012_val_{i + 1:08d}.JPEG": label for i, label in enumerate(VAL_CLASSES)}
    for name, label in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(60, size=(*random.integers(200, 400, 2), 3)) + 190 * np.eye(3)[label]
        Image.fromarray(pixels.astype(np.uint8)).save(root / name)
    return root


def kaggle_labels(root):
    rows = [f"ILSVRC2012_val_{i + 1:08d},{SYNSETS[label]} 1 2 3 4" for i, label in enumerate(VAL_CLASSES)]
    (root / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))


def devkit_labels(root):
    (home := root / "ILSVRC2012_devkit_t12" / "data").mkdir(parents=True)
    synsets = np.array([(3 - i, name) for i, name in enumerate(SYNSETS)], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(home / "meta.mat", {"synsets": synsets})
    (home / "ILSVRC2012_validation_ground_truth.txt").write_text("\n".join(str(3 - label) for label in VAL_CLASSES))


@pytest.mark.parametrize("supply", [kaggle_labels, devkit_labels])
def test_a_flat_validation_folder_takes_its_labels_from_a_file(imagenet, supply):
    with pytest.raises(SMCError, match="LOC_val_solution"):
        sources.load("imagenet")
    supply(imagenet)
    test = sources.load("imagenet").test
    assert [np.argmax(Image.open(path).getpixel((5, 5))) for path in test.read()] == test.labels.tolist()


def test_alexnet_trains_on_it_and_the_folder_never_passes_for_imagenet(imagenet):
    kaggle_labels(imagenet)
    record = smclib.train(data="imagenet", model="alexnet", method="smc", epochs=2, batch_size=6)
    assert (record["status"], record["image_size"], record["config"]["lr"]) == ("finished", 224, 0.01)
    assert record["fingerprint"] != DATASETS["imagenet"].fingerprint


def test_a_script_with_no_main_guard_can_use_the_loaders_workers(imagenet):
    Path("script.py").write_text(
        "import numpy, torch\nfrom smclib.engine import photos\nprint('started')\n"
        f"request = numpy.array([{bytes(max(imagenet.glob('val/*')))!r}]), None\n"
        "print(len(list(photos.decoded([request] * 2, 32, torch.device('cpu'), 1))))"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True).split() == ["started", "2"]


def test_imagenet_is_decoded_without_its_exif(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, tags in (("plain", b""), ("turned", exif.tobytes()), ("odd", b"Exif\0\0not a directory")):
        Image.fromarray(PIXELS[0]).save(f"{name}.JPEG", exif=tags, dpi=(72, 72))
    request = np.array([b"plain.JPEG", b"turned.JPEG", b"odd.JPEG"]), None
    ((plain, turned, odd),) = next(photos.decoded([request], 16, torch.device("cpu"), 0))
    assert torch.equal(plain, turned) and torch.equal(plain, odd)


def test_workers_change_no_view_and_a_bad_file_is_named(imagenet):
    paths = np.array([bytes(path) for path in sorted(imagenet.glob("val/*"))])
    requests, cpu = [(paths[:3], (0, 0, 0, 2)), (paths[3:], (0, 0, 3, 2))], torch.device("cpu")
    alone, helped = (torch.cat(list(photos.decoded(requests, 32, cpu, workers)), 1) for workers in (0, 1))
    assert torch.equal(alone, helped) and not torch.equal(alone[0], alone[1])
    assert pickle.loads(pickle.dumps(photos._Decoder(32))).size == 32
    max(imagenet.glob("val/*")).write_bytes(b"")
    with pytest.raises(SMCError, match=r"^cannot read the image .*00000006"):
        list(photos.decoded(requests, 32, cpu, 1))
