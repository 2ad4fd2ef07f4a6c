import signal

import numpy as np
import pytest
from hypothesis import settings

from smclib.data import sources

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and would pass that on to the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder, data folder and cache of its own, and downloads only from its own server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SMC_DATA_DIR", str(tmp_path / "smc-data"))
    monkeypatch.setenv("SMC_CACHE_DIR", str(tmp_path / "smc-cache"))
    monkeypatch.setenv("HF_ENDPOINT", "no-download://")


@pytest.fixture
def tiny():
    """Settings for a run of a fraction of a second, with a short last batch."""
    sizes = {"image_size": 8, "train_size": 70, "test_size": 50, "batch_size": 16}
    return {"model": "tiny_vgg", "epochs": 3, "threads": 1, "device": "cpu", **sizes}


@pytest.fixture(scope="session")
def pictures():
    """Real images, tinted so that their channels differ: three classes at 16 px."""
    dataset = sources.load("fashion-sample", 16)
    arrays = {"classes": np.array(["bag", "café coat", "shoe"])}
    for name, split, size in (("train", dataset.train, 42), ("test", dataset.test, 18)):
        part = split.take(np.flatnonzero(split.labels < 3)).balanced(size)
        arrays[f"x_{name}"], arrays[f"y_{name}"] = part.read().copy(), part.labels
        arrays[f"x_{name}"][::2, :, :, 0] //= 2
    return arrays
