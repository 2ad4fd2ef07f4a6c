"""`smc predict`: a kept model's answer for each image."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from smclib import own_code
from smclib.engine.kept import load_model
from smclib.engine.machine import find_device
from smclib.errors import SMCError
from smclib.practice import sheets
from smclib.registry import is_own

COLUMNS = ("file", "predicted", "confidence")


def predict(model: Path, paths: Sequence[Path], out: Path, build: str | None, device: str | None) -> int:
    """Write a row for each image to `out`, and return their number."""
    for path in (model, *paths):
        if not path.exists():
            raise SMCError(f"there is no file or folder {path}")
    if build and not is_own(build):
        raise SMCError(f"--build {build}: write it as package.module:function")
    sheets.check(out, COLUMNS)
    classifier = load_model(model, own_code.load(build) if build else None).to(find_device(device))
    files = classifier.files(paths)
    confidence, guesses = classifier.probabilities(files).double().max(dim=1)
    names = [classifier.classes[guess] for guess in guesses.tolist()]
    rows = zip(map(str, files), names, confidence.round(decimals=4).tolist(), strict=True)
    sheets.write(out, pd.DataFrame(rows, columns=COLUMNS))
    return len(files)
