"""The variants against a number that the study crosses them with, such as depth."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from odyssey.analysis.trials import Trials
from odyssey.reporting.block import Block
from odyssey.reporting.drawing import (
    RED,
    drawn,
    line_styles,
    log_if_wide,
    off_the_top,
    panels,
    short,
    told_apart,
)
from odyssey.reporting.tables import Table
from odyssey.store.schema import chosen_by
from odyssey.tabular.columns import is_numeric

_HOPELESS = 2  # times the trivial score. Such a point would flatten the rest.


def level_blocks(trials: Trials, select: str | None, label: str) -> Iterator[Block]:
    store, trivial = trials.results.store, trials.trivial
    if not store or not (ranking := trials.ranking(select)):
        return
    caption = (
        f"The best trial is picked by {chosen_by(ranking[0])}. A cross at the top is a best or median trial "
        "that diverged with no result, or is over twice as bad as the trivial predictor."
    ) + " A dotted red line, if in range, is the trivial predictor's score." * (trivial is not None)
    for number, name in enumerate(store.key[1:-1], 1):
        is_axis = is_numeric(trials.rows[name]) and len(np.unique(trials.numbers(name))) > 1
        if is_axis and (rows := list(_results(trials, name, ranking[1]))):
            table = Table(
                ["variant", name, "best", "median", "trials", "no result"],
                [list(row.values()) for row in rows],
            )
            yield Block(
                f"levels-{number}", f"Results against {name}", _against(rows, name, label, trivial), caption
            )
            yield Block(f"levels-{number}-table", f"Results at each {name}", table)


def _results(trials: Trials, name: str, ranks: np.ndarray) -> Iterator[dict[str, Any]]:
    variants, levels = trials.labels("variant"), trials.rows[name].to_numpy()
    losses, ranks = (
        np.where(np.isnan(a), np.inf, a) for a in (trials.sign * trials.numbers(trials.objective), ranks)
    )
    for variant in trials.levels("variant"):
        for level in np.unique(levels[variants == variant]).tolist():
            own = (variants == variant) & (levels == level)
            found = losses[own][ranks[own].argmin()], np.median(losses[own])
            best, median = (trials.sign * float(value) if np.isfinite(value) else None for value in found)
            yield {
                "variant": variant,
                "level": level,
                "best": best,
                "median": median,
                "trials": int(own.sum()),
                "no result": int(np.isinf(losses[own]).sum()),
            }


@drawn
def _against(rows: list[dict[str, Any]], name: str, label: str, trivial: float | None) -> Figure:
    by_variant = {variant: list(own) for variant, own in groupby(rows, lambda row: row["variant"])}
    levels = sorted({row["level"] for row in rows})
    figure, grid = panels(2, 2.6 + 0.2 * (len(by_variant) // 4), sharex=True)
    for axes, column in zip(grid, ("best", "median"), strict=True):
        curves = [
            np.array([[row["level"], row[column]] for row in own], float).T for own in by_variant.values()
        ]
        for _, values in curves:
            values[values > _HOPELESS * (trivial or np.inf)] = np.nan
        lines = [
            axes.plot(*curve, marker="o", markersize=3.5, **style)[0]
            for curve, style in zip(curves, line_styles(len(curves)), strict=True)
        ]
        for line, (places, values) in zip(lines, curves, strict=True):
            off_the_top(axes, places[np.isnan(values)], line.get_color())
        log_if_wide(axes, [value for _, values in curves for value in values])
        if trivial is not None and min(axes.get_ylim()) < trivial < max(axes.get_ylim()):
            axes.axhline(trivial, color=RED, linestyle=":")
        axes.set(title=f"{column.capitalize()} trial", xlabel=short(name, 30))
        axes.grid()
    grid[0].set(ylabel=short(label, 40), xscale="log" if levels[-1] >= 8 * levels[0] > 0 else "linear")
    grid[0].set_xticks(ticks := levels[:: -(-len(levels) // 8)], [f"{level:g}" for level in ticks])
    grid[0].xaxis.set_minor_locator(NullLocator())
    figure.legend(
        lines, told_apart(list(by_variant), 16), loc="outside lower center", ncols=4, handlelength=3
    )
    return figure
