"""The two things that change over training, free of torch so that figures can draw them."""

import math


def learning_rate(initial: float, schedule: str, epoch: int, epochs: int) -> float:
    """The rate in `epoch`, counted from 0: cosine decay, or a tenth after each third of the training."""
    if schedule == "step":
        return initial * 0.1 ** (3 * epoch // epochs)
    return initial * (1 + math.cos(math.pi * epoch / epochs)) / 2
