"""Translate the operations of a step into Triton statements on vectors of `width` units.

A kernel holds each array as vectors or scalars. The emitter represents an array by its *tags*: an integer
array of the same shape that says where each element is. Tag `n * width + unit` is that unit of the
variable `v{n}`, and tag `-1 - n` is a scalar that fills `v{n}`. An operation that only moves elements
is applied to the tags, and emits nothing.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from odyssey.engine.jaxpr import get_array_type

Tags = np.ndarray

# Each variable costs registers and statements of its own.
_MAX_VARIABLES_PER_ARRAY = 32

_DTYPE_NAMES = {"float32": "tl.float32", "int32": "tl.int32", "bool": "tl.int1"}
_UNARY_FUNCTIONS = "tanh", "exp", "exp2", "expm1", "log", "log1p", "sin", "cos", "erf"
LIBDEVICE_FUNCTIONS = *_UNARY_FUNCTIONS, "pow"
_TEMPLATES = {name: f"libdevice.{name}({{}})" for name in _UNARY_FUNCTIONS} | {
    "add": "{} + {}",
    "add_any": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "tl.div_rn({}, {})",
    "neg": "-{}",
    "abs": "tl.abs({})",
    "sign": "tl.where({0} > 0, 1, tl.where({0} < 0, -1, {0}))",
    "square": "{0} * {0}",
    "one_minus_square": "(1 - {0}) * (1 + {0})",
    "logistic": "tl.div_rn(1.0, 1 + libdevice.exp(-{}))",
    "sqrt": "tl.sqrt_rn({})",
    "rsqrt": "tl.div_rn(1.0, tl.sqrt_rn({}))",
    # By default Triton drops a NaN operand, which would hide a divergence.
    "max": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
    "min": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "eq": "{} == {}",
    "ne": "~({} == {})",  # Triton's `!=` is false for NaN in some versions
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "~{}",
}


class UnsupportedStepError(Exception):
    """The kernel generator cannot express a step. The message says which part of it."""


@dataclass
class Statement:
    """Source lines that define `targets`: `setup` runs before the time loop, and `body` inside it."""

    targets: list[str]
    body: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)


class VectorEmitter:
    """Collects the statements of one step.

    Attributes:
        width: The number of units in a vector.
        block_size: The length of a Triton tensor that holds a vector: the next power of two.
        statements: The emitted statements, in topological order.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.block_size = max(16, 1 << (width - 1).bit_length())
        self.statements: list[Statement] = []
        self._variable_count = 0

    def create_variable(self) -> str:
        self._variable_count += 1
        return f"v{self._variable_count - 1}"

    def emit_assignment(self, expression: str) -> str:
        """Assign `expression` to a new variable in the loop body, and return its name."""
        name = self.create_variable()
        self.statements.append(Statement([name], [f"{name} = {expression}"]))
        return name

    def emit_literal(self, value: Any, dtype: Any) -> Tags:
        number = np.asarray(value, dtype).item()
        text = repr(number) if np.isfinite(number) else f"float('{number}')"
        name = self.emit_assignment(f"tl.full([{self.block_size}], {text}, {format_dtype(dtype)})")
        return self.create_scalar_tags([name], ())

    def get_part_size(self, shape: tuple[int, ...]) -> int:
        """Return the number of elements of an array of `shape` in each of its variables: `width`, or 1."""
        size = math.prod(shape)
        part_size = 1 if size % self.width else self.width
        if not 0 < size // part_size <= _MAX_VARIABLES_PER_ARRAY:
            raise UnsupportedStepError(
                f"an array of shape {shape} is not 1 to {_MAX_VARIABLES_PER_ARRAY} scalars "
                f"or vectors of width {self.width}"
            )
        return part_size

    def create_tags(self, names: Sequence[str], shape: tuple[int, ...]) -> Tags:
        """Return the tags of an array of `shape` that the variables `names` hold in row-major order."""
        if self.get_part_size(shape) == 1:
            return self.create_scalar_tags(names, shape)
        return (_parse_indices(names)[:, None] * self.width + np.arange(self.width)).reshape(shape)

    def create_scalar_tags(self, names: Sequence[str], shape: tuple[int, ...]) -> Tags:
        return (-1 - _parse_indices(names)).reshape(shape)

    def get_variables(self, tags: Tags) -> list[str]:
        """Return the variables that hold an array in row-major order. The inverse of `create_tags`."""
        rows = tags.reshape(-1, self.get_part_size(tags.shape))
        is_scalar = (rows[:, 0] < 0) & (rows == rows[:, :1]).all(axis=1)
        first_tags = np.maximum(rows[:, :1], 0) // self.width * self.width
        is_vector = (rows == first_tags + np.arange(self.width)).all(axis=1)
        if not (is_scalar | is_vector).all():
            raise UnsupportedStepError("it moves values between units, as `roll` or indexing does")
        return [f"v{index}" for index in np.where(is_scalar, -1 - rows[:, 0], rows[:, 0] // self.width)]

    def emit_operation(self, operation: JaxprEqn, operands: list[Tags]) -> list[Tags]:
        """Emit an operation other than a matrix product, and return the tags of its results."""
        name = operation.primitive.name
        if name in _MOVES:
            results = _MOVES[name](*operands, **operation.params)
            return list(results) if operation.primitive.multiple_results else [np.asarray(results)]
        if name == "reduce_sum":
            return [self._emit_sum(operands[0], operation.params["axes"])]
        template = _get_template(operation)
        shape = get_array_type(operation.outvars[0]).shape
        operands = [np.broadcast_to(tags, shape) for tags in operands]
        if all((tags < 0).all() for tags in operands):
            return [self._emit_scalar_operation(template, operands)]
        arguments = zip(*map(self.get_variables, operands), strict=True)
        return [self.create_tags([self.emit_assignment(template.format(*a)) for a in arguments], shape)]

    def _emit_scalar_operation(self, template: str, operands: list[Tags]) -> Tags:
        """Emit one statement for each distinct combination of scalars, such as a broadcast one."""
        indices = -1 - np.stack([tags.ravel() for tags in operands], axis=1)
        combinations, inverse = np.unique(indices, axis=0, return_inverse=True)
        names = [self.emit_assignment(template.format(*(f"v{n}" for n in row))) for row in combinations]
        return self.create_scalar_tags(names, (len(names),))[inverse].reshape(operands[0].shape)

    def _emit_sum(self, tags: Tags, axes: Sequence[int]) -> Tags:
        shape = tuple(size for axis, size in enumerate(tags.shape) if axis not in axes)
        terms = np.moveaxis(tags, axes, range(len(axes))).reshape(-1, *shape)
        if len(terms) == 1:
            return terms.reshape(shape)
        if tags.ndim - 1 not in axes:
            columns = zip(*map(self.get_variables, terms), strict=True)
            return self.create_tags([self.emit_assignment(" + ".join(names)) for names in columns], shape)
        sums = []
        for elements in terms.reshape(len(terms), -1).T:
            total = " + ".join(self.get_variables(elements))
            if self.get_part_size(elements.shape) > 1:
                total = f"tl.broadcast_to(tl.sum(tl.where(is_unit, {total}, 0), 0), [{self.block_size}])"
            sums.append(self.emit_assignment(total))
        return self.create_scalar_tags(sums, shape)


def remove_dead_statements(statements: list[Statement], live_lines: Iterable[str]) -> list[Statement]:
    """Return the statements that define the identifiers in `live_lines`, directly or indirectly."""
    live_names = find_identifiers(live_lines)
    live_statements = []
    for statement in reversed(statements):
        if live_names.intersection(statement.targets):
            live_statements.append(statement)
            live_names |= find_identifiers(statement.setup + statement.body)
    return live_statements[::-1]


def find_identifiers(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", "\n".join(lines)))


def format_dtype(dtype: Any) -> str:
    if str(dtype) not in _DTYPE_NAMES:
        raise UnsupportedStepError(f"it has a value of dtype {dtype}")
    return _DTYPE_NAMES[str(dtype)]


def _parse_indices(names: Sequence[str]) -> np.ndarray:
    return np.array([int(name.removeprefix("v")) for name in names])


def _get_template(operation: JaxprEqn) -> str:
    """Return the format string of an element-wise operation, with one field for each operand."""
    name = operation.primitive.name
    dtype = get_array_type(operation.outvars[0]).dtype
    if name == "convert_element_type":
        return f"{{}}.to({format_dtype(dtype)})"
    if (
        name == "select_n"
        and get_array_type(operation.invars[0]).dtype == np.bool_
        and len(operation.invars) == 3
    ):
        return "tl.where({0}, {2}, {1})"
    if (
        name == "bitcast_convert_type"
        and dtype.itemsize == get_array_type(operation.invars[0]).dtype.itemsize
    ):
        return f"{{}}.to({format_dtype(dtype)}, bitcast=True)"
    if name == "polynomial":  # of operand 0, by Horner's rule; the coefficients follow in ascending order
        coefficients = [f"{{{index}}}" for index in range(1, len(operation.invars))]
        return " + {0} * (".join(coefficients) + ")" * (len(coefficients) - 1)
    if name == "pow":
        return "libdevice.pow({}, {}.to(tl.float32))"
    if name == "integer_pow":
        exponent = operation.params["y"]
        power = " * ".join(["{0}"] * abs(exponent)) or "tl.full({0}.shape, 1, {0}.dtype)"
        return power if exponent >= 0 else f"tl.div_rn(1.0, {power})"
    if name not in _TEMPLATES or (name == "div" and dtype != np.float32):
        raise UnsupportedStepError(f"it applies `{name}` to its state")
    return _TEMPLATES[name]


def _broadcast_tags(
    tags: Tags, shape: tuple[int, ...], broadcast_dimensions: Sequence[int], **_: Any
) -> Tags:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(tags, new_axes), shape)


def _reshape_tags(tags: Tags, new_sizes: Sequence[int], dimensions: Sequence[int] | None, **_: Any) -> Tags:
    return (tags if dimensions is None else tags.transpose(dimensions)).reshape(new_sizes)


def _slice_tags(tags: Tags, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Tags:
    return tags[tuple(map(slice, start_indices, limit_indices, strides or [1] * tags.ndim))]


def _pad_tags(tags: Tags, fill: Tags, padding_config: Sequence[tuple[int, int, int]], **_: Any) -> Tags:
    if any(low < 0 or high < 0 or interior for low, high, interior in padding_config):
        raise UnsupportedStepError("it applies negative or interior padding to its state")
    return np.pad(tags, [(low, high) for low, high, _ in padding_config], constant_values=int(fill))


# Each takes the operands' tags, and the primitive's parameters as keywords.
_MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("name", "copy", "stop_gradient"), lambda tags, **_: tags),
    "broadcast_in_dim": _broadcast_tags,
    "reshape": _reshape_tags,
    "slice": _slice_tags,
    "pad": _pad_tags,
    "squeeze": lambda tags, dimensions, **_: tags.squeeze(tuple(dimensions)),
    "transpose": lambda tags, permutation, **_: tags.transpose(permutation),
    "split": lambda tags, sizes, axis, **_: np.split(tags, np.cumsum(sizes)[:-1], axis),
    "unstack": lambda tags, axis, **_: map(np.asarray, np.moveaxis(tags, axis, 0)),
    "concatenate": lambda *tags, dimension, **_: np.concatenate(tags, dimension),
    "stack": lambda *tags, axis, **_: np.stack(tags, axis),
}
