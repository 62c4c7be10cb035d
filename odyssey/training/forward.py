"""A batch through a network: from where its sequences lie in the data, to the sum that judges them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from odyssey.datasets.codec import END
from odyssey.engine.unroll import SequenceLayout
from odyssey.networks.base import Network, as_inputs
from odyssey.training.feed import Frames, Grid, Layout
from odyssey.training.noise import Noise
from odyssey.training.packing import Batch


class Places(NamedTuple):
    """What lies at each (time, lane)."""

    slot: Array  # which of the batch's sequences
    position: Array  # within it
    live: Array  # not padding


class BatchResult(NamedTuple):
    total: Array  # the loss or the metric, summed over the scored frames
    state: Any  # for a stream, the state that the next batch starts from
    logit_sums: Array  # a checksum of each scored prediction, by which two backends are compared


def run_batch(
    judge: Callable[..., Array],
    layout: Layout,
    grid: Grid,
    steps: int,
    network: Network,
    frames: Frames,
    batch: Batch,
    state: Any,
    noise: Noise | None = None,
    active_width: Array | None = None,
) -> BatchResult:
    """Apply `network` to `batch`, padded to `steps` time steps, and sum `judge` over the scored frames."""
    slot, position, live = _places(batch, steps, grid.lanes, grid.ragged)
    rows = jnp.where(live, _take(batch.starts, slot) + position, 0)
    inputs: Any = _take(frames.inputs, rows)
    sources = (inputs == END).argmax(0) if layout.extent else None
    is_noisy = noise is not None and noise.deviation is not None
    inputs = as_inputs(inputs, layout.symbols, is_noisy)
    seam = (position == 0) & (jnp.arange(steps)[:, None] > 0)
    reset_mask = ~live | seam if grid.ragged else None
    sequence_layout = SequenceLayout(
        batch.steps, reset_mask, sources, layout.extent, grid.backend, active_width
    )
    if noise is None:
        outputs, state = network(inputs, sequence_layout, state)
    else:
        outputs, state = network(noise.added(inputs, rows), sequence_layout, state, noise.dropout(rows))

    if layout.per == "sequence":  # each direction is read where it ends
        ends = batch.offsets + batch.lengths - 1, batch.offsets
        outputs = [ys.at[end, batch.lanes].get(mode="clip") for ys, end in zip(outputs, ends, strict=False)]
        targets, scored = _take(frames.targets, batch.numbers), batch.lengths > 0
    elif layout.per == "transcript":
        targets = _take(frames.targets, _take(batch.numbers, slot))
        scored = live & (position == _take(batch.lengths, slot) - 1)
    else:
        targets, scored = _take(frames.targets, rows), live & _take(frames.scored, rows)
    logits = network.read(outputs)
    total = jnp.where(scored, judge(logits, targets, sequence_layout), 0).sum()
    has_prediction = live if layout.per == "transcript" else scored
    return BatchResult(total, state if layout.stream else None, jnp.where(has_prediction, logits.sum(-1), 0))


def _places(batch: Batch, steps: int, lanes: int, ragged: bool) -> Places:
    time, lane = jnp.meshgrid(jnp.arange(steps), jnp.arange(lanes), indexing="ij")
    if len(batch.lengths) == lanes and (lanes == 1 or not ragged):
        return Places(lane, time, time < batch.lengths[None])
    slot = jnp.searchsorted(batch.lanes * steps + batch.offsets, lane * steps + time, side="right") - 1
    position = time - _take(batch.offsets, slot)
    return Places(
        slot, position, (_take(batch.lanes, slot) == lane) & (position < _take(batch.lengths, slot))
    )


def _take(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
