"""Random data with the shapes of the licensed corpora: their widths, labels and spread of lengths."""

import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import Dataset, Example

# Task, inputs, labels, mean frames a sequence, and validation sequences per training one.
SHAPES = {"timit": ("framewise", 39, 61, 305, 0.11), "iam": ("ctc", 4, 81, 310, 0.55)}
FRAMES_PER_CHARACTER = 12


def shaped_like(corpus, sequences=128):
    task, inputs, labels, frames, share = SHAPES[corpus]
    rng = np.random.default_rng(0)

    def split(count):
        lengths = rng.gamma(12, frames / 12, count).astype(int)
        targets = lengths // FRAMES_PER_CHARACTER if task == "ctc" else lengths
        return [
            Example(
                rng.standard_normal((length, inputs), np.float32),
                rng.integers(labels, size=n, dtype=np.int32),
            )
            for length, n in zip(lengths, targets, strict=True)
        ]

    valid = split(round(share * sequences))
    return Dataset(
        task, labels + (task == "ctc"), split(sequences), valid, valid, Codec(labels=list(range(labels)))
    )
