"""All randomness derives from (seed, purpose, position), so methods are paired and resuming stores no generator."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *position])


def torch_seed(seed: int, purpose: str, *position: int) -> int:
    return int(generator(seed, purpose, *position).integers(2**63))
