"""A network's arrays: apart from its graph, and by names such as layers.0.0.W, as files hold them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from odyssey.networks.base import Network

Weights = dict[str, np.ndarray]


def parts(network: Network) -> tuple[Any, Any, Any]:
    """Its graph, the weights that are trained, and any other arrays. `nnx.merge` undoes this."""
    graph, *states = nnx.split(network, nnx.Param, ...)
    return graph, states[0], states[1]


def names(state: Any) -> list[str]:
    """Of the leaves of a Flax state."""
    paths = [path for path, _ in jax.tree.leaves_with_path(state)]
    return [".".join(str(step.key) for step in path if hasattr(step, "key")) for path in paths]


def with_weights(network: Network, weights: Weights) -> Network:
    graph, state = nnx.split(network)
    wanted = dict(zip(names(state), jax.tree.leaves(state), strict=True))
    for name, like in wanted.items():
        if name not in weights or weights[name].shape != like.shape:
            raise ValueError(f"It has no array {name} of shape {like.shape}.")
    arrays = [jnp.asarray(weights[name]) for name in wanted]
    return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), arrays))
