"""Plain, highway and residual layers. `drive` is any further input to a layer's blocks of units."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from odyssey.cells.base import ACTIVATIONS, Activation, project, sigmoid
from odyssey.cells.init import Init

Carry = Literal["coupled", "free"]


class Plain(nnx.Module):
    def __init__(self, inputs: int, width: int, init: Init, activation: Activation = "relu") -> None:
        self.W, self.b = nnx.Param(init(inputs, width)), nnx.Param(init.bias(width))
        self.activation = activation

    def __call__(self, x: Array, drive: Array | float = 0.0) -> Array:
        return ACTIVATIONS[self.activation](project(x, self.W) + self.b[...] + drive)


class Highway(nnx.Module):
    """Srivastava, Greff and Schmidhuber (2015). Its blocks are H, the transform gate and any carry gate."""

    TRANSFORM = 1

    def __init__(
        self,
        inputs: int,
        width: int,
        init: Init,
        activation: Activation = "relu",
        gate_bias: float = -2.0,
        carry: Carry = "coupled",
    ) -> None:
        offsets = np.array([[0], [gate_bias], [-gate_bias]], np.float32)[: 2 if carry == "coupled" else 3]
        self.W = nnx.Param(init(inputs, len(offsets), width))
        self.b = nnx.Param(init.bias(len(offsets), width) + offsets)
        self.activation = activation

    def __call__(self, x: Array, drive: Array | float = 0.0) -> Array:
        block, transform, *carry = jnp.unstack(project(x, self.W) + self.b[...] + drive)
        H, T = ACTIVATIONS[self.activation](block), sigmoid(transform, "transform")
        C = sigmoid(carry[0], "carry") if carry else 1 - T
        return H * T + x * C


class Residual(nnx.Module):
    """He et al. (2016). The branch starts at zero by default, or a hundred layers would blow up."""

    def __init__(
        self, inputs: int, width: int, init: Init, activation: Activation = "relu", branch_scale: float = 0.0
    ) -> None:
        self.hidden = Plain(inputs, width, init, activation)
        self.V, self.activation = nnx.Param(branch_scale * init(width, width)), activation

    def __call__(self, x: Array) -> Array:
        return x + project(self.hidden(x), self.V)
