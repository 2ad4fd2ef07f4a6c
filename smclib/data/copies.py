"""Which images are one picture: exact copies, near-copies, and those that the user or an export tool tied together."""

import hashlib
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from smclib.data.dataset import OnDisk, Row
from smclib.errors import SMCError
from smclib.files import cache_dir, replacing

CROWD = 50  # more look-alikes than this are a kind of picture, such as trousers, and not copies of one
MAX_DISTANCE = 0.11  # between the signatures of near-copies; unrelated pictures are about 1.4 apart
MAX_SHARE = 0.4  # of the distance from a picture to its CROWD-th nearest neighbour
_ROUNDS, _CELL = 8, 512  # the pictures are divided this often into cells of at most this many
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_METHOD = 1  # raise it when this file finds other groups
# How Roboflow, Augmentor and people's own scripts end the name of what they make from an original.
_DERIVED = re.compile(
    r"(_[a-z]{3,4}\.rf\.\w+|\.rf\.\w+|\.[a-z]{3,4}_[0-9a-f-]{36}"
    r"|[-_ ]+(aug(mented)?|copy|[hv]?flip(ped|lr|tb)?|mirror(ed)?|rot(ated?)?)([-_ ]?\d+)?)$",
    re.IGNORECASE,
)


def grouped_by_name(rows: list[Row]) -> list[Row]:
    """The rows, with a group for the files of one folder that are named after one original."""
    originals, made = [], Counter[str]()
    for row in rows:
        path = row.path.rsplit(".", 1)[0]
        if ending := _DERIVED.search(path, path.rfind(os.sep) + 2):
            path = path[: ending.start()]
            made[path] += 1
        originals.append(path)
    sizes = Counter(row.label for row in rows)
    # Names such as cat_aug_1 to cat_aug_500 tell the class, and not the original.
    return [
        row._replace(group=row.group or path) if path in made and made[path] <= sizes[row.label] / 2 else row
        for row, path in zip(rows, originals, strict=True)
    ]


def pictures(source: np.ndarray | OnDisk, hashes: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """A number for each image, shared by its copies and by the images of its group, if that is not empty."""
    key = hashlib.sha256(hashes.tobytes() + labels.tobytes() + repr((groups, _METHOD)).encode()).hexdigest()[:16]
    path = cache_dir() / "copies" / f"{key}.npz"
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        return stored["pictures"]  # the archive's own checksum shows any damage
    # Working on the distinct images, in the order of their hashes, makes the result independent of the files' order.
    _, rows, distinct = np.unique(hashes, return_index=True, return_inverse=True)
    alike = _connected(len(rows), _near_copies(source, rows))[distinct]
    # Simple drawings, or the frames of a film, can form one chain of look-alikes. No split could keep that together.
    sizes = np.bincount(alike[rows])[alike]
    too_many = sizes > np.minimum(CROWD, np.bincount(labels)[labels] / 2)
    first: dict[int | str, int] = {}
    links = [
        (own, first.setdefault(kind, own)) for own, kind in zip(distinct[~too_many], alike[~too_many], strict=True)
    ]
    links += [(own, first.setdefault(group, own)) for own, group in zip(distinct, groups, strict=True) if group]
    found = _connected(len(rows), np.array(links, int).reshape(-1, 2))[distinct]
    with suppress(SMCError), replacing(path) as file:  # with no cache to write to, they are found again each time
        np.savez(file, pictures=found)
    return found


def _connected(count: int, links: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    return csgraph.connected_components(coo_array((np.ones(len(links)), links.T), (count, count)), directed=False)[1]


def _signatures(source: np.ndarray | OnDisk, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's coarsest cosine waves as a unit vector, and the signs that each of the four mirrorings gives them.

    Compression and resizing hardly touch these waves. Mean brightness is left out, and contrast is divided out.
    """
    side = source[rows[:1]].shape[1]
    waves = np.cos(np.pi * np.outer(np.arange(min(8, side)), np.arange(side) + 0.5) / side).astype(np.float32)
    waves[0] /= np.sqrt(2)
    band, down, across = np.mgrid[:3, : len(waves), : len(waves)].reshape(3, -1)
    # Finer waves of brightness are weaker but tell pictures apart better. Of colour, JPEG keeps only the coarsest.
    weights = np.where(band == 0, np.hypot(down, across), np.maximum(down, across) < 3).astype(np.float32)
    used, pieces, step = weights > 0, [], max(1, 2**20 // side**2)
    for start in range(0, len(rows), step):
        images = source[rows[start : start + step]]
        columns = (waves @ images.reshape(-1, side, side * 3).astype(np.float32)).reshape(len(images), -1, side, 3)
        spectra = np.moveaxis(waves @ columns @ _YCBCR.T, 3, 1).reshape(len(images), -1)
        pieces.append((spectra * weights)[:, used])
    vectors = np.concatenate(pieces)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), side)  # a blank image is like no other
    mirrors = (-1.0) ** np.stack([0 * down, down, across, down + across])
    return vectors, mirrors[:, used].astype(np.float32)


def _cells(points: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the rows along random directions until few are left. Points that are very near seldom part."""
    if len(rows) <= _CELL:
        yield rows
        return
    one, other = points[random.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (one - other), kind="stable")], 2):
        yield from _cells(points, half, random)


def _near_pairs(vectors: np.ndarray) -> np.ndarray:
    """The pairs that are far nearer than their other neighbours. Only those in one cell are compared."""
    unsigned, random = np.abs(vectors), np.random.default_rng(0)  # the same for a picture and its mirror images
    limits, pairs, found = np.full(len(vectors), np.inf), [], []
    for _ in range(_ROUNDS if len(vectors) > _CELL else 1):
        for rows in _cells(unsigned, np.arange(len(vectors)), random):
            squares = 2 - 2 * unsigned[rows] @ unsigned[rows].T  # of the distances
            rank = min(CROWD, len(rows) * 3 // 4)
            limits[rows] = np.minimum(limits[rows], MAX_SHARE**2 * np.partition(squares, rank)[:, rank])
            near = (squares < limits[rows, None]) & (rows != rows[:, None])
            pairs.append(rows[np.argwhere(near)])
            found.append(squares[near])
    every = np.concatenate(pairs)
    return np.unique(every[np.concatenate(found) < limits[every[:, 0]]], axis=0)


def _near_copies(source: np.ndarray | OnDisk, rows: np.ndarray) -> np.ndarray:
    """Pairs of places in `rows`."""
    vectors, mirrors = _signatures(source, rows)

    def distance(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.sqrt(np.abs(2 - 2 * (ones * others @ mirrors.T).max(axis=-1)))

    pairs = _near_pairs(vectors)
    pieces = np.array_split(pairs, 1 + len(pairs) // 2**16)
    distances = np.concatenate([distance(vectors[piece[:, 0]], vectors[piece[:, 1]]) for piece in pieces])
    # A brightened copy is further off if its highlights have burnt out, so the nearest few are tried in its tones.
    tries = Counter[int]()
    for number in np.argsort(distances, kind="stable")[(distances < MAX_DISTANCE).sum() :]:
        one, other = pairs[number]
        tries[one] += 1
        if tries[one] <= 3:
            toned = _in_tones_of(*source[rows[[one, other]]])
            distances[number] = distance(_signatures(toned[None], np.arange(1))[0][0], vectors[other])
    return pairs[distances < MAX_DISTANCE]


def _in_tones_of(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The image with each level replaced by the one of the same rank in the other."""
    counts, theirs = (np.bincount(each.ravel(), minlength=256) for each in (image, other))
    return np.searchsorted(theirs.cumsum(), counts.cumsum() - counts / 2)[image]
