"""A table of labels, as Kaggle and labelling tools export one: a file and a label, and perhaps a split and a group."""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from operator import itemgetter
from pathlib import Path

from smclib.data import layout
from smclib.data.assembly import spelled
from smclib.data.dataset import Row
from smclib.data.images import is_image
from smclib.errors import SMCError

SUFFIXES = (".csv", ".tsv")
# What each column may be called, in any case and with any punctuation. The second pattern serves if the first fails.
_COLUMNS = {
    "file": (r"(image|img)?(file|filename|filepath|path)s?|(image|img)(name)?s?", r"(image|img|file)?id|idcode|name"),
    "label": (r"labels?|(class|label|category)name", r"class|category|target|choice|species|breed|diagnosis|dx"),
    "split": (r"split", r"set|subset|partition"),
    "group": (r"group", r"groupid"),
}
_MAX_TITLE_LINES = 20


def _cells(path: Path) -> list[tuple[int, list[str]]]:
    """The header and the rows below it, each with its line number. With no such header, nothing."""
    try:
        text = path.read_text("utf-8-sig")
        for separator in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
            for header in islice(reader, _MAX_TITLE_LINES):
                if {"file", "label"} <= _columns(path, header).keys():
                    lines = [(reader.line_num, header), *((reader.line_num, cells) for cells in reader)]
                    return [(number, [cell.strip() for cell in cells]) for number, cells in lines]
    except (UnicodeDecodeError, csv.Error) as error:
        raise SMCError(f'cannot read the table {path} ({error}); save it as "CSV UTF-8"') from None
    return []


def _columns(path: Path, header: list[str]) -> dict[str, int]:
    names, found = [re.sub(r"[\W_]", "", name.lower()) for name in header], {}
    for role, patterns in _COLUMNS.items():
        for pattern in patterns:
            places = [place for place, name in enumerate(names) if re.fullmatch(pattern, name)]
            exact = [place for place in places if names[place] == role] or places
            if len(exact) > 1:
                raise SMCError(f"{path}: both {header[exact[0]]!r} and {header[exact[1]]!r} could be the {role} column")
            if exact:
                found[role] = exact[0]
                break
    if found == {"file": 0} and sum(map(bool, names)) == 2 and names[1]:  # as in Kaggle's id,has_cactus
        found["label"] = 1
    return found


def beside(folder: layout.Folder) -> list[Path]:
    """The folder's tables of labels. Kaggle's sample submission and our own suspects only look like one."""
    names = {*folder.files, *folder.unwrapped().files}
    tables = []
    for path in sorted(Path(name) for name in names if name.lower().endswith(SUFFIXES)):
        with suppress(SMCError):
            if "submission" not in path.name.lower() and (lines := _cells(path)) and "suggested" not in lines[0][1]:
                tables.append(path)
    return tables


def check_agreement(tables: list[Path], rows: list[Row]) -> None:
    """Folders such as part_1 and part_2 are no classes if a table gives their images labels of its own."""
    classes = {layout.stem(row.path): row.label for row in rows} if tables else {}
    for path in tables if len(classes) == len(rows) else ():
        (_, header), *body = _cells(path)
        file, label = itemgetter("file", "label")(_columns(path, header))
        named = {layout.stem(cells[file]): cells[label] for _, cells in body if len(cells) > max(file, label)}
        pairs = {(classes[name], named[name]) for name in named.keys() & classes.keys()}
        if len(pairs) > len(dict(pairs)) and not any(folder == label for folder, label in pairs):
            raise SMCError(f"{path} labels the images otherwise than their folders do; give it as the data, or move it")


def listing(path: Path) -> tuple[list[Row], list[str]]:
    """A row for each labelled file that the table names, and notes on the rest."""
    if not (lines := _cells(path)):
        raise SMCError(
            f"{path} needs a header that names two of its columns file and label, above a row for each image"
        )
    (_, header), *body = lines
    columns, finder = _columns(path, header), _Finder(path.parent)
    rows: dict[tuple[str, str], Row] = {}
    labels: dict[str, str] = {}
    unlabelled, repeated = [], []
    for number, cells in (line for line in body if any(line[1])):
        try:
            if any(cells[len(header) :]):
                raise SMCError("it has more cells than the header; put a name that holds a separator in quotes")
            cell = defaultdict(str, {role: cells[place] for role, place in columns.items() if place < len(cells)})
            label = _label(cell["label"])
            if label.lower() in layout.UNLABELLED:
                unlabelled.append(str(path.parent / cell["file"]))
                continue
            split = layout.split_named(cell["split"]) if "split" in columns else "train"
            if split is None:
                raise SMCError(f"the split {cell['split']!r} is not train, val or test")
            row = Row(finder.find(cell["file"]), label, split, spelled(cell["group"]))
            if labels.setdefault(row.path, label) != label:
                raise SMCError(f"{cell['file']!r} is labelled both {labels[row.path]!r} and {label!r}; keep one label")
            if rows.setdefault((row.path, split), row) is not row:
                repeated.append(row.path)
        except SMCError as error:
            raise SMCError(f"{path}, line {number}: {error}") from None
    _check_spellings(path, set(labels.values()))
    named = {layout.stem(name) for name in unlabelled}
    others = [name for name in finder.beside(labels.keys()) if layout.stem(name) not in named and is_image(name)]
    notes = [f"Columns of {path.name}: {', '.join(f'{header[i]!r} is the {role}' for role, i in columns.items())}."]
    for why, names in (("having no label", unlabelled), ("as repeated rows", repeated), ("having no row", others)):
        notes += layout.left_out(why, names, path.parent)
    return list(rows.values()), notes


@cache
def _label(cell: str) -> str:
    if re.search(r"[\x00-\x1f]", cell):
        raise SMCError(f"the label {cell[:40]!r} holds a line break or a control character; is a quote left open?")
    return re.sub(r"^(-?\d+)\.0$", r"\1", spelled(cell))  # one gap in the column makes pandas write 3 as 3.0


def _check_spellings(path: Path, labels: set[str]) -> None:
    """Labels are often typed by hand, and a slip would make a class of its own. Single letters may differ by case."""
    seen: dict[str, str] = {}
    for label in sorted(labels):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if len(plain) > 1 and seen.setdefault(plain, label) != label:
            raise SMCError(
                f"{path}: are {seen[plain]!r} and {label!r} one class? If so, spell them alike; if not, rename one"
            )


class _Finder:
    """The file that a name in the table means. The name may lack its suffix or its folders."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folder = cache(self._scan)  # one listing of a folder is quicker than a look for each file

    @staticmethod
    def _key(path: str) -> str:
        return spelled(path).replace("\\", "/").casefold()

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        """Each file under its name, with and without the suffix."""
        found = defaultdict(list)
        for path in layout.Folder(self.root).below():
            for key in {self._key(path), self._key(path.rsplit(".", 1)[0])}:
                found[key.rpartition("/")[2]].append((key, path))
        return found

    def _scan(self, folder: str) -> tuple[str, set[str]]:
        path = Path(os.path.normpath(self.root / folder))
        return f"{path}{os.sep}", set(layout.Folder(path).files if path.is_dir() else ())

    def beside(self, found: Set[str]) -> list[str]:
        """The other files in the folders of these."""
        folders = {os.path.relpath(home, self.root) for home in {path.rpartition(os.sep)[0] for path in found}}
        return sorted(path for folder in folders for path in self._folder(folder)[1] - found)

    def find(self, name: str) -> str:
        folder, _, file = name.replace("\\", "/").rpartition("/")
        home, files = self._folder(folder)
        if (exact := home + file) in files and is_image(exact):
            return exact
        key = self._key(name).removeprefix("./")
        fits = self._by_name.get(key.rpartition("/")[2], [])
        if re.match(r"/|\w:/", key):  # a path on another machine ends as ours does
            paths = [path for known, path in fits if key.endswith(known.removeprefix(self._key(str(self.root))))]
        else:
            paths = [path for known, path in fits if known.endswith(f"/{key}")]
        paths = [path for path in paths if is_image(path)]
        if not paths:
            raise SMCError(f"there is no image {name!r} in or below {self.root}")
        if len(paths) > 1:
            raise SMCError(f"{name!r} could be {paths[0]} or {paths[1]}; give its folder and its suffix")
        return paths[0]
