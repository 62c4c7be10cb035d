"""Initial weights. They are drawn with NumPy, because `jax.random` would compile for every new shape."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flax import nnx


@dataclass
class Init:
    """Draws a cell's weights by the study's `init` setting."""

    rng: np.random.Generator
    scheme: str = "normal"
    std: float = 0.1

    def __call__(self, *shape: int) -> np.ndarray:
        """Weights from the first axis to the last. Axes between them count matrices, one for each gate."""
        if self.scheme == "blank" or 0 in shape:
            return np.zeros(shape, np.float32)
        if len(shape) < 2 or self.scheme == "normal":
            return self.bias(*shape)
        if self.scheme == "glorot":
            limit = math.sqrt(6 / (shape[0] + shape[-1]))
            return self.rng.uniform(-limit, limit, shape).astype(np.float32)
        if self.scheme == "he":
            return self.rng.normal(0, math.sqrt(2 / shape[0]), shape).astype(np.float32)
        rows, *gates, columns = shape
        q, r = np.linalg.qr(self.rng.normal(size=(*gates, max(rows, columns), min(rows, columns))))
        q = q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]  # or it would not be uniform
        return np.ascontiguousarray(np.moveaxis(q if rows >= columns else q.mT, -2, 0), np.float32)

    def bias(self, *shape: int) -> np.ndarray:
        """Biases and peepholes: drawn like any weight in the paper's scheme, and zero in the others."""
        if self.scheme == "normal":
            return self.rng.normal(0, self.std, shape).astype(np.float32)
        return np.zeros(shape, np.float32)

    def memory_spans(self, width: int, longest: int) -> np.ndarray:
        """Tallec and Ollivier (2018): forget biases for memories that last from 1 to `longest` steps."""
        return np.log(self.rng.uniform(1, max(longest - 1, 1), width))

    def keeping(self, biases: Any, gate: int, forget_bias: float, chrono: int = 0) -> np.ndarray:
        """Biases (gates, width), with these settings applied to the gate that keeps the memory."""
        biases = np.array(biases)
        biases[gate] = (self.memory_spans(biases.shape[1], chrono) if chrono else biases[gate]) + forget_bias
        return biases

    @cached_property
    def rngs(self) -> nnx.Rngs:
        """For Flax's own layers, which keep their own initialisers."""
        return nnx.Rngs(int(self.rng.integers(2**31)))


def blank() -> Init:
    """For when only the shapes matter."""
    return Init(np.random.default_rng(0), "blank")
