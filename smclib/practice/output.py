"""The folder that a comparison writes to. It belongs to one data set, and holds only the models of its report."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from smclib.data.layout import OUTPUT_MARK
from smclib.errors import SMCError
from smclib.files import check_writable, workspace, write_bytes, write_text, writing


def claim(out: Path | None, data: str, classes: Sequence[str]) -> Path:
    """`out`, or else the first of comparisons/NAME, comparisons/NAME-2... that no other data set has written to."""
    owner = hashlib.sha256(repr((data, classes)).encode()).hexdigest()[:16]
    if out is not None:
        if not _is_ours(out, owner):
            raise SMCError(f"{out} holds a comparison that may be of other data; choose another folder, or remove it")
        return out
    names = (Path(data).stem + (f"-{number}" if number > 1 else "") for number in count(1))
    return next(folder for name in names if _is_ours(folder := workspace() / "comparisons" / name, owner))


def _is_ours(folder: Path, owner: str) -> bool:
    """The mark's first line names the owner, and its other lines the models that were written."""
    check_writable(folder)
    mark = folder / OUTPUT_MARK
    if not (folder / "comparison.csv").exists():
        with writing(mark), suppress(FileExistsError), mark.open("x") as file:  # of two commands at once, one wins
            file.write(owner)
    return mark.exists() and mark.read_text("utf-8").partition("\n")[0] == owner


def clear(folder: Path) -> None:
    """Remove the parts of an earlier report that the next one may not have."""
    for name in ("tuning.png", "tuning.pdf", "classes.md", "classes.csv", "classes.tex", "to_check.md"):
        (folder / name).unlink(missing_ok=True)


def parts(folder: Path) -> list[Path]:
    names = "data.md", "comparison.md", "comparison.png", "tuning.png", "classes.md", "to_check.md"
    return [folder / name for name in names if (folder / name).exists()]


def replace_models(folder: Path, models: dict[str, Path], keep: bool, chosen: str | None) -> Path | None:
    """Write the stored model of the `chosen` method, and return its file. Remove those that an earlier report left.

    Without `keep`, another method's model is written only in place of an earlier one, so that drawing a report again
    loses none.
    """
    mark = folder / OUTPUT_MARK
    owner, *earlier = mark.read_text("utf-8").splitlines()
    names = {arm: f"{arm.lower().replace(' ', '').replace(':', '.')}.pt" for arm in models}
    wanted = {name: models[arm] for arm, name in names.items() if keep or arm == chosen or name in earlier}
    for path in folder.glob("*.pt"):
        if path.name in earlier:
            path.unlink()
    write_text(mark, "\n".join([owner, *wanted]))
    for name, path in wanted.items():
        write_bytes(folder / name, path.read_bytes())
    return folder / names[chosen] if chosen else None
