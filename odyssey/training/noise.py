"""Input noise and dropout. A frame's draws depend on its row in the data, not on how it is batched."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.random import threefry_2x32
from jax.typing import ArrayLike

from odyssey.networks.base import Dropout
from odyssey.training.optimizers import Rates, Rule

_STREAMS = 128  # that fit in a counter, beside the column


class Noise(NamedTuple):
    key: Array
    deviation: ArrayLike | None
    dropped: ArrayLike | None

    @classmethod
    def of(cls, rule: Rule, rates: Rates, seed: Array, epoch: Array) -> Self:
        """`seed` is two 32-bit words."""
        key = threefry_2x32(seed, jnp.full(2, epoch, "uint32"))
        return cls(
            key, rates.input_noise if rule.adds_noise else None, rates.dropout if rule.drops_out else None
        )

    def added(self, inputs: Array, rows: Array) -> Array:
        if self.deviation is None:
            return inputs
        return inputs + self.deviation * 2**0.5 * lax.erf_inv(
            2 * self._uniform(0, rows, inputs.shape[-1]) - 1
        )

    def dropout(self, rows: Array) -> Dropout | None:
        """For the outputs of the nth cell or layer. If they are one step, its row is the sequence's first."""
        if (share := self.dropped) is None:
            return None
        return lambda ys, n: jnp.where(
            self._uniform(1 + n, rows[: len(ys)], ys.shape[-1]) < share, 0, ys / (1 - share)
        )

    def _uniform(self, stream: Any, rows: Array, size: int) -> Array:
        """Strictly between 0 and 1.

        Threefry hashes (row, column) into two draws, at half the cost of `jax.random`, which makes them one.
        Philox would be as fast, but JAX 0.10 cannot compile it for several devices.
        """
        key = self.key + jnp.uint32(stream // _STREAMS)
        columns = (stream % _STREAMS << 24) + jnp.arange(-(-size // 2))
        counters = jnp.stack(jnp.meshgrid(rows.ravel(), columns, indexing="ij")).astype("uint32")
        bits = jnp.moveaxis(threefry_2x32(key, counters), 0, -1).reshape(*rows.shape, -1)[..., :size]
        return ((bits >> 9).astype("float32") + 0.5) / 2**23
