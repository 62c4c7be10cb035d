"""The LSTM and the eight ablations of Greff et al. (2017), "LSTM: A Search Space Odyssey"."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from odyssey.cells.base import Cell, project, sigmoid
from odyssey.cells.init import Init

_NAMES = {"i": "input", "f": "forget", "o": "output"}


@dataclass(frozen=True)
class Parts:
    """Which parts an LSTM has. The defaults are the paper's vanilla LSTM."""

    input_gate: bool = True
    forget_gate: bool = True
    output_gate: bool = True
    input_activation: bool = True
    output_activation: bool = True
    peepholes: bool = True
    coupled: bool = False
    gate_recurrence: bool = False

    @property
    def gates(self) -> str:
        """The gates that have weights, in the order in which the weights hold them."""
        return "i" * self.input_gate + "f" * (self.forget_gate and not self.coupled) + "o" * self.output_gate


class State(NamedTuple):
    y: Array
    c: Array
    gates: Array | None  # the last step's, for gate recurrence


class LSTM(Cell):
    """An LSTM with any of its parts removed. A removed part has no parameters."""

    def __init__(
        self,
        inputs: int,
        width: int,
        init: Init,
        parts: Parts = Parts(),
        forget_bias: float = 0.0,
        chrono: int = 0,
    ) -> None:
        n = len(parts.gates)
        bias = dict(zip("z" + parts.gates, init.bias(1 + n, width), strict=True))
        if chrono:
            span = init.memory_spans(width, chrono)
            bias |= {gate: sign * span for gate, sign in (("i", -1), ("f", 1)) if gate in bias}
        if "f" in bias:
            bias["f"] += forget_bias
        self.parts = parts
        self.W = nnx.Param(init(inputs, 1 + n, width))
        self.R = nnx.Param(init(width, 1 + n, width))
        self.b = nnx.Param(np.array([*bias.values()], np.float32))
        self.p = nnx.Param(init.bias(n, width)) if parts.peepholes and n else None
        fed_back = parts.gate_recurrence and n
        self.G = nnx.Param(init(n * width, n, width).reshape(n, width, n, width)) if fed_back else None

    def initial_state(self) -> State:
        zeros = jnp.zeros_like(self.b[...])
        return State(zeros[0], zeros[0], None if self.G is None else zeros[1:])

    def __call__(self, state: State, x: Array) -> tuple[State, Array]:
        parts, (y, c, gates) = self.parts, state
        block, *totals = jnp.unstack(project(x, self.W) + self.b[...] + project(y, self.R))
        net = dict(zip(parts.gates, totals, strict=True))
        peepholes = {} if self.p is None else dict(zip(net, jnp.unstack(self.p[...]), strict=True))
        fed_back = {} if gates is None else dict(zip(net, jnp.unstack(project(gates, self.G)), strict=True))

        def gate(name: str, c: Array) -> Array:
            if name not in net:
                return jnp.ones_like(c)
            peek = peepholes[name] * c if peepholes else 0
            return sigmoid(net[name] + peek + fed_back.get(name, 0), _NAMES[name])

        z = jnp.tanh(block) if parts.input_activation else block
        i = gate("i", c)
        f = 1 - i if parts.coupled else gate("f", c)
        c = z * i + c * f
        o = gate("o", c)
        y = (jnp.tanh(c) if parts.output_activation else c) * o

        if gates is not None:
            gates = jnp.stack([{"i": i, "f": f, "o": o}[name] for name in net])
        return State(y, c, gates), y


ABLATIONS: dict[str, dict[str, bool]] = {
    "NIG": {"input_gate": False},
    "NFG": {"forget_gate": False},
    "NOG": {"output_gate": False},
    "NIAF": {"input_activation": False},
    "NOAF": {"output_activation": False},
    "NP": {"peepholes": False},
    "CIFG": {"coupled": True},
    "FGR": {"gate_recurrence": True},
}
