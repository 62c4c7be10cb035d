"""How a data set's raw values became a network's inputs and targets. A model carries this with it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

Label = int | str
# In translation, the symbol that ends a source or a target, and the one for any rare token.
END, UNKNOWN = 0, 1


@dataclass(frozen=True)
class Codec:
    # From a file to raw features.
    front_end: Literal["audio", "ink"] | None = None
    sample_rate: int | None = None
    columns: list[str] = field(default_factory=list)  # a table's
    categories: dict[str, list[str]] = field(
        default_factory=dict
    )  # of the columns of text, each of which becomes a one-hot row
    sequence: str | None = None
    time: str | None = None
    vectors: bool = False  # an example is one frame
    image: tuple[int, int] | None = None  # rows and columns, which the frames hold in reading order
    source_tokens: list[str] = field(default_factory=list)  # in translation, their symbols follow the labels'

    # From raw features to inputs.
    features: list[str] = field(default_factory=list)
    symbols: int = 0  # if the inputs are symbols, how many there are
    levels: list[int] | None = None  # the features that a forecast is given as they are,
    changes: list[int] = field(default_factory=list)  # and those that it is given as steps
    mean: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    window: int | None = None  # of a series

    # From outputs to predictions.
    labels: list[Label] = field(default_factory=list)
    spelled: bool = False  # a transcript's or a translation's labels are characters, to be joined
    targets: list[str] = field(default_factory=list)  # a forecast's are its first features
    target_mean: list[float] = field(default_factory=list)
    target_scale: list[float] = field(default_factory=list)
    lowest_key: int | None = None  # the MIDI number of a piano roll's first column
    frames_per_beat: int = 2

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def unscaled(self, raw: np.ndarray) -> np.ndarray:
        if self.levels is None:
            return raw
        steps = np.diff(raw[:, self.changes], axis=0, prepend=raw[:1, self.changes])
        return np.concatenate([raw[:, self.levels], steps], axis=1)

    def encode(self, raw: np.ndarray) -> np.ndarray:
        """A sequence of raw features, as the network's inputs."""
        if not self.mean:
            return raw
        return ((self.unscaled(raw) - self.mean) / self.scale).astype(np.float32)


def moments(rows: list[np.ndarray]) -> tuple[list[float], list[float]]:
    """The mean and deviation of each column. A constant column gets a deviation of 1."""
    pooled = np.concatenate(rows)
    mean, deviation = pooled.mean(axis=0, dtype=float), pooled.std(axis=0, dtype=float)
    return mean.tolist(), np.where(deviation > 1e-12 * abs(mean), deviation, 1).tolist()


def windows(steps: int, size: int | None) -> list[tuple[int, int, int]]:
    """A series as (start, first scored step, end): each window runs after the one before it, unscored."""
    size = size or steps
    return [(max(0, first - size), first, min(first + size, steps)) for first in range(0, steps, size)]
