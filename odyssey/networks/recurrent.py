"""Recurrent layers, in one direction or both."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from odyssey.cells.base import Cell, OneHot, first_state
from odyssey.cells.init import Init
from odyssey.engine.unroll import SequenceLayout, reset_state_where, unroll_steps
from odyssey.networks.base import Builder, Dropout, Inputs, Network, Shape, steps_and_lanes


class Recurrent(Network):
    can_be_bidirectional = True
    deepest = 32  # each layer is compiled on its own

    def __init__(self, cell: Builder, shape: Shape, init: Init) -> None:
        directions = 1 + shape.bidirectional
        sizes = [shape.inputs] + [directions * shape.width] * (shape.depth - 1)
        self.layers = nnx.List(nnx.List(cell(n, shape.width, init) for _ in range(directions)) for n in sizes)
        super().__init__(directions * shape.width, shape.outputs, init)

    def initial_state(self, lanes: int) -> list[list[Any]]:
        states = [[first_state(cell) for cell in layer] for layer in self.layers]
        return jax.tree.map(lambda state: jnp.broadcast_to(state, (lanes, *jnp.shape(state))), states)

    def __call__(
        self, inputs: Inputs, layout: SequenceLayout, state: Any = None, dropout: Dropout | None = None
    ) -> tuple[list[Array], Any]:
        state = self.initial_state(steps_and_lanes(inputs)[1]) if state is None else state
        restarts = [layout.reset_mask, None]
        if layout.reset_mask is not None:  # backwards, a sequence begins where the next step restarts
            restarts[1] = jnp.pad(layout.reset_mask[1:], [(0, 1), (0, 0)], constant_values=True)
        if isinstance(inputs, OneHot) and not _only_projects(self.layers[0][0], inputs.count):
            inputs = inputs.written_out()
        outputs: list[Any] = [inputs]
        last = []
        for depth, (layer, first) in enumerate(zip(self.layers, state, strict=True)):
            below = jnp.concatenate(outputs, axis=-1) if depth else inputs
            runs = [
                unroll_steps(_step, cell, first[back], (below, restarts[back]), layout, bool(back))
                for back, cell in enumerate(layer)
            ]
            above = [dropout(ys, 2 * depth + n) if dropout else ys for n, (_, ys) in enumerate(runs)]
            outputs = self.unless_bypassed(depth + 1, outputs, above) if depth else above
            last.append([state for state, _ in runs])
        return outputs, last

    def bypassable(self) -> range:
        return range(2, len(self.layers) + 1)

    def as_cells(self, inputs: Array) -> tuple[Array, dict[int, list[Cell]]]:
        return inputs, {number: list(layer) for number, layer in enumerate(self.layers, 1)}


def _only_projects(cell: Cell, symbols: int) -> bool:
    """Whether it uses its input through `project` alone. Any other use of a `OneHot` is an error."""
    try:
        jax.eval_shape(lambda cell: cell(first_state(cell), OneHot(jnp.int32(0), symbols)), cell)
    except Exception:
        return False
    return True


def _step(cell: Cell, state: Any, frame: tuple[Any, Array | None]) -> tuple[Any, Any]:
    x, restart = frame
    return cell(reset_state_where(restart, first_state(cell), state), x)
