"""Checkpoints and kept models on disk: tensors and builtins only, so that loading one runs no code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from smclib.files import replacing
from smclib.records import FORMAT, DamagedError, check_format


def save(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # writing to the file itself, torch would hide a full disk behind an error of its own
    torch.save({"format": FORMAT, **content}, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def load(path: Path, device: torch.device | str = "cpu") -> dict[str, Any]:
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
    check_format(content, path)
    return content
