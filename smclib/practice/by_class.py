"""How a run does on each class, which accuracy alone hides when the classes are uneven."""

import numpy as np
import pandas as pd

from smclib.data.summary import baseline
from smclib.report.formats import Table
from smclib.store import Record, unpacked

MAX_COLUMNS = 30  # with more classes, only the table's CSV has the whole confusion matrix


def table(record: Record, name: str) -> Table:
    """Each class's recall, and the confusion matrix: at the best validation epoch, or else at the last."""
    classes, scores = record["classes"], record["selected"] or record
    labels, counts = unpacked(record["labels"], "<u2"), np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (labels, unpacked(scores["guesses"], "<u2")), 1)
    sizes = pd.Series(counts.sum(axis=1))
    numbers = pd.DataFrame({"class": classes, "images": sizes, "recall": 100 * counts.diagonal() / sizes})
    matrix = pd.DataFrame(counts, columns=[f"as {name}" for name in classes])
    recalls = numbers.recall.map("{:.1f}".format, na_action="ignore").fillna("–")
    shown = pd.DataFrame({"Class": classes, "Test images": sizes, "Recall (%)": recalls})
    note = f"Balanced accuracy is {scores['balanced_accuracy']:.1f}%. {baseline(labels)}"
    if never := (counts.sum(axis=0) == 0).sum():
        note += f" The model never predicts {never} of the {len(classes)} classes."
    title = f"{name} on each class, at the {'best validation' if record['selected'] else 'last'} epoch"
    return Table(title, shown.join(matrix) if len(classes) <= MAX_COLUMNS else shown, numbers.join(matrix), note)
