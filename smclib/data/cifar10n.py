"""CIFAR-10N: the labels that crowd workers gave to CIFAR-10's training images (Wei et al., ICLR 2022)."""

from pathlib import Path
from typing import Any

import numpy as np

from smclib.data.dataset import Split
from smclib.errors import SMCError
from smclib.files import data_dir

KEYS = {"cifar10n-worst": "worse_label", "cifar10n-aggregate": "aggre_label"}
CREDIT = (
    "The training labels are CIFAR-10N's, by Wei, Zhu, Cheng, Liu, Niu and Liu (ICLR 2022). Their licence, "
    "CC BY-NC 4.0, allows no commercial use."
)
URL = "https://raw.githubusercontent.com/UCSC-REAL/cifar-10-100n/49df7d8a69e355470c77c1c2f2424916325a394b/data/"
FILE, SHA256 = "CIFAR-10_human.pt", "873e69c39cb9b5e97fb6bae2d60bb59b38a5cbc31d2b868f7903dcb2b9dd2310"
# For each training image in our canonical order, which follows from its pixels, its row in the official files.
OFFICIAL_ROWS = Path(__file__).with_name("cifar10-rows.npy")


def labels(name: str, train: Split) -> np.ndarray:
    """The workers' labels for CIFAR-10's training split, by the row of its source."""
    arrays, official = _arrays(), np.load(OFFICIAL_ROWS)
    if not np.array_equal(arrays["clean_label"][official], train.labels):
        raise SMCError(f"{FILE} does not line up with CIFAR-10's images: its clean labels differ from theirs")
    by_row = np.full(train.rows.max() + 1, -1)
    by_row[train.rows] = arrays[KEYS[name]][official]
    return by_row


def _arrays() -> dict[str, np.ndarray]:
    import pooch
    import torch

    try:
        path = pooch.retrieve(URL + FILE, SHA256, FILE, data_dir())
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "SHA256" in str(error) else str(error)
        raise SMCError(f"cannot download {URL}{FILE}: {cause}. Save it by hand as {data_dir() / FILE}") from None
    rebuild = np.empty(0).__reduce__()[0]  # the file calls it by its name in NumPy 1
    allowed: Any = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray]
    with torch.serialization.safe_globals([*allowed, np.dtype, np.dtypes.Int64DType]):
        return torch.load(path, weights_only=True)
