"""Custom cells that exercise the kernel generator's operations."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

from odyssey.cells.base import Cell, project


class CustomCell(Cell):
    def __init__(self, inputs, width, init):
        self.W = nnx.Param(init(inputs, 2, width))
        self.R = nnx.Param(init(width, 2, width))
        self.b = nnx.Param(init.bias(2, width))

    def initial_state(self):
        return jnp.zeros_like(self.b[0])

    def compute_blocks(self, h, x):
        return project(x, self.W) + project(h, self.R) + self.b[...]


class ElementWiseCell(CustomCell):
    """Applies every element-wise primitive of the generator, directly or through JAX's activations."""

    def __call__(self, h, x):
        a, b = self.compute_blocks(h, x)
        positive = 1 + a**2
        terms = [
            jax.nn.relu(a) + jax.nn.elu(b) + jax.nn.softplus(a) + jax.nn.silu(b) + lax.erf(a),
            jnp.sin(a) * jnp.cos(b) + jnp.exp2(a) + jnp.log(positive) + jnp.square(b),
            jnp.sqrt(positive) + lax.rsqrt(positive) + positive**-2 + positive**0.7 + b / positive,
            jnp.minimum(a, b) + jnp.clip(a, -0.2, 0.3) + jnp.abs(b) * jnp.sign(a),
            jnp.where(((a > 0) & ~(b <= 0.1)) | (a != a) | (b < -0.3), a, -b)
            + (a >= b) * lax.stop_gradient(a),
        ]
        h = jnp.tanh(0.1 * sum(terms)) * jnp.tanh(b)
        return h, h


class LayerNormCell(CustomCell):
    """Sums over units and over blocks, and keeps a scalar in its state. It cannot be padded."""

    def initial_state(self):
        return super().initial_state(), jnp.ones((), "float32")

    def __call__(self, state, x):
        h, count = state
        blocks = self.compute_blocks(h, x)
        centered = blocks - blocks.mean(axis=1, keepdims=True)
        normalized = centered * lax.rsqrt((centered**2).mean(axis=1, keepdims=True) + 1e-2)
        h = jnp.tanh(normalized.sum(axis=0) / count)
        return (h, count + 1 + 0.1 * h.mean()), h


class TransposedCell(Cell):
    """Keeps PyTorch's layout of the weights, learns its initial state, and swaps the parts of its state."""

    def __init__(self, inputs, width, init):
        self.W = nnx.Param(init(2 * width, inputs))
        self.R = nnx.Param(init(2 * width, 2 * width))
        self.first = nnx.Param(init.bias(width))

    def initial_state(self):
        return self.first[...], 2 * self.first[...]

    def __call__(self, state, x):
        gate, block = jnp.split(self.W[...] @ x + self.R[...] @ jnp.concatenate(state), 2)
        h = jax.nn.sigmoid(gate) * jnp.tanh(block)
        return (h, state[0]), h


class RollingCell(CustomCell):
    """Moves values between units, which the generator does not support."""

    def __call__(self, h, x):
        h = jnp.tanh(self.compute_blocks(h, x)[0] + jnp.roll(h, 1))
        return h, h


class FixedMemoryCell(Cell):
    """Its state has 8 units at every width, so none of them is padding."""

    def __init__(self, inputs, width, init):
        self.W, self.R = nnx.Param(init(inputs, 8)), nnx.Param(init(8, 8))
        self.P = nnx.Param(init(8, width))

    def initial_state(self):
        return jnp.zeros(8, "float32")

    def __call__(self, h, x):
        h = jnp.tanh(project(x, self.W) + project(h, self.R))
        return h, project(h, self.P)
