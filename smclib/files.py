"""Where files live, and how they are written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from smclib.errors import SMCError

_PACKAGE = Path(__file__).parent
# A wheel carries notebooks/, params/ and results/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def is_workspace(folder: Path) -> bool:
    """Whether the folder is a checkout, or a copy made by `smc init`."""
    return (folder / "params" / "shared" / "arms.yaml").is_file()


def workspace() -> Path:
    """The folder that holds runs/ and figures/: the current one, or its parent for a notebook in notebooks/."""
    here = Path.cwd()
    return here.parent if is_workspace(here.parent) else here


def resource(*parts: str) -> Path:
    """A notebook, profile or results file: the workspace's editable copy, or else the one that came bundled."""
    return (workspace() if is_workspace(workspace()) else BUNDLED).joinpath(*parts)


def data_dir() -> Path:
    return Path(os.environ.get("SMC_DATA_DIR") or platformdirs.user_data_dir("smclib")).expanduser()


def cache_dir() -> Path:
    return Path(os.environ.get("SMC_CACHE_DIR") or platformdirs.user_cache_dir("smclib")).expanduser()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in the error if the disk is full or the folder is read-only."""
    try:
        yield
    except OSError as error:
        raise SMCError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file whole or not at all: a kill, or a full disk, leaves what was there before."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def check_writable(folder: Path) -> None:
    """Fail now, rather than after the training, if nothing can be written in `folder`."""
    probe = folder / f".probe-{os.urandom(4).hex()}"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            probe.write_bytes(bytes(2**16))  # a full disk still takes an empty file
        finally:
            probe.unlink(missing_ok=True)
