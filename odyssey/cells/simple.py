"""Cells whose whole state is their output: the simple RNN, the IRNN, the GRU and their later relatives."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from odyssey.cells.base import ACTIVATIONS, Activation, Cell, project, sigmoid
from odyssey.cells.init import Init


class _Gated(Cell):
    """Input weights and biases for `blocks` blocks of units."""

    def __init__(self, inputs: int, width: int, init: Init, blocks: int) -> None:
        self.W, self.b = nnx.Param(init(inputs, blocks, width)), nnx.Param(init.bias(blocks, width))

    def initial_state(self) -> Array:
        return jnp.zeros_like(self.b[0])

    def drive(self, x: Array) -> Array:
        return project(x, self.W) + self.b[...]


class RNN(_Gated):
    def __init__(self, inputs: int, width: int, init: Init, activation: Activation = "tanh") -> None:
        super().__init__(inputs, width, init, 1)
        self.R, self.activation = nnx.Param(init(width, width)), activation

    def __call__(self, h: Array, x: Array) -> tuple[Array, Array]:
        h = ACTIVATIONS[self.activation](self.drive(x).ravel() + project(h, self.R))
        return h, h


class IRNN(RNN):
    """Le, Jaitly and Hinton (2015): a ReLU net that starts by keeping its state, and barely adds to it."""

    def __init__(
        self, inputs: int, width: int, init: Init, identity_scale: float = 1.0, input_scale: float = 0.01
    ) -> None:
        super().__init__(inputs, width, init, "relu")
        self.W, self.b = nnx.Param(input_scale * self.W[...]), nnx.Param(np.zeros((1, width), np.float32))
        self.R = nnx.Param(identity_scale * np.eye(width, dtype=np.float32))


class GRU(_Gated):
    """Cho et al. (2014) reset the state before its product. PyTorch and cuDNN do so after it."""

    def __init__(
        self,
        inputs: int,
        width: int,
        init: Init,
        reset: Literal["before", "after"] = "after",
        forget_bias: float = 0.0,
        chrono: int = 0,
    ) -> None:
        super().__init__(inputs, width, init, 3)
        self.b = nnx.Param(init.keeping(self.b[...], 1, forget_bias, chrono))
        self.R = nnx.Param(init(width, 2 if reset == "before" else 3, width))
        self.Rn = nnx.Param(init(width, width)) if reset == "before" else None
        self.bn = nnx.Param(init.bias(width)) if reset == "after" else None

    def __call__(self, h: Array, x: Array) -> tuple[Array, Array]:
        (xr, xz, xn), (hr, hz, *hn) = jnp.unstack(self.drive(x)), jnp.unstack(project(h, self.R))
        r, z = sigmoid(xr + hr, "reset"), sigmoid(xz + hz, "update")
        n = jnp.tanh(xn + (project(r * h, self.Rn) if self.bn is None else r * (hn[0] + self.bn[...])))
        h = z * h + (1 - z) * n
        return h, h


class JANET(_Gated):
    """Van der Westhuizen and Lasenby (2018): an LSTM with only its forget gate."""

    def __init__(
        self, inputs: int, width: int, init: Init, forget_bias: float = 0.0, chrono: int = 0
    ) -> None:
        super().__init__(inputs, width, init, 2)
        self.b = nnx.Param(init.keeping(self.b[...], 0, forget_bias, chrono))
        self.R = nnx.Param(init(width, 2, width))

    def __call__(self, h: Array, x: Array) -> tuple[Array, Array]:
        a, block = jnp.unstack(self.drive(x) + project(h, self.R))
        h = sigmoid(a, "forget") * h + sigmoid(1 - a, "input") * jnp.tanh(block)
        return h, h


class MinGRU(_Gated):
    """Feng et al. (2024): the gate does not see the state."""

    def __init__(self, inputs: int, width: int, init: Init) -> None:
        super().__init__(inputs, width, init, 2)

    def __call__(self, h: Array, x: Array) -> tuple[Array, Array]:
        a, n = jnp.unstack(self.drive(x))
        z = sigmoid(a, "update")
        h = (1 - z) * h + z * n
        return h, h


class MinLSTM(_Gated):
    """Feng et al. (2024): two gates that do not see the state, scaled to sum to one."""

    def __init__(self, inputs: int, width: int, init: Init, forget_bias: float = 0.0) -> None:
        super().__init__(inputs, width, init, 3)
        self.b = nnx.Param(init.keeping(self.b[...], 0, forget_bias))

    def __call__(self, h: Array, x: Array) -> tuple[Array, Array]:
        af, ai, n = jnp.unstack(self.drive(x))
        # f / (f + i), which in that form is 0 / 0 when both gates close.
        f = sigmoid(jax.nn.log_sigmoid(af) - jax.nn.log_sigmoid(ai), "forget")
        h = f * h + (1 - f) * n
        return h, h
