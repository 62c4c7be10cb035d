"""The 3D grid for translation: source position by target position by depth.

For each target token the layers scan the source anew, forwards and backwards in turn. The source enters
at the top of the columns and in depth, and the last target token at the start of each row.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from odyssey.cells.blocks import Block, Side
from odyssey.cells.init import Init
from odyssey.engine.unroll import SequenceLayout
from odyssey.networks.base import Builder, Dropout, Inputs, Shape, steps_and_lanes
from odyssey.networks.stack import Entry, Stack
from odyssey.networks.sweeps import plane


class State(NamedTuple):
    """A translation in progress."""

    source: Side  # (columns, lanes, width)
    lengths: Array  # of the sources
    tops: Side  # each layer's last row, in its own direction


class Reencoder(Stack):
    """A lane holds a source and then target tokens. Going on from a state, it holds only those."""

    reads = "pairs"

    def __init__(self, block: Builder, shape: Shape, init: Init, tied: bool = False) -> None:
        self.stack(lambda: block(3, shape.width, init), shape.depth, tied)
        self.entry = Entry(shape.inputs, shape.width, init, memory=True)
        super().__init__((1 + self.layers.depth_memory) * shape.width, shape.outputs, init)

    def __call__(
        self,
        inputs: Inputs,
        layout: SequenceLayout,
        state: State | None = None,
        dropout: Dropout | None = None,
    ) -> tuple[list[Array], State]:
        steps, lanes = steps_and_lanes(inputs)
        columns, rows = (min(most, steps) for most in layout.max_lengths or (steps, steps))
        tokens, starts = self.entry(inputs), jnp.zeros(lanes, int)
        if state is None:
            assert layout.source_lengths is not None
            source, starts = tuple(array[:columns] for array in tokens), layout.source_lengths
            tops = [_facing(source, starts, layer) for layer in range(2)]
            by_layer = tuple(jnp.stack(both)[jnp.arange(self.count) % 2] for both in zip(*tops, strict=True))
            state = State(source, starts, by_layer)
        lengths, lane = state.lengths, jnp.arange(lanes)[None]
        lefts = tuple(_at(array, starts[None] + jnp.arange(rows)[:, None], lane) for array in tokens)

        def cross(block: Block, n: Array, below: Side, tops: Side) -> tuple[Side, Side]:
            down, above = plane(block, lefts, tops, _facing(below, lengths, n), layout)
            column = jnp.arange(len(tops[0]))[:, None]
            last = tuple(_at(array, (layout.length - starts - 1)[None], column, lane) for array in down)
            return _facing(above, lengths, n), last

        entering = state.source[: 1 + self.layers.depth_memory]
        below = tuple(jnp.broadcast_to(array, (rows, *array.shape)) for array in entering)
        top, tops = self.climb(cross, below, state.tops, dropout)
        # Each row is read where the top layer's scan ends.
        row, end = jnp.arange(steps)[:, None] - starts[None], (lengths[None] - 1) * (self.count % 2)
        return [jnp.concatenate([_at(a, row, end, lane) for a in top], axis=-1)], state._replace(tops=tops)


def _facing(side: Side, lengths: Array, layer: Any) -> Side:
    """(..., columns, lanes, width) in the layer's direction. Padding stays last, where it reaches nothing."""
    column, lane = jnp.ogrid[: side[0].shape[-3], : side[0].shape[-2]]
    order = jnp.where((layer % 2 == 1) & (column < lengths[None]), lengths[None] - 1 - column, column)
    return tuple(a.at[..., order, lane, :].get(mode="promise_in_bounds", unique_indices=True) for a in side)


def _at(array: Array, *indices: Array) -> Array:
    clipped = (jnp.clip(index, 0, size - 1) for index, size in zip(indices, array.shape, strict=False))
    return array.at[*clipped].get(mode="promise_in_bounds")
