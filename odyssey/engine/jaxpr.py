"""Trace a function to a list of operations, and evaluate part of it."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Literal, Var

Environment = dict[Var, Any]

# These cost less to compute again than to store and load.
CHEAP_PRIMITIVES = frozenset(
    {"add", "add_any", "sub", "mul", "neg", "one_minus_square", "select_n", "convert_element_type", "name"}
    | {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "split", "unstack"}
    | {"concatenate", "pad", "stack"}
)
# The parameter that holds the callee of each call primitive.
_CALLEE_PARAMETERS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def is_cheap(operation: JaxprEqn) -> bool:
    return operation.primitive.name in CHEAP_PRIMITIVES


def execute_operation(operation: JaxprEqn, *operands: Any) -> list[Any]:
    """Apply the primitive of `operation` to `operands`, and return one value per output variable."""
    primitive = operation.primitive
    with operation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(operation.params))
    return list(result) if primitive.multiple_results else [result]


def execute_inlined(operation: JaxprEqn, *operands: Any) -> list[Any]:
    """Like `execute_operation`, but inline calls. That discards their custom derivative rules."""
    if operation.primitive.name not in _CALLEE_PARAMETERS:
        return execute_operation(operation, *operands)
    callee = operation.params[_CALLEE_PARAMETERS[operation.primitive.name]]
    values = dict(
        zip([*callee.jaxpr.constvars, *callee.jaxpr.invars], [*callee.consts, *operands], strict=True)
    )
    return _evaluate_operations(callee.jaxpr.eqns, list(callee.jaxpr.outvars), values, execute_inlined)


def get_array_type(atom: Any) -> ShapedArray:
    """Return the shape and the dtype of a variable or a literal."""
    return atom.aval


def filter_variables(atoms: Iterable[Any]) -> list[Var]:
    """Return the atoms that are not literals."""
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def allocate_zeros(atoms: Any, row_count: int) -> Any:
    """Return zeros of shape (row_count, *atom.shape) for each atom of a pytree."""
    return jax.tree.map(lambda atom: jnp.zeros((row_count, *atom.aval.shape), atom.aval.dtype), atoms)


def drop_leading_axes(arrays: Any, axis_count: int) -> Any:
    """Return the shapes of a pytree of arrays without their first `axis_count` axes."""
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[axis_count:], array.dtype), arrays)


class TracedFunction:
    """`function`, traced at the shapes of `arguments`.

    Attributes:
        arguments: The variables of each argument, as a flat list.
        operations: The operations, in topological order.
        outputs: The function's result, with a variable or a literal in place of each array.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        closed_jaxpr, output_shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        jaxpr = closed_jaxpr.jaxpr
        input_variables = iter(jaxpr.invars)
        self.arguments = [[next(input_variables) for _ in jax.tree.leaves(tree)] for tree in arguments]
        self.operations: list[JaxprEqn] = list(jaxpr.eqns)
        self.outputs = jax.tree.unflatten(jax.tree.structure(output_shapes), jaxpr.outvars)
        self.producers = {result: operation for operation in self.operations for result in operation.outvars}
        self._constants = dict(zip(jaxpr.constvars, closed_jaxpr.consts, strict=True))

    def bind_argument(self, index: int, argument: Any) -> Environment:
        """Map the variables of the argument at `index` to the leaves of `argument`."""
        return dict(zip(self.arguments[index], jax.tree.leaves(argument), strict=True))

    def find_dependents(self, index: int) -> set[Var]:
        """Return the variables of the argument at `index`, and all that depend on them."""
        dependents = set(self.arguments[index])
        for operation in self.operations:
            if dependents.intersection(filter_variables(operation.invars)):
                dependents.update(operation.outvars)
        return dependents

    def find_required_values(self, outputs: Any, available: list[Var]) -> list[Var]:
        """Return the variables of `available` that the evaluation of the pytree `outputs` reads."""
        required = set(filter_variables(jax.tree.leaves(outputs)))
        for operation in self.find_required_operations(outputs, set(available)):
            required.update(filter_variables(operation.invars))
        return [variable for variable in available if variable in required]

    def find_required_operations(self, outputs: Any, available: set[Var]) -> list[JaxprEqn]:
        """Return, in topological order, the operations that compute the pytree `outputs` from `available`."""
        missing = set(filter_variables(jax.tree.leaves(outputs))) - available
        required = []
        for operation in reversed(self.operations):
            if missing.intersection(operation.outvars):
                required.append(operation)
                missing.update(set(filter_variables(operation.invars)) - available)
        return required[::-1]

    def evaluate_outputs(
        self, outputs: Any, environment: Environment, execute: Callable[..., list[Any]] = execute_operation
    ) -> Any:
        """Evaluate a pytree of atoms, with only the operations that it requires.

        Args:
            outputs: The variables and literals to evaluate.
            environment: The values of arguments or of intermediate variables.
            execute: Maps `(operation, *operands)` to the operation's results.

        Returns:
            `outputs`, with a value in place of each atom.
        """
        operations = self.find_required_operations(outputs, set(environment))
        return _evaluate_operations(operations, outputs, self._constants | environment, execute)


def _evaluate_operations(
    operations: list[JaxprEqn], outputs: Any, values: Environment, execute: Callable[..., list[Any]]
) -> Any:
    def get_value(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for operation in operations:
        results = execute(operation, *map(get_value, operation.invars))
        for variable, value in zip(operation.outvars, results, strict=True):
            values.setdefault(variable, value)
    return jax.tree.map(get_value, outputs)
