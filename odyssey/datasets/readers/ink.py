"""Pen strokes, in the features of Greff et al., and strings of pen digits."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from odyssey.datasets.codec import Codec
from odyssey.datasets.records import TEST, TRAIN, VALID, Corpus, Record, at

FEATURES = ["dx", "dy", "time in stroke", "pen lift"]
_DIGITS_IN_A_STRING = 3, 4, 5, 6
_VALIDATION_SHARE = 0.15


def ink_features(strokes: list[np.ndarray]) -> np.ndarray:
    """From strokes of (x, y, time) points, at half their rate. A stroke's last point is always kept."""
    kept = [(stroke[(len(stroke) - 1) % 2 :: 2], stroke[0, 2]) for stroke in strokes if len(stroke)]
    if not kept:
        return np.empty((0, len(FEATURES)), np.float32)
    points = np.concatenate([stroke for stroke, _ in kept])
    lengths = [len(stroke) for stroke, _ in kept]
    lifts = np.zeros(len(points))
    lifts[np.cumsum(lengths) - 1] = 1
    moves = np.diff(points[:, :2], axis=0, prepend=points[:1, :2])
    elapsed = points[:, 2] - np.repeat([began for _, began in kept], lengths)
    return np.column_stack([moves, elapsed, lifts]).astype(np.float32)


def pen_digits(path: Path) -> list[tuple[list[np.ndarray], str, bool]]:
    """Each digit's strokes, its label, and whether a training writer wrote it. Time counts points."""
    table = pq.read_table(path)
    sample, stroke, x, y, digit = (table[name].to_numpy() for name in ("sample", "stroke", "x", "y", "digit"))
    points, split = np.column_stack([x, y, np.arange(len(x))]).astype(float), table["split"].to_numpy()
    return [
        (
            np.split(points[rows], np.flatnonzero(np.diff(stroke[rows])) + 1),
            str(digit[rows[0]]),
            split[rows[0]] == "train",
        )
        for rows in np.split(np.arange(len(x)), np.flatnonzero(np.diff(sample)) + 1)
    ]


def side_by_side(digits: list[list[np.ndarray]], gap: float = 30) -> list[np.ndarray]:
    line, left = [], 0.0
    for strokes in digits:
        xs = np.concatenate(strokes)[:, 0]
        line += [stroke + np.array([left - xs.min(), 0, 0]) for stroke in strokes]
        left += np.ptp(xs) + gap
    return line


def read_pen_strings(path: Path) -> Corpus:
    """Each digit is used once. The test writers are the original set's."""
    digits, records, rng = pen_digits(path), [], np.random.RandomState(0)
    training = [digit for digit in digits if digit[2]]
    cut = round(len(training) * (1 - _VALIDATION_SHARE))
    parts = {TRAIN: training[:cut], VALID: training[cut:], TEST: [digit for digit in digits if not digit[2]]}
    for split, own in parts.items():
        ends = np.cumsum(rng.choice(_DIGITS_IN_A_STRING, len(own)))
        for string in np.split(rng.permutation(len(own)), ends[ends < len(own)]):
            features = ink_features(side_by_side([own[n][0] for n in string]))
            records.append(Record(features, np.array([own[n][1] for n in string]), at(str(path)), split))
    codec = Codec(front_end="ink", features=FEATURES, labels=list("0123456789"), spelled=True)
    return Corpus("ctc", records, codec)
