"""The built-in variants, by name."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from odyssey.cells import blocks, deep, layers, simple
from odyssey.cells.lstm import ABLATIONS, LSTM, Parts
from odyssey.cells.own import Source
from odyssey.cells.slstm import SLSTM
from odyssey.errors import OdysseyError, unknown
from odyssey.networks.base import Network
from odyssey.networks.blueprint import Blueprint, keywords
from odyssey.networks.feedforward import FeedForward, Grid1D, Vectors
from odyssey.networks.grids import Grid2D, ImageGrid
from odyssey.networks.recurrent import Recurrent
from odyssey.networks.reencoder import Reencoder

LSTMS = {
    "V": "the vanilla LSTM, with peepholes",
    "NIG": "no input gate",
    "NFG": "no forget gate",
    "NOG": "no output gate",
    "NIAF": "no input activation function",
    "NOAF": "no output activation function",
    "NP": "no peepholes",
    "CIFG": "coupled input and forget gate",
    "FGR": "full gate recurrence",
}


@dataclass(frozen=True)
class _Relative:
    description: str
    cell: type
    network: type[Network] = Recurrent
    defaults: dict[str, Any] = field(default_factory=dict)  # in place of the cell's, or of the study's
    lacks: tuple[str, ...] = ()


_DEEP = {"depth": 3}  # at 1, the layer that sets the width would be the only one
_RELATIVES = {
    "RNN": _Relative("the simple recurrent network", simple.RNN),
    "IRNN": _Relative("a ReLU network that starts as the identity", simple.IRNN),
    "GRU": _Relative("the gated recurrent unit", simple.GRU),
    "RHN": _Relative("the recurrent highway network", deep.RHN),
    "DT-RNN": _Relative("a deep transition", deep.DTRNN),
    "DTS-RNN": _Relative("a deep transition with shortcuts", deep.DTSRNN),
    "JANET": _Relative("only a forget gate", simple.JANET),
    "minGRU": _Relative("a GRU whose gate does not see the state", simple.MinGRU),
    "minLSTM": _Relative("an LSTM whose gates do not see the state", simple.MinLSTM),
    "sLSTM": _Relative("an LSTM with an exponential input gate", SLSTM),
    "plain": _Relative("plain feed-forward layers", layers.Plain, FeedForward, _DEEP),
    "highway": _Relative("highway layers", layers.Highway, FeedForward, _DEEP),
    "residual": _Relative("residual layers", layers.Residual, FeedForward, _DEEP),
    "Grid1D": _Relative("a Grid LSTM in depth alone", blocks.Grid, Grid1D, lacks=("priority",)),
    "Grid2D": _Relative("a Grid LSTM over time and depth", blocks.Grid, Grid2D),
    "Grid3D": _Relative("a Grid LSTM over an image and depth", blocks.Grid, ImageGrid),
    "MDLSTM": _Relative("the multidimensional LSTM, over an image", blocks.MDLSTM, ImageGrid),
    "Reencoder": _Relative(
        "a Grid LSTM over a source, its translation and depth",
        blocks.Grid,
        Reencoder,
        {"depth": 2, "depth_memory": False, "activation": "identity"},
    ),
}
DESCRIPTIONS = LSTMS | {name: relative.description for name, relative in _RELATIVES.items()}
FEED_FORWARD = [name for name, relative in _RELATIVES.items() if issubclass(relative.network, Vectors)]

# Settings that every study has, but only some cells.
CELL_SETTINGS = "forget_bias", "chrono"
# Those of the built-in variants that only move initial weights, and so need no program of their own.
INITIAL_SETTINGS = *CELL_SETTINGS, "gate_bias", "identity_scale", "input_scale", "branch_scale"


class Declared(NamedTuple):
    """A variant's blueprint, and the default and the type of each setting that it brings."""

    blueprint: Blueprint
    defaults: dict[str, Any]
    types: dict[str, Any]


def describe(name: str) -> str:
    return ", ".join(DESCRIPTIONS[part.strip()] for part in name.split("+"))


def built_in(name: str) -> Declared:
    if not (relative := _RELATIVES.get(name.strip())):
        return Declared(_lstm(name), {}, {})
    found = keywords(relative.cell) | keywords(relative.network)
    found = {key: keyword for key, keyword in found.items() if key not in relative.lacks}
    return Declared(
        Blueprint(relative.cell, (), tuple(found), True, relative.network),
        {key: keyword.default for key, keyword in found.items()} | relative.defaults,
        {key: keyword.annotation for key, keyword in found.items()},
    )


def own(source: Source) -> Declared:
    defaults = {key: keyword.default for key, keyword in keywords(source.load()).items()}
    return Declared(
        Blueprint(source, (), tuple(defaults)), defaults, {k: type(d) for k, d in defaults.items()}
    )


def idle_settings(blueprint: Blueprint, values: dict[str, Any]) -> tuple[str, ...]:
    """Those of its own that, given the others, change nothing."""
    return ("activation",) if blueprint.cell is blocks.Grid and values["depth_memory"] else ()


def _lstm(name: str) -> Blueprint:
    """Ablations combine with "+", as in "CIFG+NP"."""
    changes: dict[str, bool] = {}
    for ablation in map(str.strip, name.split("+")):
        if ablation in _RELATIVES:
            raise OdysseyError(
                f"Variant '{name}': only the LSTM's ablations combine, and {ablation} is not one."
            )
        if ablation not in LSTMS:
            raise OdysseyError(unknown("variant", ablation, DESCRIPTIONS))
        changes |= ABLATIONS.get(ablation, {})
    parts = Parts(**changes)
    if parts.coupled and not (parts.input_gate and parts.forget_gate):
        raise OdysseyError(f"Variant '{name}' couples the input and forget gates, and also removes one.")
    settings = ("forget_bias",) * ("f" in parts.gates) + ("chrono",) * parts.forget_gate
    return Blueprint(LSTM, (("parts", parts),), settings, paddable=True)
