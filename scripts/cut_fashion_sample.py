"""Cut the embedded sample from Fashion-MNIST: the first 300 training and 200 test images of each class.

Usage: python scripts/cut_fashion_sample.py FOLDER_OF_IDX_FILES
Debian's package dataset-fashion-mnist has the four files.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


def cut(folder: Path, prefix: str, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes()), np.uint8)[header:]

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    rows = np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(len(CLASSES))])
    return images[rows], labels[rows]


if __name__ == "__main__":
    x_train, y_train = cut(Path(sys.argv[1]), "train", 300)
    x_test, y_test = cut(Path(sys.argv[1]), "t10k", 200)
    target = Path(__file__).parents[1] / "smclib" / "data" / "fashion-sample.npz"
    np.savez_compressed(target, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, classes=CLASSES)
