"""Figures that set the variants side by side."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from odyssey.analysis.differences import Row, Summary
from odyssey.reporting.drawing import (
    BLUE,
    GREEN,
    GREY,
    PALE,
    RED,
    canvas,
    drawn,
    labelled_rows,
    line_styles,
    log_if_wide,
    short,
    told_apart,
)
from odyssey.stats.blowups import Tamed, tame
from odyssey.store.schema import chosen_by

_MARKS = {"worse": (RED, "s"), "better": (GREEN, "D"), "equivalent": (BLUE, "o"), "undecided": (GREY, "x")}
_MOST_DOTS = 300


@drawn
def box_plots(
    subsets: dict[str, dict[str, np.ndarray]],
    sizes: dict[str, float],
    sign: int,
    label: str,
    trivial: float | None,
    select: str | None,
) -> Figure:
    """A box per variant for each subset, and the variants' parameter counts if there are any."""
    variants = list(subsets["all"])
    figure, grid = labelled_rows(told_apart(variants, 24), len(subsets) + bool(sizes))
    for axes, (subset, values) in zip(grid, subsets.items(), strict=False):
        _boxes(axes, list(values.values()), sign, trivial)
        if trivial is not None and min(axes.get_xlim()) < trivial < max(axes.get_xlim()):
            axes.axvline(trivial, color=RED, linestyle=":")
        axes.set_title(_title(subset, select))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    figure.supxlabel(short(label, 70), fontsize=9)
    if sizes:
        grid[-1].get_gridspec().set_width_ratios([3] * len(subsets) + [1])  # type: ignore[union-attr]
        grid[-1].barh(
            range(len(variants)), [sizes.get(name, 0) / 1000 for name in variants], 0.6, color="0.7"
        )
        grid[-1].set(title="Weights, k")
        grid[-1].xaxis.set_major_locator(MaxNLocator(2))
    return figure


def _title(subset: str, select: str | None) -> str:
    return "All trials" if subset == "all" else f"Best 10% by {chosen_by(select)}"


def _pooled(samples: list[np.ndarray], sign: int, trivial: float | None = None) -> Tamed:
    return tame(
        sign * np.concatenate(samples),
        np.repeat(range(len(samples)), list(map(len, samples))),
        trivial=trivial,
    )


def _boxes(axes: Axes, samples: list[np.ndarray], sign: int, trivial: float | None) -> None:
    pooled = _pooled(samples, sign, trivial)
    if np.isnan(pooled.worst):
        return
    best, worst = pooled.losses.min(), pooled.worst
    margin = 0.05 * (worst - best or abs(worst) or 1)
    # Bad trials lie off the axis, but still count towards the quartiles.
    ordinary = [np.isfinite(values) & (sign * values <= worst) for values in samples]
    boxes = [
        np.where(kept, v, sign * (worst + 100 * margin)) for kept, v in zip(ordinary, samples, strict=True)
    ]
    axes.boxplot(
        boxes,
        positions=range(len(boxes)),
        orientation="horizontal",
        whis=(0, 100),
        widths=0.6,
        patch_artist=True,
        manage_ticks=False,
        showfliers=False,
        showcaps=False,
        boxprops={"facecolor": PALE, "edgecolor": BLUE},
        medianprops={"color": "black", "linewidth": 1.6, "zorder": 4},
        whiskerprops={"color": BLUE},
    )
    for row, (values, kept) in enumerate(zip(boxes, ordinary, strict=True)):
        if len(values) <= _MOST_DOTS:
            heights = row + np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
            axes.plot(
                values, heights, ".", color=BLUE, alpha=0.4, markersize=2.5, markeredgewidth=0, zorder=3
            )
        if beyond := (~kept).sum():
            axes.text(1.01, row, f"+{beyond}", va="center", size=8, transform=axes.get_yaxis_transform())
    axes.axvline(np.median(boxes[0]), color=GREY, linestyle="--", linewidth=0.8)
    axes.set_xlim(*sorted([sign * (best - margin), sign * (worst + margin)]))


@drawn
def differences(rows: list[Row], label: str, select: str | None) -> Figure:
    variants = list(dict.fromkeys(row.variant for row in rows))
    subsets = sorted({row.subset for row in rows})
    figure, grid = labelled_rows(told_apart(variants, 24), len(subsets))
    marks: dict[str, Any] = {}
    for row in rows:
        axes, height = grid[subsets.index(row.subset)], variants.index(row.variant)
        colour, marker = _MARKS[row.verdict]
        axes.barh(height, 2 * row.margin, 1, -row.margin, color=PALE, linewidth=0)
        axes.plot([row.low, row.high], [height, height], color=colour)
        (marks[row.verdict],) = axes.plot(row.difference, height, marker, color=colour, markersize=5)
    for axes, subset in zip(grid, subsets, strict=True):
        axes.use_sticky_edges = False
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=_title(subset, select), xlabel=short(label, 40))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    figure.set_figheight(figure.get_figheight() + 0.3)
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=4)
    return figure


@drawn
def budget_curves(summaries: list[Summary], sign: int, label: str) -> Figure:
    curves = {s.variant: (list(s.expected_best), list(s.expected_best.values())) for s in summaries}
    figure, axes = _curves(curves, sign)
    axes.set(xscale="log", xlabel="trials searched", ylabel=short(label, 45))
    ticks = max((budgets for budgets, _ in curves.values()), key=len)
    axes.set_xticks(ticks[:-1] if len(ticks) > 2 and ticks[-1] < 1.5 * ticks[-2] else ticks)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    return figure


@drawn
def learning_curves(curves: dict[str, tuple[Any, Any]], label: str, log: bool = False) -> Figure:
    figure, axes = _curves(curves, 1)
    if log:
        log_if_wide(axes, [value for _, values in curves.values() for value in values])
    axes.set(xlabel="epoch", ylabel=short(label, 45))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _curves(curves: dict[str, tuple[Any, Any]], sign: int) -> tuple[Figure, Axes]:
    figure = canvas(max(3, 0.18 * len(curves)))
    axes = figure.subplots()
    lines = [
        axes.plot(x, y, marker="o" if len(x) == 1 else "", **style)[0]
        for (x, y), style in zip(curves.values(), line_styles(len(curves)), strict=True)
    ]
    pooled = _pooled([np.array(y, float) for _, y in curves.values()], sign)
    if pooled.blown_up.any():
        margin = 0.05 * np.ptp(pooled.losses)
        axes.set_ylim(*sorted([sign * (pooled.losses.min() - margin), sign * (pooled.worst + margin)]))
    axes.grid()
    figure.legend(lines, told_apart(list(curves), 22), loc="outside right upper", handlelength=3)
    return figure, axes
