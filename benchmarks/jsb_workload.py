"""The JSB study's data and hyperparameters, for the GPU benchmarks."""

import os
from pathlib import Path

import numpy as np

from odyssey.datasets.readers.rolls import read_piano_rolls
from odyssey.datasets.sequences import Dataset, Example

KEY_COUNT = 54


def load_jsb():
    """Return the chorales in ODYSSEY_DATA, or else random sequences of their shape; and a description."""
    path = Path(os.environ.get("ODYSSEY_DATA", ""), "music", "JSB_Chorales.mat")
    if path.is_file():
        return read_piano_rolls(path, 1), "JSB Chorales"
    rng = np.random.default_rng(0)

    def generate_split(sequence_count):
        lengths = rng.gamma(9, 60 / 9, sequence_count).clip(25, 129).astype(int)
        rolls = [(rng.random((length, KEY_COUNT)) < 3.9 / KEY_COUNT).astype(np.uint8) for length in lengths]
        return [Example(roll[:-1], roll[1:]) for roll in rolls]

    splits = map(generate_split, (229, 76, 77))
    return Dataset("next-frame", KEY_COUNT, *splits), "random data of JSB's shape"
