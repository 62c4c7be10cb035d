"""Cells that test the engine's generality. None is element-wise with a single recurrent product."""

import jax
import jax.numpy as jnp
from flax import nnx

from odyssey.cells.base import Cell, project, sigmoid


class GRU(Cell):
    """Its second product depends on its first."""

    def __init__(self, inputs, width, init):
        self.W, self.b = nnx.Param(init(inputs, 3, width)), nnx.Param(init(3, width))
        self.R, self.Rn = nnx.Param(init(width, 2, width)), nnx.Param(init(width, width))

    def initial_state(self):
        return jnp.zeros_like(self.b[0])

    def __call__(self, h, x):
        driven = project(x, self.W) + self.b[...]
        r, z = sigmoid(driven[:2] + project(h, self.R))
        h = z * h + (1 - z) * jnp.tanh(driven[2] + project(r * h, self.Rn))
        return h, h


class NormalisedLSTM(Cell):
    """It mixes its units, so it must not be padded."""

    def __init__(self, inputs, width, init):
        self.W, self.gain = nnx.Param(init(inputs + width, 4 * width)), nnx.Param(1 + init(4 * width))

    def initial_state(self):
        zero = jnp.zeros(self.gain.size // 4, self.gain.dtype)
        return zero, zero

    def __call__(self, state, x):
        y, c = state
        net = jax.nn.standardize(jnp.concatenate([x, y]) @ self.W[...]) * self.gain[...]
        z, i, f, o = jnp.split(net, 4)
        c = jnp.tanh(z) * jax.nn.sigmoid(i) + c * jax.nn.sigmoid(f)
        y = jnp.tanh(c) * jax.nn.sigmoid(o)
        return (y, c), y


class Awkward(Cell):
    """A learned first state, tied, transformed and unused weights, and 0/0 at a zero state."""

    def __init__(self, inputs, width, init):
        self.W, self.R = nnx.Param(init(width, inputs)), nnx.Param(init(width, width))
        self.first, self.unused = nnx.Param(init(width)), nnx.Param(init(2))

    def initial_state(self):
        return {"h": self.first[...], "n": jnp.ones_like(self.first[...])}

    def __call__(self, state, x):
        R = 0.5 * jnp.tanh(self.R[...])
        h = jnp.tanh(jnp.einsum("ij,j->i", self.W[...], x) + state["h"] / state["n"] @ R)
        h = jnp.where(h > 0, h, 0.1 * h) + jnp.sin(self.R[...] @ h) + self.first[...] @ R
        return {"h": h, "n": state["n"] + sigmoid(h)}, h + self.first[...] * x[0]


@jax.custom_vjp
def clip_gradient(x):
    return x


clip_gradient.defvjp(lambda x: (x, None), lambda _, gradient: (jnp.clip(gradient, -0.05, 0.05),))


class Clipped(Cell):
    """Its gradient is not linear in the one that flows in, so no sum may be moved across it."""

    def __init__(self, inputs, width, init):
        self.W, self.b = nnx.Param(init(inputs + width, width)), nnx.Param(init(width))

    def initial_state(self):
        return jnp.zeros_like(self.b[...])

    def __call__(self, h, x):
        h = jnp.tanh(clip_gradient(jnp.concatenate([x, h]) @ self.W[...] + self.b[...]))
        return h, h
