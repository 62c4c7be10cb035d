"""The piano rolls, which come as matrices with nothing to check."""

from pathlib import Path

import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import Dataset, Example

LOWEST_PIANO_KEY = 21


def read_piano_rolls(path: Path, frames_per_beat: int) -> Dataset:
    """Predict each frame from those before it, over the range of keys that occurs."""
    from scipy.io import loadmat

    matrices = loadmat(path)
    splits = [matrices[name][0] for name in ("traindata", "validdata", "testdata")]
    played = np.flatnonzero(np.any([roll.any(axis=0) for split in splits for roll in split], axis=0))
    keys = slice(played[0], played[-1] + 1)
    train, valid, test = ([Example(roll[:-1, keys], roll[1:, keys]) for roll in split] for split in splits)
    notes = range(LOWEST_PIANO_KEY + keys.start, LOWEST_PIANO_KEY + keys.stop)
    names = [f"MIDI {note}" for note in notes]
    codec = Codec(features=names, lowest_key=notes[0], frames_per_beat=frames_per_beat)
    return Dataset("next-frame", len(notes), train, valid, test, codec)
