"""Trace one step together with its gradient, and assign each value to a phase of backpropagation."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Var

from odyssey.engine.jaxpr import TracedFunction, drop_leading_axes, filter_variables, is_cheap

# Indices of the traced function's arguments. The prefix `d_` marks a cotangent.
WEIGHTS, STATE, X, D_NEXT_STATE, D_Y = range(5)

# A sum over time commutes with these, so they are applied once to the sum and not at each step.
_LINEAR_PRIMITIVES = frozenset(
    {"add_any", "neg", "reshape", "squeeze", "transpose", "broadcast_in_dim", "reduce_sum"}
    | {"concatenate", "pad", "stack"}
)


class StepGradientPlan(TracedFunction):
    """The operations that autodiff generates for `step(weights, state, x) -> (next_state, y)`.

    Attributes:
        next_state, y, d_weights, d_state, d_x: The results, as pytrees of variables.
        residuals: The values that the forward loop stores for the backward loop.
        accumulated_terms: The small terms of the weight gradients, which the backward loop sums.
        deferred_products: The other terms: outer products and scatters, each summed after the loop.
        saved_cotangents: The values that the backward loop stores for the deferred products and `d_x`.
        stored_factors: The operands of deferred products that are loaded, and not computed again.
    """

    def __init__(self, step: Callable[..., Any], weights: Any, state: Any, x: Any) -> None:
        def differentiate_step(weights: Any, state: Any, x: Any, d_next_state: Any, d_y: Any) -> Any:
            results, vjp_fn = jax.vjp(step, weights, state, x)
            gradients = vjp_fn((d_next_state, d_y))
            return *results, *jax.tree.map(lambda d: None if d.dtype == jax.dtypes.float0 else d, gradients)

        super().__init__(differentiate_step, weights, state, x, *jax.eval_shape(step, weights, state, x))
        self.next_state, self.y, self.d_weights, self.d_state, self.d_x = self.outputs

        backward = self.find_dependents(D_NEXT_STATE) | self.find_dependents(D_Y)
        forward = self.find_dependents(STATE) - backward
        varying = backward | forward | self.find_dependents(X)

        terms = self._find_gradient_terms(varying)
        products = [self.producers[term] for term in terms if self._is_product(term, varying)]
        # With a loop-invariant operand, the steps past the length would contribute to the sum.
        self.deferred_products = [
            product for product in products if varying.issuperset(filter_variables(get_factors(product)))
        ]
        self.accumulated_terms = [
            term for term in terms if self.producers.get(term) not in self.deferred_products
        ]
        factors = [factor for product in self.deferred_products for factor in get_factors(product)]
        sources = dict.fromkeys(map(self._skip_reshapes, factors))
        cotangents = [source for source in sources if source in backward]
        self.saved_cotangents = self.find_required_values(
            (factors, self.d_x), list(dict.fromkeys(cotangents + self.arguments[D_NEXT_STATE]))
        )

        expensive_values = [
            result
            for operation in self.operations
            for result in operation.outvars
            if result in forward and not is_cheap(operation)
        ]
        self.residuals = self.find_required_values(
            (self.d_weights, self.d_state, self.d_x), self.arguments[STATE] + expensive_values
        )
        stored = {*cotangents, *self.residuals, *self.arguments[X]}
        self.stored_factors = {factor for factor in factors if self._skip_reshapes(factor) in stored}

    def _find_gradient_terms(self, varying: set[Var]) -> list[Var]:
        """Return the values whose sums over time give the weight gradients by linear operations alone."""
        terms = dict.fromkeys(filter_variables(jax.tree.leaves(self.d_weights)))
        for operation in reversed(self.operations):
            if _commutes_with_sum(operation, varying) and operation.outvars[0] in terms:
                del terms[operation.outvars[0]]
                terms |= dict.fromkeys(filter_variables(operation.invars))
        return [term for term in terms if term in varying]

    def _is_product(self, term: Var, varying: set[Var]) -> bool:
        """The gradient of a lookup scatters a row into zeros: an outer product with a one-hot row."""
        if self._get_primitive_name(term) != "scatter-add":
            return self._get_primitive_name(term) == "dot_general"
        scatter = self.producers[term]
        is_batched = scatter.params["dimension_numbers"].operand_batching_dims
        return not is_batched and varying.isdisjoint(filter_variables(scatter.invars[:1]))

    def _get_primitive_name(self, variable: Var) -> str | None:
        return self.producers[variable].primitive.name if variable in self.producers else None

    def _skip_reshapes(self, variable: Any) -> Any:
        """Return the value before any reshapes, so that products which share it also share its storage."""
        while self._get_primitive_name(variable) == "reshape":
            variable = self.producers[variable].invars[0]
        return variable


def get_gradient_plan(step: Callable[..., Any], weights: Any, state: Any, xs: Any) -> StepGradientPlan:
    """Return the cached plan for a state of shape (batch, ...) and inputs of shape (time, batch, ...)."""
    shapes = drop_leading_axes(weights, 0), drop_leading_axes(state, 1), drop_leading_axes(xs, 2)
    leaves, structure = jax.tree.flatten(shapes)
    context = jax.default_matmul_precision.value, jax.sharding.get_abstract_mesh()
    return _build_plan(step, structure, tuple(leaves), context)


def get_factors(product: JaxprEqn) -> list[Any]:
    """Return the two operands of a product, or the indices and updates of a scatter."""
    return list(product.invars[-2:])


def _commutes_with_sum(operation: JaxprEqn, varying: set[Var]) -> bool:
    if operation.primitive.name == "mul":
        return sum(operand in varying for operand in filter_variables(operation.invars)) < 2
    return operation.primitive.name in _LINEAR_PRIMITIVES


@lru_cache(maxsize=8)
def _build_plan(
    step: Callable[..., Any], structure: Any, shapes: tuple[Any, ...], context: Any
) -> StepGradientPlan:
    """`context` is in the cache key because tracing writes the precision and the mesh into operations."""
    return StepGradientPlan(step, *jax.tree.unflatten(structure, shapes))
