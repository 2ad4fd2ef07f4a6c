"""CSV files with a row for each image, for people to work through."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from smclib.errors import SMCError
from smclib.files import check_writable, write_bytes
from smclib.report.formats import spreadsheet


def check(path: Path, columns: Sequence[str]) -> None:
    """Fail before the work if the sheet cannot be written, or would replace anything but an earlier one of its kind."""
    if path.is_dir():
        raise SMCError(f"{path} is a folder; name a .csv file")
    check_writable(path.parent)
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.readline(1000).strip().replace(b'"', b"") != ",".join(columns).encode():
                raise SMCError(f"{path} exists and holds something else, so it is not replaced; name another file")


def write(path: Path, frame: pd.DataFrame) -> None:
    text = frame.map(spreadsheet).to_csv(index=False, lineterminator="\n")
    write_bytes(path, text.encode(errors="backslashreplace"))
