"""Rewrite `concatenate([x, h]) @ W` in a step as `x @ W[:n] + h @ W[n:]`.

The product with the input can then leave the time loop, and the remaining matrix has the state's size.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var

from odyssey.engine.backends.base import StepFunction
from odyssey.engine.jaxpr import (
    Environment,
    TracedFunction,
    execute_operation,
    filter_variables,
    get_array_type,
)
from odyssey.engine.step_gradient import STATE


@dataclass(frozen=True)
class SplitProductStep:
    """`step(weights, state, x)`, with those products split. Instances of one `step` are equal, for caches."""

    step: StepFunction

    def __call__(self, *arguments: Any) -> tuple[Any, Any]:
        traced = TracedFunction(self.step, *arguments)
        state_dependents = traced.find_dependents(STATE)
        parts_by_vector: dict[Var, tuple[Array, ...]] = {}

        def execute_split(operation: JaxprEqn, *operands: Array) -> list[Array]:
            name = operation.primitive.name
            if name == "concatenate" and get_array_type(operation.outvars[0]).ndim == 1:
                if not state_dependents.issuperset(filter_variables(operation.invars)):
                    parts_by_vector[operation.outvars[0]] = operands
            elif name == "dot_general":
                contracted_axes, _ = operation.params["dimension_numbers"]
                for index, atom in enumerate(operation.invars):
                    if isinstance(atom, Var) and atom in parts_by_vector and contracted_axes[index]:
                        return [_multiply_parts(operation, parts_by_vector[atom], operands[1 - index], index)]
            return execute_operation(operation, *operands)

        environment: Environment = {}
        for index, argument in enumerate(arguments):
            environment |= traced.bind_argument(index, argument)
        return traced.evaluate_outputs(traced.outputs, environment, execute_split)


def _multiply_parts(product: JaxprEqn, parts: tuple[Array, ...], matrix: Array, vector_index: int) -> Array:
    """Return `product` of the concatenated `parts`, which are its operand at `vector_index`, and `matrix`."""
    (axis,) = product.params["dimension_numbers"][0][1 - vector_index]
    terms = []
    for part, block in zip(parts, lax.split(matrix, list(map(len, parts)), axis), strict=True):
        operands = (block, part) if vector_index else (part, block)
        terms += execute_operation(product, *operands)
    return reduce(jnp.add, terms)
