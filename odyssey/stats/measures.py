"""The distribution that a setting was drawn from, as nodes with probabilities."""

from typing import Any, Literal, NamedTuple

import numpy as np

from odyssey.space import Range, Scale
from odyssey.stats.models import UNRELATED, Axis

_NODES = 128
_MOST_LEVELS = 16
# Kolmogorov's distance times the root of the draws passes this once in a thousand samples.
_TOO_FAR = 1.95


class Measure(NamedTuple):
    axis: Axis
    codes: np.ndarray  # each trial's node
    values: list[Any]  # each node's value
    scale: Scale | Literal["category"]
    description: str
    discrete: bool = False
    even: bool = True  # and not weighted by how the sample fell


def categories(values: np.ndarray) -> Measure:
    levels, codes = np.unique(values, return_inverse=True)
    axis = Axis(np.full(len(levels), 1 / len(levels)), UNRELATED * np.arange(len(levels)))
    return Measure(
        axis,
        codes,
        levels.tolist(),
        "category",
        f"{len(levels)} categories of equal weight" if len(levels) > 1 else "one value",
        True,
    )


def levels(values: np.ndarray, scale: Scale | None, weighted: bool = False) -> Measure:
    """Numbers from a short list, equally likely or else `weighted` as often as they occur."""
    found, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    weights = counts / counts.sum() if weighted else np.full(len(found), 1 / len(found))
    weighting = "weighted as sampled" if weighted else "of equal weight"
    description = f"{len(found)} levels from {found[0]:.4g} to {found[-1]:.4g}, {weighting}"
    axis = Axis(weights, np.linspace(0, 1, len(found)))
    return Measure(axis, codes, found.tolist(), scale or _evenest(found), description, True, not weighted)


def uniform(values: np.ndarray, on: Range) -> Measure:
    """Cells of equal probability, or for integers the nearest that do not split one."""
    edges = np.linspace(0, 1, _NODES + 1)
    if on.integer:
        tops = np.unique(
            [on.at(edge) for edge in edges[1:]]
            if on.high - on.low >= _NODES
            else range(int(on.low), int(on.high) + 1)
        )
        edges = np.r_[0, on.quantile(tops + 0.5)]
    middles = (edges[:-1] + edges[1:]) / 2
    codes = edges[1:-1].searchsorted(on.quantile(values))
    description = _described(on, on.low, on.high)
    return Measure(Axis(np.diff(edges), middles), codes, list(map(on.at, middles)), on.scale, description)


def _described(on: Range, low: float, high: float) -> str:
    kind = {"linear": "uniform", "log": "log-uniform", "log-complement": "uniform on log(1 - x)"}[on.scale]
    return f"{kind}{' integers' if on.integer else ''} from {low:.4g} to {high:.4g}"


def as_sampled(values: np.ndarray, scale: Scale | None) -> Measure:
    """The sample's own distribution, which is the same on every scale."""
    found, numbers, counts = np.unique(values, return_inverse=True, return_counts=True)
    below = (counts.cumsum() - counts / 2) / len(values)
    _, first, cells = np.unique((below * _NODES).astype(int), return_index=True, return_inverse=True)
    weights = np.bincount(cells, counts) / len(values)
    middles = found[(first + np.r_[first[1:], len(found)]) // 2].tolist()
    description = f"unevenly sampled from {found[0]:.4g} to {found[-1]:.4g}, and weighted so"
    axis = Axis(weights, weights.cumsum() - weights / 2)
    return Measure(axis, cells[numbers], middles, scale or _evenest(found), description, even=False)


def with_blank(measure: Measure, share: float) -> Measure:
    """With a last node, unrelated to the others, for this share of the trials, which have no value."""
    weights, positions = measure.axis
    if measure.discrete and measure.even:
        share = 1 / (len(weights) + 1)
    axis = Axis(np.r_[weights * (1 - share), share], np.r_[positions, positions[-1] + UNRELATED])
    description = f"{measure.description}; blank is one more level"
    return measure._replace(axis=axis, values=[*measure.values, None], description=description)


def infer(values: np.ndarray, draws: int, scale: Scale | None = None) -> Measure:
    """The simplest distribution that could have given `values`, which hold this many independent `draws`."""
    counts = np.unique(values, return_counts=True)[1]
    if len(counts) <= _MOST_LEVELS and (len(counts) < 3 or 2 * len(counts) <= draws):
        evenly = np.arange(1, len(counts) + 1) / len(counts)
        return levels(
            values, scale, abs(counts.cumsum() / len(values) - evenly).max() * draws**0.5 > _TOO_FAR / 1.5
        )
    on = _likeliest(values, draws, scale)
    if not fits(values, on, draws):
        return as_sampled(values, scale)
    # The true ends are only estimated, so show no value beyond those that were seen.
    measure, seen = uniform(values, on), (values.min(), values.max())
    shown = measure.values if on.integer else np.clip(measure.values, *seen).tolist()
    return measure._replace(values=shown, description=_described(on, *seen))


def fits(values: np.ndarray, on: Range, draws: int) -> bool:
    """Kolmogorov's test."""
    ordered, half = np.sort(values), 0.5 * on.integer
    steps = np.linspace(0, 1, len(values) + 1)
    distance = max(
        (steps[1:] - on.quantile(ordered + half)).max(), (on.quantile(ordered - half) - steps[:-1]).max()
    )
    return bool(distance * draws**0.5 < _TOO_FAR)


def spans(values: np.ndarray, on: Range, draws: int) -> bool:
    """Whether the values come as near to both ends as that many draws do."""
    half = 0.5 * on.integer
    return bool(max(on.quantile(values.min() - half), 1 - on.quantile(values.max() + half)) * draws < 5)


def binned(measure: Measure) -> np.ndarray:
    """Each trial's category, or else the quarter of the sample that it lies in; -1 for neither."""
    counts = np.bincount(measure.codes[measure.codes >= 0])
    quarters = (4 * (counts.cumsum() - counts / 2) / counts.sum()).astype(int)
    return np.where(
        measure.codes < 0, -1, measure.codes if measure.scale == "category" else quarters[measure.codes]
    )


def association(first: np.ndarray, second: np.ndarray) -> float:
    """Cramér's V of two binned settings, less what chance gives: 1 where one decides the other."""
    both, width = (first >= 0) & (second >= 0), second.max() + 1
    table = np.bincount((first * width + second)[both], minlength=(first.max() + 1) * width).reshape(
        -1, width
    )
    table = table[table.any(1)][:, table.any(0)]
    if min(table.shape) < 2:
        return 0.0
    excess = (table**2 / np.outer(table.sum(1), table.sum(0))).sum() - 1
    chance = np.prod(np.subtract(table.shape, 1)) / (both.sum() - 1)
    return float(np.sqrt(max(excess - chance, 0) / (min(table.shape) - 1)))


def _likeliest(values: np.ndarray, draws: int, scale: Scale | None) -> Range:
    integer = (values == values.round()).all() and abs(values).max() < 2**53
    low, high = (int(end) if integer else float(end) for end in (values.min(), values.max()))
    allowed: dict[Scale, bool] = {"linear": True, "log": low > 0, "log-complement": 0 <= low < high < 1}
    spans = [
        Range(low=low, high=high, scale=name) for name in ([scale] if scale else allowed) if allowed[name]
    ]

    def likelihood(span: Range) -> float:
        """A scale has to be 20 times as likely to displace the linear one."""
        return draws * span.log_density(values).mean() + 3 * (span.scale == "linear")

    best = max(spans, key=likelihood)
    # A sample falls short of its range's ends by one mean gap.
    return best if integer else best.widened(1 / max(draws - 1, 1))


def _evenest(found: np.ndarray) -> Scale:
    """For the axis of a plot: the scale on which the values are most evenly spread."""
    return _likeliest(found, 100, None).scale
