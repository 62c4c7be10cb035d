"""Grids over time and depth, and over an image and depth."""

import math
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from odyssey.cells.base import Cell
from odyssey.cells.blocks import Block, Side
from odyssey.cells.init import Init
from odyssey.engine.unroll import SequenceLayout
from odyssey.errors import OdysseyError
from odyssey.networks.base import Builder, Dropout, Inputs, Shape, steps_and_lanes
from odyssey.networks.stack import Entry, Stack, flattened
from odyssey.networks.sweeps import line, plane


class _InTime(Cell):
    def __init__(self, block: Block, width: int) -> None:
        self.block, self.width = block, width

    def initial_state(self) -> Side:
        return (jnp.zeros(self.width),) * 2

    def __call__(self, state: Side, x: Any) -> tuple[Side, Any]:
        state, y = self.block([state, x])
        return state, y


class Grid2D(Stack):
    def __init__(self, block: Builder, shape: Shape, init: Init, tied: bool = True) -> None:
        self.stack(lambda: block(2, shape.width, init), shape.depth, tied)
        self.entry, self.width = Entry(shape.inputs, shape.width, init, self.layers.depth_memory), shape.width
        super().__init__(len(self.entry.W) * shape.width, shape.outputs, init)

    def initial_state(self, lanes: int) -> Side:
        return (jnp.zeros((self.count, lanes, self.width), self.V.dtype),) * 2

    def __call__(
        self, inputs: Inputs, layout: SequenceLayout, state: Any = None, dropout: Dropout | None = None
    ) -> tuple[list[Array], Side]:
        def cross(block: Block, n: Array, below: Side, first: Side) -> tuple[Side, Side]:
            last, (_, above) = line(block, first, [below], layout)
            return above, last

        state = self.initial_state(steps_and_lanes(inputs)[1]) if state is None else state
        top, state = self.climb(cross, self.entry(inputs), state, dropout)
        return [jnp.concatenate(top, axis=-1)], state

    def as_cells(self, inputs: Array) -> tuple[Side, dict[int, list[Cell]]]:
        layers = self.numbered_layers().items()
        return self.entry(inputs), {n: [_InTime(block, self.width)] for n, block in layers}


class ImageGrid(Stack):
    """Square patches enter in depth. Each layer starts from another corner. All of the top is read."""

    reads = "wholes"

    def __init__(
        self,
        block: Builder,
        shape: Shape,
        init: Init,
        tied: bool = False,
        patch: Annotated[int, {"ge": 1}] = 2,
    ) -> None:
        assert shape.image
        if patch > max(shape.image):
            raise OdysseyError("patch is {}, but an input is only {} by {}.".format(patch, *shape.image))
        self.image, self.patch = shape.image, patch
        self.stack(lambda: block(3, shape.width, init), shape.depth, tied)
        self.entry = Entry(patch**2, shape.width, init, self.layers.depth_memory)
        super().__init__(self.blocks() * len(self.entry.W) * shape.width, shape.outputs, init)

    def blocks(self) -> int:
        return math.prod(-(-size // self.patch) for size in self.image)

    def __call__(
        self, inputs: Array, layout: SequenceLayout, state: Any = None, dropout: Dropout | None = None
    ) -> tuple[list[Array], None]:
        def cross(block: Block, n: Array, below: Side, _: None) -> tuple[Side, None]:
            lefts, tops = ((jnp.zeros_like(edge),) * 2 for edge in (below[0][:, 0], below[0][0]))
            return _turned(plane(block, lefts, tops, _turned(below, n), layout)[1], n), None

        top, _ = self.climb(cross, self.entry(self._patches(inputs)), None, dropout)
        places = jnp.concatenate(top, axis=-1)
        return [flattened(places.reshape(-1, *places.shape[2:]))], None

    def _patches(self, inputs: Array) -> Array:
        """(rows, columns, lanes, pixels), with zeros beyond an edge that the patches do not fit."""
        images, size = flattened(inputs).reshape(-1, *self.image), self.patch
        images = jnp.pad(images, [(0, 0), *((0, -side % size) for side in self.image)])
        lanes, height, width = images.shape
        cut = images.reshape(lanes, height // size, size, width // size, size).transpose(1, 3, 0, 2, 4)
        return cut.reshape(*cut.shape[:3], -1)


def _turned(side: Side, layer: Array) -> Side:
    """With the layer's corner at the top left: opposite corners first. Done twice, it is undone."""
    places = np.arange(math.prod(side[0].shape[:2])).reshape(side[0].shape[:2])
    order = jnp.array([places, places[::-1, ::-1], places[:, ::-1], places[::-1]])[layer % 4]
    rows = (array.reshape(places.size, *array.shape[2:]) for array in side)
    return tuple(own.at[order].get(mode="promise_in_bounds", unique_indices=True) for own in rows)
