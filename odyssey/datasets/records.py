"""What every reader gives: sequences as they stand in the files, each of which knows where it is from."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from odyssey.datasets.codec import Codec, Label
from odyssey.errors import OdysseyError

TRAIN, VALID, TEST = range(3)
SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
SPLIT_NAMES |= dict.fromkeys(("valid", "validation", "val", "dev"), VALID)


class Clock(NamedTuple):
    """When a series' frames are."""

    series: str  # its id
    moments: np.ndarray
    spelled: Callable[[int], str]


@dataclass(slots=True)
class Record:
    inputs: np.ndarray  # (frames, features)
    target: Any  # an array of labels or of numbers, if the task needs one
    place: Callable[[int], str]  # from a frame's number to its file and row
    split: Any = None  # TRAIN, VALID or TEST; a series has an array, with one for each frame
    group: Any = None
    clock: Clock | None = None


@dataclass
class Corpus:
    task: str
    records: list[Record]
    codec: Codec = field(default_factory=Codec)  # as far as the reader knows it
    notes: list[str] = field(default_factory=list)


def at(place: str) -> Callable[[int], str]:
    """For a sequence whose frames all stand in one place."""
    return lambda frame: place


def split_named(name: Any, place: str) -> int:
    if (split := SPLIT_NAMES.get(str(name).strip().lower())) is None:
        raise OdysseyError(f"{place}: The split is '{name}', and must be train, valid or test.")
    return split


def as_labels(values: np.ndarray) -> list[Label]:
    """So that 1, 1.0 and "1" are one label, in whichever format they come. "01" stays text."""
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values.tolist()]
    if all(re.fullmatch(r"(0|-?[1-9]\d*)([.,]0*)?", text) for text in texts):
        return [int(re.split("[.,]", text)[0]) for text in texts]
    return [*texts]


def transcript(text: str, tokens: str | None) -> np.ndarray:
    return np.array(text.split() if tokens == "words" else list(text), dtype=str)


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Name the file in any error of its format."""
    caught: tuple[type[Exception], ...] = OSError, *faults
    try:
        yield
    except UnicodeDecodeError as error:
        raise OdysseyError(f"{path}: It is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except caught as error:
        raise OdysseyError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
