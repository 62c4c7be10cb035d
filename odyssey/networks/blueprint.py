"""A kind of network, not yet given a size or weights."""

import inspect
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

from odyssey.cells.init import Init, blank
from odyssey.cells.own import Source
from odyssey.networks.base import Network, Shape, size_of
from odyssey.networks.recurrent import Recurrent


@dataclass(frozen=True)
class Blueprint:
    """A cell, a layer or a block, and the network that arranges it."""

    cell: type | Source
    options: tuple[tuple[str, Any], ...] = ()  # keywords of either
    settings: tuple[str, ...] = ()  # the keywords that a study may set
    paddable: bool = False  # spare units with zero weights change nothing, so widths can share a program
    network: type[Network] = Recurrent

    def given(self, values: Mapping[str, Any]) -> Self:
        """With these values for its settings."""
        chosen = tuple((name, values[name]) for name in self.settings)
        return replace(self, options=self.options + chosen, settings=())

    def without(self, names: Container[str]) -> Self:
        return replace(self, options=tuple(option for option in self.options if option[0] not in names))

    def __call__(self, inputs: int, width: int, init: Init) -> Any:
        """The cell alone."""
        cell: Any = self.cell.load() if isinstance(self.cell, Source) else self.cell
        return cell(inputs, width, init, **dict(self.without(keywords(self.network)).options))

    def build(self, shape: Shape, init: Init) -> Network:
        network: Any = self.network
        return network(self, shape, init, **{k: v for k, v in self.options if k in keywords(network)})


@cache
def keywords(made: type) -> dict[str, inspect.Parameter]:
    """Those of a cell or a network that can be settings: numbers, text and flags, with defaults."""
    parameters = list(inspect.signature(made.__init__).parameters.values())[4:]  # type: ignore[misc]
    return {p.name: p for p in parameters if isinstance(p.default, int | float | str)}


class Size(NamedTuple):
    parameters: int
    work: int


@lru_cache(maxsize=100_000)
def measured(blueprint: Blueprint, shape: Shape) -> Size:
    network = blueprint.build(shape, blank())
    return Size(size_of(network), network.work())
