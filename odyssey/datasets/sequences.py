"""A data set in memory, as the networks see it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from odyssey.datasets.codec import Codec

SPLITS = "train", "valid", "test"


class Kind(NamedTuple):
    """What a task predicts."""

    metric: str
    per: Literal["frame", "sequence", "transcript"]
    predicts_inputs: bool = False  # so a network that also ran backwards would see the answer


KINDS = {
    "next-frame": Kind("negative log-likelihood, nats per frame", "frame", True),
    "language": Kind("bits per character", "frame", True),
    "translation": Kind("bits per target token", "frame", True),
    "forecast": Kind("next-step RMSE, in the target's units", "frame", True),
    "framewise": Kind("frame error rate", "frame"),
    "framewise-regression": Kind("RMSE, in the target's units", "frame"),
    "classification": Kind("error rate", "sequence"),
    "regression": Kind("RMSE, in the target's units", "sequence"),
    "ctc": Kind("character error rate, by best path", "transcript"),
}


class Example(NamedTuple):
    """A frame whose target is NaN, or the label -1, is not scored."""

    inputs: np.ndarray  # (frames, features), or (frames,) symbols that stand for one-hot rows
    target: np.ndarray  # whatever the task predicts


class Baseline(NamedTuple):
    """A predictor that learns next to nothing, and its metric."""

    name: str
    valid: float
    test: float


@dataclass(frozen=True)
class Dataset:
    task: str
    outputs: int
    train: list[Example]
    valid: list[Example]
    test: list[Example]
    codec: Codec = field(default_factory=Codec)
    notes: tuple[str, ...] = ()  # the choices that were made in reading it
    baseline: Baseline | None = None  # if it takes more than the examples to find
    description: str | None = None  # if it is not the catalogue's set that it stands in for

    @property
    def splits(self) -> dict[str, list[Example]]:
        return dict(zip(SPLITS, (self.train, self.valid, self.test), strict=True))

    @property
    def inputs(self) -> int:
        return self.codec.symbols or int(self.train[0].inputs.shape[1])

    @cached_property
    def training_frames(self) -> int:
        return sum(len(example.inputs) for example in self.train)

    @cached_property
    def image(self) -> tuple[int, int] | None:
        """A whole input's rows and columns, if all sequences are of one length."""
        lengths = {len(example.inputs) for split in self.splits.values() for example in split}
        return self.codec.image or (lengths.pop(), self.inputs) if len(lengths) == 1 else None

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        """In translation, the longest source, and the longest target with its end."""
        if self.task != "translation":
            return None
        marks = [scored(example.target) for split in self.splits.values() for example in split]
        return max(int((~own).sum()) for own in marks), max(int(own.sum()) for own in marks)

    def digest(self) -> str:
        """A hash of what the networks see, so that it covers the split and the preprocessing too."""
        units = " ".join(f"{unit:.6g}" for unit in self.codec.target_scale)
        digest = hashlib.sha256(f"{self.task} {self.outputs}{units}".encode())
        for split in self.splits.values():
            digest.update(f"split of {len(split)}".encode())
            for array in (array for example in split for array in example):
                digest.update(f"{array.dtype} {array.shape}".encode() + array.tobytes())
        return digest.hexdigest()


def scored(targets: np.ndarray) -> np.ndarray:
    """Which of these frames' targets count."""
    return targets >= 0 if targets.ndim == 1 else ~np.isnan(targets[:, 0])
