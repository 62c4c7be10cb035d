"""A data set laid out as the compiled programs read it."""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from odyssey.datasets.sequences import KINDS, Dataset, scored
from odyssey.engine.backends.base import LoopBackend
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.tasks.choice import head_for
from odyssey.tasks.heads import Head
from odyssey.training.buckets import length_buckets
from odyssey.training.packing import Batch, balanced, block, filled_lanes

# Scoring holds every activation of a block at once; this bounds its memory.
_FRAMES_PER_BLOCK = 8192
_FRAMES_PER_LONG_BLOCK, _FEWEST_LANES = 65_536, 16
# A step costs about as much as this many more lanes, for reading the weights.
_LANES_OF_OVERHEAD = 2
_LANE_COUNTS = 256, 128, 64, 32, 16, 8, 4, 2, 1
_TYPICAL_BATCHES = 256


class Frames(NamedTuple):
    """Every sequence, end to end. The targets have a row for each frame, or for each sequence."""

    inputs: Any
    targets: Any
    scored: Any


class Layout(NamedTuple):
    """What a program needs to know of the data, besides the shapes of its arrays."""

    head: Head
    per: str
    symbols: int
    stream: bool  # each batch goes on from the state in which the one before it ended
    # In translation, the longest source and target. A lane then holds one pair.
    extent: tuple[int, int] | None


class Grid(NamedTuple):
    """The sizes that a batch is run at."""

    lanes: int
    buckets: tuple[int, ...]
    ragged: bool  # some lane has an end or a seam before the batch's last step
    backend: LoopBackend = XlaLoop()


class Split(NamedTuple):
    blocks: list[Batch]
    predictions: int


class Feed:
    """A data set on the device, shared by the trials of a study."""

    def __init__(self, dataset: Dataset) -> None:
        kind, splits = KINDS[dataset.task], list(dataset.splits.values())
        self.layout = Layout(
            head_for(dataset.task, dataset.codec),
            kind.per,
            dataset.codec.symbols,
            dataset.task == "language",
            dataset.extent,
        )
        self.inputs, self.outputs, self.image = dataset.inputs, dataset.outputs, dataset.image
        examples = [example for split in splits for example in split]
        self.lengths = np.array([len(example.inputs) for example in examples])
        self.starts = np.cumsum(self.lengths) - self.lengths
        targets, marks, counts = _targets([example.target for example in examples], kind.per, self.starts)
        inputs = np.concatenate([example.inputs for example in examples])
        self.frames: Frames = jax.device_put(Frames(inputs, targets, marks))

        ends = np.cumsum(list(map(len, splits)))
        self._train, *held_out = (
            range(end - len(split), end) for split, end in zip(splits, ends, strict=True)
        )
        self.training_frames = dataset.training_frames
        self.predictions = int(counts[self._train].sum())
        self.scoring, blocks = self._stream_blocks(held_out) if self.layout.stream else self._blocks(held_out)
        self.valid, self.test = (
            Split(own, int(counts[numbers].sum())) for own, numbers in zip(blocks, held_out, strict=True)
        )
        self._grid = cache(self._typical_grid)
        self.get_mean_bucket = cache(self._compute_mean_bucket)
        self.frames_on = cache(partial(jax.device_put, self.frames))

    def epoch(self, seed: int, epoch: int, batch_size: int, truncation: int) -> tuple[Grid, Batch]:
        """An epoch's order depends on the seed and the epoch alone: every trial of a study sees the same."""
        if self.layout.stream:
            batches = self._stream(0, batch_size, truncation)
            return Grid(batches.lengths.shape[1], (int(batches.steps.max()),), False), batches
        grid = self._grid(batch_size)
        batches = self._deal(np.random.default_rng([seed, epoch]), batch_size, grid.lanes)
        if batches.steps.max() > grid.buckets[-1]:  # rare, so its program is compiled only if it comes up
            longest = np.sort(self.lengths[self._train])[-batch_size:]
            grid = grid._replace(buckets=(*grid.buckets, int(longest.sum() // grid.lanes + longest[-1])))
        return grid, batches

    def _compute_mean_bucket(self, batch_size: int, truncation: int) -> float:
        """Return the mean length bucket of a typical epoch's batches."""
        grid, batches = self.epoch(0, 1, batch_size, truncation)
        return float(np.take(grid.buckets, np.searchsorted(grid.buckets, batches.steps)).mean())

    def _deal(self, rng: np.random.Generator, batch_size: int, lanes: int) -> Batch:
        order = rng.permutation(len(self._train))
        size = min(batch_size, len(order))
        columns = (
            np.pad(a, (0, -len(order) % size)) for a in (order, self.starts[order], self.lengths[order])
        )
        numbers, starts, lengths = (column.reshape(-1, size) for column in columns)
        return balanced(numbers, starts, lengths, lanes)

    def _typical_grid(self, batch_size: int) -> Grid:
        """The number of lanes with the least work. With fixed seeds, all studies on the data agree."""
        lengths = self.lengths[self._train]
        size = min(batch_size, len(lengths))
        epochs = -(-_TYPICAL_BATCHES * size // len(lengths))

        def steps(lanes: int, epochs: int) -> np.ndarray:
            return np.concatenate(
                [self._deal(np.random.default_rng(n), size, lanes).steps for n in range(epochs)]
            )

        packs = np.ptp(lengths) and not self.layout.extent
        options = [size] + [lanes for lanes in _LANE_COUNTS if lanes < size and packs]
        lanes = int(min(options, key=lambda n: steps(n, min(epochs, 4)).sum() * (n + _LANES_OF_OVERHEAD)))
        typical = steps(lanes, epochs)
        longest = lengths.max() if lanes == size else 1.05 * typical.max()
        return Grid(lanes, length_buckets(typical, int(longest)), size > 1 and bool(np.ptp(lengths)))

    def _blocks(self, splits: list[range]) -> tuple[Grid, list[list[Batch]]]:
        """Blocks of one shape, so that one program scores them all."""
        steps = int(self.lengths[splits[0].start :].max())
        packed = [
            [[n] for n in split] if self.layout.extent else filled_lanes(split, self.lengths, steps)
            for split in splits
        ]
        most = max(1, min(_FEWEST_LANES, _FRAMES_PER_LONG_BLOCK // steps), _FRAMES_PER_BLOCK // steps)
        # The first split is scored at every epoch, so the blocks are cut to fit it.
        width = -(-len(packed[0]) // -(-len(packed[0]) // most))
        parts = [[lanes[first : first + width] for first in range(0, len(lanes), width)] for lanes in packed]
        size = max(width, *(sum(map(len, part)) for split in parts for part in split))
        blocks = [[block(part, self.starts, self.lengths, size, width) for part in split] for split in parts]
        return Grid(width, (steps,), True), blocks

    def _stream_blocks(self, splits: list[range]) -> tuple[Grid, list[list[Batch]]]:
        streams = [self._stream(split.start, 1, _FRAMES_PER_BLOCK) for split in splits]
        steps = max(int(stream.steps.max()) for stream in streams)
        return Grid(1, (steps,), False), [[Batch(*row) for row in zip(*s, strict=True)] for s in streams]

    def _stream(self, number: int, lanes: int, size: int) -> Batch:
        """One sequence as a stretch for each lane, taken `size` steps at a time."""
        total = self.lengths[number]
        stretch = -(-total // lanes)
        firsts = np.arange(0, total, stretch)
        starts = np.arange(0, stretch, size)[:, None] + firsts
        lengths = np.clip(np.minimum(firsts + stretch, total) - starts, 0, size)
        return balanced(np.full_like(starts, number), self.starts[number] + starts, lengths, len(firsts))


def _targets(targets: list[np.ndarray], per: str, starts: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
    """As one array; which frames are scored; and each sequence's number of predictions."""
    if per == "sequence":
        return np.stack(targets), None, np.ones(len(targets), int)
    if per == "transcript":
        counts = np.array(list(map(len, targets)))
        padded = np.full((len(targets), max(counts.max(), 1)), -1, np.int32)
        padded[np.arange(padded.shape[1]) < counts[:, None]] = np.concatenate(targets)
        return padded, None, counts
    joined = np.concatenate(targets)
    marks = scored(joined)
    joined[~marks] = 0
    return joined, marks, np.add.reduceat(marks, starts, dtype=int)
