"""The sequences that a probe runs a network on."""

from typing import NamedTuple

import numpy as np

from odyssey.datasets.sequences import KINDS, Dataset, Example
from odyssey.errors import OdysseyError

LONGEST = 1000
_STRETCH = 200  # of a text
_MOST_SEQUENCES, _MOST_FRAMES, _MOST_VALUES = 2000, 32_000, 4_000_000


class Sample(NamedTuple):
    """Padded to one length. The first sequence is the one that is shown alone."""

    inputs: np.ndarray  # (time, sequences, features)
    lengths: np.ndarray
    classes: np.ndarray  # (time, sequences); -1 where there is none


def spread(examples: list[Example], count: int) -> list[Example]:
    """Evenly over the list, which may be sorted by class."""
    # By the golden ratio, as a fixed stride could fall in step with classes that take turns.
    order = np.argsort(np.arange(len(examples)) * 0.6180339887498949 % 1)
    return [examples[n] for n in np.sort(order[:count])]


def validation_sample(dataset: Dataset, shown: int, width: int, whole: bool) -> Sample:
    examples = dataset.valid
    if dataset.task == "language":
        starts = range(0, len(examples[0].inputs), _STRETCH)
        examples = [Example(*(array[n : n + _STRETCH] for array in examples[0])) for n in starts]
    if not 0 <= shown < len(examples):
        raise OdysseyError(f"The validation split has sequences 0 to {len(examples) - 1}, and no {shown}.")
    longest = max(len(example.inputs) for example in examples)
    steps = longest if whole else min(longest, LONGEST)
    room = min(_MOST_FRAMES, _MOST_VALUES // max(width, dataset.inputs)) // (1 if whole else steps)
    others = examples[:shown] + examples[shown + 1 :]
    chosen = [examples[shown], *spread(others, min(room, _MOST_SEQUENCES))]

    lengths = np.array([min(len(example.inputs), steps) for example in chosen])
    inputs = np.zeros((lengths.max(), len(chosen), dataset.inputs), np.float32)
    classes = np.full(inputs.shape[:2], -1)
    has_classes = bool(dataset.codec.labels) and KINDS[dataset.task].per != "transcript"
    for n, ((frames, target), length) in enumerate(zip(chosen, lengths, strict=True)):
        if dataset.codec.symbols:
            inputs[np.arange(length), n, frames[:length]] = 1
        else:
            inputs[:length, n] = frames[:length]
        if has_classes:
            classes[:length, n] = target[:length] if target.ndim else target
    return Sample(inputs, lengths, classes)
