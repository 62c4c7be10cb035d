"""The classic tests of memory. Each has a `length`, and no sequence occurs twice."""

from collections.abc import Callable

import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import Dataset, Example
from odyssey.errors import OdysseyError

MOST_FRAMES = 10**8
_COPIED, _COPY_SYMBOLS, _MEMORY_SYMBOLS = 10, 8, 64

# RandomState, because its stream is frozen for all versions of NumPy.
Rng = np.random.RandomState
Made = tuple[str, np.ndarray, np.ndarray, Codec]


def _adding(rng: Rng, count: int, length: int) -> Made:
    """Two steps are marked, one in each half. Give the sum of their values."""
    if length < 2:
        raise OdysseyError("data.length must be 2 or more, to mark two steps.")
    values, marks = rng.random_sample((count, length)), np.zeros((count, length))
    for low, high in ((0, length // 2), (length // 2, length)):
        marks[np.arange(count), rng.randint(low, high, count)] = 1
    sums = (values * marks).sum(axis=1, keepdims=True)
    codec = Codec(features=["value", "marker"], targets=["sum"], target_mean=[1.0], target_scale=[1.0])
    return (
        "regression",
        np.stack([values, marks], axis=2).astype(np.float32),
        (sums - 1).astype(np.float32),
        codec,
    )


def _answered(question: np.ndarray, answer: np.ndarray, symbols: int, labels: int) -> Made:
    """The answer is due at once after the question, while the input is the last symbol, a blank."""
    inputs = np.pad(question, [(0, 0), (0, answer.shape[1])], constant_values=symbols - 1)
    targets = np.pad(answer, [(0, 0), (question.shape[1], 0)], constant_values=-1)
    codec = Codec(symbols=symbols, labels=list(range(labels)))
    return "framewise", inputs.astype(np.int16), targets.astype(np.int32), codec


def _copying(rng: Rng, count: int, length: int) -> Made:
    """Ten symbols, `length` steps' wait of which the last is a signal, and then the ten again."""
    symbols, wait = (
        rng.randint(_COPY_SYMBOLS, size=(count, _COPIED)),
        np.full((count, length), _COPY_SYMBOLS + 1),
    )
    wait[:, -1] = _COPY_SYMBOLS
    return _answered(np.hstack([symbols, wait]), symbols, _COPY_SYMBOLS + 2, _COPY_SYMBOLS)


def _memorisation(rng: Rng, count: int, length: int) -> Made:
    symbols = rng.randint(_MEMORY_SYMBOLS, size=(count, length))
    return _answered(symbols, symbols, _MEMORY_SYMBOLS + 1, _MEMORY_SYMBOLS)


def _addition(rng: Rng, count: int, length: int) -> Made:
    """Two numbers of `length` digits around a plus sign, and then their sum, with a leading 0 or 1."""
    first, second = rng.randint(10, size=(2, count, length))
    total = np.pad(first + second, [(0, 0), (1, 0)])
    for place in range(length, 0, -1):
        total[:, place - 1] += total[:, place] // 10
    return _answered(np.hstack([first, np.full((count, 1), 10), second]), total % 10, 12, 10)


def _parity(rng: Rng, count: int, length: int) -> Made:
    bits = rng.randint(2, size=(count, length))
    inputs, codec = bits[..., None].astype(np.uint8), Codec(features=["bit"], labels=[0, 1])
    return "classification", inputs, (bits.sum(axis=1) % 2).astype(np.int32), codec


GENERATORS: dict[str, Callable[[Rng, int, int], Made]] = {
    "adding": _adding,
    "copying": _copying,
    "addition": _addition,
    "memorisation": _memorisation,
    "parity": _parity,
}


def generate(name: str, length: int, sequences: int) -> Dataset:
    """Split 80/10/10. Repeats are dropped, or a short task could be tested on what it was taught."""
    if length * sequences > MOST_FRAMES:
        raise OdysseyError(f"data.length times data.sequences may be {MOST_FRAMES:,} at most.")
    task, inputs, targets, codec = GENERATORS[name](Rng(0), sequences, length)
    distinct = list({row.tobytes(): number for number, row in enumerate(inputs)}.values())
    if len(distinct) < 10:
        raise OdysseyError(f"At length {length}, {name} has only {len(distinct)} distinct sequences.")
    examples = [Example(inputs[n], np.asarray(targets[n])) for n in distinct]
    tenth = len(examples) // 10
    splits = examples[: -2 * tenth], examples[-2 * tenth : -tenth], examples[-tenth:]
    notes = (f"Repeated sequences dropped: {dropped:,}.",) if (dropped := sequences - len(distinct)) else ()
    return Dataset(task, len(codec.labels) or 1, *splits, codec, notes)
