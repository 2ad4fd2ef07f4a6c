"""Checkpoints and kept models on disk: tensors and builtins only, so that loading one runs no code."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from smclib.files import replacing
from smclib.store import DamagedError, check_format


def save(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides a full disk behind an error of its own
            raise error.__context__ or error from None


def load(path: Path, newest: int, device: torch.device | str = "cpu") -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch itself checks no sums
                raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location=device, weights_only=True)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise DamagedError(f"{path} is damaged, or holds more than tensors ({type(error).__name__})") from None
    check_format(content, path, newest)
    return content
