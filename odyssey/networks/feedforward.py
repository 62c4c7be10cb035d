"""Networks that take a whole input as one vector: plain, highway and residual ones, and the 1D grid."""

import math
from typing import Any, Literal

import jax.numpy as jnp
from flax import nnx
from jax import Array

from odyssey.cells.base import Cell
from odyssey.cells.blocks import Block, Side
from odyssey.cells.init import Init, blank
from odyssey.cells.layers import Plain
from odyssey.engine.unroll import SequenceLayout
from odyssey.errors import OdysseyError
from odyssey.networks.base import Builder, Dropout, Shape
from odyssey.networks.stack import Entry, Stack, everywhere, flattened


class _Stateless(Cell):
    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def initial_state(self) -> tuple[()]:
        return ()

    def __call__(self, state: Any, x: Any) -> tuple[Any, Any]:
        return state, self.layer([x])[0] if isinstance(self.layer, Block) else (self.layer(x[0]),)


class Vectors(Stack):
    reads = "wholes"
    has_time_loop = False

    def enter(self, inputs: Array) -> Side:
        raise NotImplementedError

    def __call__(
        self, inputs: Array, layout: SequenceLayout, state: Any = None, dropout: Dropout | None = None
    ) -> tuple[list[Array], None]:
        def cross(layer: Any, n: Array, below: Side, _: None) -> tuple[Side, None]:
            return everywhere(lambda x: _Stateless(layer)((), x)[1], below), None

        below = self.enter(flattened(inputs))
        if dropout and self.first > 1:
            below = (dropout(below[0], self.count),)
        return [jnp.concatenate(self.climb(cross, below, None, dropout)[0], axis=-1)], None

    def as_cells(self, inputs: Array) -> tuple[Side, dict[int, list[Cell]]]:
        cells: dict[int, list[Cell]] = {n: [_Stateless(layer)] for n, layer in self.numbered_layers().items()}
        return self.enter(flattened(inputs)), cells


class FeedForward(Vectors):
    """A plain first layer sets the width, and counts towards the depth. Or zeros fill the input up to it."""

    def __init__(
        self, layer: Builder, shape: Shape, init: Init, widen: Literal["projection", "zeros"] = "projection"
    ) -> None:
        inputs, self.width = math.prod(shape.image or ()), shape.width
        if widen == "zeros" and inputs > shape.width:
            raise OdysseyError(
                f'With widen = "zeros", hidden_size must be at least the {inputs:,} values of an input, '
                f"not {shape.width}."
            )
        self.entry: Plain | None = nnx.data(None)
        if widen == "projection":
            self.entry, self.first = Plain(inputs, shape.width, init, layer(1, 1, blank()).activation), 2
        self.stack(lambda: layer(shape.width, shape.width, init), shape.depth + 1 - self.first, tied=False)
        super().__init__(shape.width, shape.outputs, init)

    def enter(self, inputs: Array) -> Side:
        if self.entry is None:
            return (jnp.pad(inputs, [(0, 0), (0, 0), (0, self.width - inputs.shape[-1])]),)
        return (everywhere(self.entry, inputs),)


class Grid1D(Vectors):
    def __init__(self, block: Builder, shape: Shape, init: Init, tied: bool = True) -> None:
        self.stack(lambda: block(1, shape.width, init), shape.depth, tied)
        self.entry = Entry(math.prod(shape.image or ()), shape.width, init, self.layers.depth_memory)
        super().__init__(len(self.entry.W) * shape.width, shape.outputs, init)

    def enter(self, inputs: Array) -> Side:
        return self.entry(inputs)
