"""The result of a functional ANOVA, in the names and units of its search."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from odyssey.analysis.objective import BadTrials
from odyssey.stats.fanova import Decomposition
from odyssey.stats.measures import Measure

_POINTS_ON_CURVE = 32
_POINTS_ON_SIDE = 20


@dataclass(frozen=True)
class Term:
    """A main effect or an interaction, as a fraction of the variance with its 95% interval."""

    params: list[str]
    share: float
    low: float
    high: float

    @property
    def name(self) -> str:
        return " x ".join(self.params)


@dataclass(frozen=True)
class Marginal:
    """The objective at each of a setting's values, averaged over the other settings, with a 95% band."""

    scale: str
    values: list[Any]
    mean: list[float]
    low: list[float]
    high: list[float]


@dataclass(frozen=True)
class Pair:
    """Both tables have a row for each value of the first setting, and a column for each of the second."""

    params: list[str]
    values: list[list[Any]]
    marginal: list[list[float]]
    interaction: list[list[float]]  # what the two main effects leave of the marginal


@dataclass(frozen=True)
class Untreated:
    """The shares with trials that have no result dropped, and blow-ups left as they are."""

    r2: float
    informative: bool
    terms: list[Term]


@dataclass(frozen=True)
class Importance:
    """`terms` and the rest are empty where the trials support no ranking; `notes` says why."""

    objective: str
    maximize: bool
    scale: str
    n_trials: int
    notes: list[str]
    settings: dict[str, str]  # the distribution of each
    bad_trials: BadTrials
    method: str | None = None
    r2: float | None = None
    terms: list[Term] = field(default_factory=list)
    total: dict[str, float] = field(default_factory=dict)
    remainder: float | None = None  # the share of interactions of a higher order than was asked for
    untreated: Untreated | None = None
    marginals: dict[str, Marginal] = field(default_factory=dict)
    pairs: list[Pair] = field(default_factory=list)
    by: dict[str, "Importance"] = field(default_factory=dict)

    @property
    def mains(self) -> list[Term]:
        return [term for term in self.terms if len(term.params) == 1]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def named_terms(found: Decomposition, names: list[str], shown: list[str]) -> list[Term]:
    """The largest first."""
    terms = [Term([names[d] for d in axes], *share) for axes, share in found.terms.items()]
    return sorted((term for term in terms if set(term.params) <= set(shown)), key=lambda term: -term.share)


def marginal(found: Decomposition, d: int, measure: Measure, sign: int) -> Marginal:
    nodes = _some_nodes(measure, _POINTS_ON_CURVE)
    mean, band = sign * (found.effects[()] + found.effects[d,])[nodes], found.bands[d][nodes]
    values = [measure.values[node] for node in nodes]
    return Marginal(measure.scale, values, mean.tolist(), (mean - band).tolist(), (mean + band).tolist())


def pair(found: Decomposition, axes: tuple[int, ...], measures: dict[str, Measure], sign: int) -> Pair:
    names = [list(measures)[d] for d in axes]
    rows, columns = nodes = [_some_nodes(measures[name], _POINTS_ON_SIDE) for name in names]
    interaction = found.effects[axes][np.ix_(rows, columns)]
    mains = found.effects[()] + found.effects[axes[:1]][rows, None] + found.effects[axes[1:]][columns]
    values = [[measures[name].values[node] for node in own] for name, own in zip(names, nodes, strict=True)]
    return Pair(names, values, (sign * (mains + interaction)).tolist(), (sign * interaction).tolist())


def _some_nodes(measure: Measure, most: int) -> np.ndarray:
    size = len(measure.values)
    return np.linspace(0, size - 1, size if measure.discrete else min(size, most)).round().astype(int)
