"""The sLSTM of Beck et al. (2024), "xLSTM": an exponential input gate, and a normaliser for the memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from odyssey.cells.base import Cell, as_gate, project, sigmoid
from odyssey.cells.init import Init

_NEVER = -1e30


class State(NamedTuple):
    h: Array
    c: Array
    n: Array
    m: Array  # c and n are held divided by exp(m), so that neither overflows


class SLSTM(Cell):
    def __init__(self, inputs: int, width: int, init: Init, forget_bias: float = 0.0) -> None:
        self.W, self.R = nnx.Param(init(inputs, 4, width)), nnx.Param(init(width, 4, width))
        self.b = nnx.Param(init.keeping(init.bias(4, width), 2, forget_bias))

    def initial_state(self) -> State:
        zero = jnp.zeros_like(self.b[0])
        return State(zero, zero, zero, zero + _NEVER)

    def __call__(self, state: State, x: Array) -> tuple[State, Array]:
        az, ai, af, ao = jnp.unstack(project(x, self.W) + self.b[...] + project(state.h, self.R))
        kept = state.m + jax.nn.log_sigmoid(af)
        m = jnp.maximum(ai, kept)
        i, f = as_gate(jnp.exp(ai - m), "input"), as_gate(jnp.exp(kept - m), "forget")
        c, n = f * state.c + i * jnp.tanh(az), f * state.n + i
        h = sigmoid(ao, "output") * c / n
        return State(h, c, n, m), h
