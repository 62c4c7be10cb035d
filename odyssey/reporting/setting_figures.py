"""Figures of a functional ANOVA."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from odyssey.analysis.shares import Importance, Marginal, Pair, Term
from odyssey.reporting.drawing import (
    BLUE,
    ORANGE,
    PALE,
    canvas,
    drawn,
    labelled_rows,
    panels,
    short,
    told_apart,
)

_MOST_NAMED_CATEGORIES = 20


@drawn
def share_bars(terms: list[Term], rest: float) -> Figure:
    names = [
        " \N{MULTIPLICATION SIGN} ".join(short(name, 30 if len(t.params) == 1 else 18) for name in t.params)
        for t in terms
    ]
    figure, (axes,) = labelled_rows([*names, "all other terms"])
    for row, term in enumerate(terms):
        look: Any = {"color": BLUE} if len(term.params) == 1 else {"color": ORANGE, "hatch": "///"}
        interval = [[term.share - term.low], [term.high - term.share]]
        axes.barh(row, term.share, 0.65, xerr=interval, edgecolor="white", **look)
        axes.text(term.high + 0.015, row, f"{term.share:.1%}", va="center", size=8)
    axes.barh(len(terms), rest, 0.65, color="0.7")
    axes.text(rest + 0.015, len(terms), f"{rest:.1%}", va="center", size=8)
    axes.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 5), xlabel="share of the variance")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@drawn
def marginal_curves(marginals: dict[str, Marginal], label: str) -> Figure:
    """On one vertical scale, so that a flat curve looks flat."""
    turned = any(curve.scale == "category" for curve in marginals.values())
    figure, grid = panels(len(marginals), 2.1 if turned else 1.7, sharey=True)
    for axes, (name, curve) in zip(grid, marginals.items(), strict=True):
        _curve(axes, curve)
        _label(axes.xaxis, name, curve.values, curve.scale)
        axes.grid(axis="y")
    figure.supylabel(short(label, 30 * ((len(grid) + 1) // 2)), fontsize=9)
    return figure


def _curve(axes: Axes, curve: Marginal) -> None:
    x, mean, low, high = np.array([_places(curve.values, curve.scale), curve.mean, curve.low, curve.high])
    apart = np.array([curve.scale == "category" or value is None for value in curve.values])
    if apart.any():
        errors = [(mean - low)[apart], (high - mean)[apart]]
        axes.errorbar(x[apart], mean[apart], errors, fmt="o", color=BLUE, markersize=3.5, linewidth=1)
    if apart.all():
        axes.set_xlim(-0.5, len(x) - 0.5)
    else:
        axes.fill_between(x[~apart], low[~apart], high[~apart], color=PALE, linewidth=0)
        axes.plot(x[~apart], mean[~apart], ".-" if len(x) <= 16 else "-", color=BLUE)


@drawn
def pair_maps(pairs: list[Pair], found: Importance) -> Figure:
    """Each pair's marginal beside its pure interaction. The colours of a column share one scale."""
    turned = [
        found.marginals[pair.params[0]].scale == "category" and len(pair.values[0]) > 3 for pair in pairs
    ]
    figure = canvas(0.8 + 1.75 * len(pairs) + 0.7 * sum(turned))
    grid = figure.subplots(len(pairs), 2, squeeze=False, sharex="row", sharey="row")
    everything = np.concatenate([np.ravel(pair.marginal) for pair in pairs])
    reach = max(abs(np.array(pair.interaction)).max() for pair in pairs) or 1
    looks = [
        {
            "cmap": "viridis" if found.maximize else "viridis_r",
            "vmin": everything.min(),
            "vmax": everything.max(),
        },
        {"cmap": "RdBu" if found.maximize else "RdBu_r", "vmin": -reach, "vmax": reach},
    ]
    for row, pair in zip(grid, pairs, strict=True):
        scales = [found.marginals[name].scale for name in pair.params]
        x, y = map(_places, pair.values, scales)
        tables = zip(row, (pair.marginal, pair.interaction), looks, strict=True)
        meshes = [
            axes.pcolormesh(
                x, y, np.transpose(t), shading="nearest", edgecolors="face", linewidth=0.3, **look
            )
            for axes, t, look in tables
        ]
        for axes in row:
            _label(axes.xaxis, pair.params[0], pair.values[0], scales[0])
        _label(row[0].yaxis, pair.params[1], pair.values[1], scales[1])
    for column, mesh, title in zip(grid.T, meshes, ("marginal", "pure interaction"), strict=True):
        bar = figure.colorbar(mesh, ax=list(column), location="top", aspect=25, pad=0.03 / len(pairs))
        bar.set_label(f"{title}, {short(found.objective, 20)}")
        bar.locator = MaxNLocator(4)
    return figure


def _warp(values: Any, scale: str) -> np.ndarray:
    values = np.array(values, float)
    return (
        np.log10(values) if scale == "log" else -np.log10(1 - values) if scale == "log-complement" else values
    )


def _places(values: list[Any], scale: str) -> np.ndarray:
    """Along the axis that was sampled. A blank comes after the rest."""
    if scale == "category":
        return np.arange(len(values), dtype=float)
    places = _warp([value for value in values if value is not None], scale)
    return np.r_[places, places[-1] + 0.25 * np.ptp(places)] if values[-1] is None else places


def _label(axis: Axis, name: str, values: list[Any], scale: str) -> None:
    across = isinstance(axis, XAxis)
    axis.set_label_text(short(name, 30 if across else 20))
    places = _places(values, scale)
    if scale == "category":
        step = 1 + (len(values) - 1) // _MOST_NAMED_CATEGORIES
        labels = told_apart(values, 14)[::step]
        turned = across and sum(map(len, labels)) > 24
        axis.set_ticks(places[::step], labels, rotation=90 * turned, size=8 if len(labels) < 10 else 6)
        return
    numbers = [value for value in values if value is not None]
    ticks = numbers if len(numbers) <= 5 else _round_values(numbers[0], numbers[-1], scale)
    blank = len(values) > len(numbers)
    labels = [f"{tick:.4g}" for tick in ticks] + ["blank"] * blank
    axis.set_ticks([*_warp(ticks, scale), *[places[-1]] * blank], labels)


def _round_values(low: float, high: float, scale: str) -> list[float]:
    """At most five, within the range or barely outside it."""
    if scale == "log-complement":
        return [1 - value for value in _round_values(1 - high, 1 - low, "log")]
    start, end = _warp([low, high], scale)
    candidates = np.array(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high))
    if scale == "log" and end - start > 0.6:
        digits = [1] if end - start > 1.9 else [1, 3] if end - start > 1.5 else [1, 2, 5]
        candidates = np.outer(10 ** np.arange(np.floor(start), end + 1), digits).ravel()
    elif scale == "log":
        candidates = candidates[candidates > 0]
    inside = candidates[abs(_warp(candidates, scale) - (start + end) / 2) <= 0.52 * (end - start)]
    return list(inside[:: 1 + (len(inside) - 1) // 5]) if len(inside) else [low, high]
