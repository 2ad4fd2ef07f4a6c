"""The labels to check: a run's training and validation images, with the likeliest wrong labels first."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from smclib.data import splits
from smclib.data.dataset import Dataset
from smclib.recipe import RunConfig
from smclib.store import Record, unpacked

COLUMNS = ("file", "label", "suggested", "score", "flagged")


def table(record: Record, config: RunConfig, dataset: Dataset) -> pd.DataFrame:
    """From a run with `audit`. The index is each image's row in the data set's source."""
    parts, audit, classes = splits.for_run(dataset, config), record["audit"], np.array(dataset.classes)
    judged = [split for split in (parts.train, parts.val) if split]
    rows, labels = (np.concatenate([getattr(split, key) for split in judged]) for key in ("rows", "labels"))
    root = Path(config.data) if Path(config.data).is_dir() else Path(config.data).parent
    frame = pd.DataFrame(
        {
            "file": [str(dataset.files[row]).removeprefix(f"{root}{os.sep}") for row in rows],
            "label": classes[labels],
            "suggested": classes[unpacked(audit["suggested"], "<u2")],
            "score": unpacked(audit["scores"], "<f4").astype(float),
        },
        rows,
    ).sort_values("score", ascending=False, kind="stable")
    return frame.assign(score=frame.score.round(4), flagged=np.arange(len(frame)) < audit["flagged"])


def sentence(suspects: pd.DataFrame) -> str:
    flagged = suspects.flagged.sum()
    return f"Flagged as likely to be wrong: {flagged:,} of the {len(suspects):,} training and validation labels"
