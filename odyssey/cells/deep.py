"""Cells that pass their state through several layers in each step. The input enters at the first."""

from typing import Annotated

import jax.numpy as jnp
from flax import nnx
from jax import Array

from odyssey.cells.base import Cell, project
from odyssey.cells.init import Init
from odyssey.cells.layers import Carry, Highway, Plain

Depth = Annotated[int, {"ge": 1, "le": 100}]


class _Deep(Cell):
    def __init__(self, inputs: int, init: Init, layers: list[Highway] | list[Plain]) -> None:
        self.W, self.transition = nnx.Param(init(inputs, *layers[0].b[...].shape)), nnx.List(layers)

    def initial_state(self) -> Array:
        return jnp.zeros_like(self.W[...], shape=self.W[...].shape[-1])

    def __call__(self, s: Array, x: Array) -> tuple[Array, Array]:
        for layer, drive in zip(self.transition, [project(x, self.W), *self.shortcuts(s)], strict=True):
            s = layer(s, drive)
        return s, s

    def shortcuts(self, s: Array) -> list[Array] | list[float]:
        """What else reaches each later layer."""
        return [0.0] * (len(self.transition) - 1)


class RHN(_Deep):
    """Zilly, Srivastava, Koutník and Schmidhuber (2017), "Recurrent Highway Networks"."""

    def __init__(
        self,
        inputs: int,
        width: int,
        init: Init,
        recurrence_depth: Depth = 2,
        gate_bias: float = -2.0,
        carry: Carry = "coupled",
    ) -> None:
        layers = [Highway(width, width, init, "tanh", gate_bias, carry) for _ in range(recurrence_depth)]
        super().__init__(inputs, init, layers)


class DTRNN(_Deep):
    """Pascanu et al. (2014): a deep transition."""

    def __init__(self, inputs: int, width: int, init: Init, recurrence_depth: Depth = 2) -> None:
        super().__init__(inputs, init, [Plain(width, width, init, "tanh") for _ in range(recurrence_depth)])


class DTSRNN(DTRNN):
    """With a learned shortcut from the last step's state to each later layer."""

    def __init__(self, inputs: int, width: int, init: Init, recurrence_depth: Depth = 2) -> None:
        super().__init__(inputs, width, init, recurrence_depth)
        self.S = nnx.Param(init(width, recurrence_depth - 1, width)) if recurrence_depth > 1 else None

    def shortcuts(self, s: Array) -> list[Array]:
        return [] if self.S is None else list(jnp.unstack(project(s, self.S)))
