"""The tasks that judge each frame, or each sequence, on its own."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.special import expit, softmax

from odyssey.engine.unroll import SequenceLayout


@dataclass(frozen=True)
class Head:
    """Losses and metrics are given frame by frame. The engine sums those that are scored."""

    def loss(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        raise NotImplementedError

    def metric(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        return self.loss(logits, targets, layout)

    def pooled(self, mean: float) -> float:
        """A split's metric, from the mean over its predictions."""
        return mean

    def expected(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities, or scaled values."""
        return softmax(logits, axis=-1)


class Binary(Head):
    """Which outputs are on."""

    def loss(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        # softplus(x) - x*t is the cross-entropy, at half the cost of Optax's two log-sigmoids.
        return (jnp.logaddexp(logits, 0) - logits * targets).sum(-1)

    def expected(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)


class NextSymbol(Head):
    def loss(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)

    def pooled(self, mean: float) -> float:
        return mean / math.log(2)


class Label(Head):
    loss = NextSymbol.loss

    def metric(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        # argmax would make a class of NaN, and hide a divergence.
        return jnp.where(jnp.isfinite(logits).all(-1), logits.argmax(-1) != targets, jnp.nan)


@dataclass(frozen=True)
class Values(Head):
    """Targets scaled to unit variance, whose errors are reported in their own `units`."""

    units: tuple[float, ...]

    def loss(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        return 0.5 * ((logits - targets) ** 2).sum(-1)

    def metric(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        relative = jnp.array(
            [unit / max(self.units) for unit in self.units]
        )  # float32 may not hold the squares
        return (((logits - targets) * jnp.broadcast_to(relative, logits.shape)) ** 2).mean(-1)

    def pooled(self, mean: float) -> float:
        return max(self.units) * math.sqrt(mean)

    def expected(self, logits: np.ndarray) -> np.ndarray:
        return logits
