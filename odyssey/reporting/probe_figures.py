"""Figures of what goes on inside one trained network."""

from itertools import zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from odyssey.analysis.probes import PLACE, Row, columns_of, grouped
from odyssey.reporting.drawing import (
    BLUE,
    GREY,
    ORANGE,
    canvas,
    drawn,
    log_if_wide,
    off_the_top,
    panels,
    short,
    told_apart,
)

_STAGES = {"initial": (ORANGE, "At initialisation"), "trained": (BLUE, "After training")}
_MAPS = {"bias": "Bias", "mean": "Mean activity", "sample": "For one input", "output": "Its outputs"}
_MOST_PLACES = 8
_MOST_TICKS = 8


def _place(row: Row) -> str:
    """Such as 2, or 2.3 for the third layer of its transition, and ← backwards."""
    turn = f".{row['turn']}" if row.get("turn") else ""
    return f"{row['layer']}{turn}{' ←' * (row['direction'] == 'backward')}"


def _ticks(axis: Any, labels: list[str], most: int = _MOST_TICKS) -> None:
    """One for each stretch of equal labels, in its middle."""
    starts = [n for n, label in enumerate(labels) if n == 0 or label != labels[n - 1]]
    spans = list(zip(starts, [*starts[1:], len(labels)], strict=True))[:: -(-len(starts) // most)]
    axis.set_ticks([(start + end - 1) / 2 for start, end in spans], [labels[start] for start, _ in spans])


@drawn
def lesion_losses(rows: list[Row]) -> Figure:
    figure, damaged = canvas(2.8), rows[1:]
    axes, losses = figure.subplots(), np.array([row["loss"] for row in rows], float)
    axes.plot(losses[1:], "o-", color=BLUE, markersize=3.5, linewidth=1, label=damaged[-1]["lesion"])
    axes.axhline(losses[0], color=GREY, linestyle="--", label="intact")
    axes.set(xlabel="lesioned layer", ylabel="training loss")
    log_if_wide(axes, losses.tolist())
    off_the_top(axes, np.flatnonzero(np.isnan(losses[1:])), BLUE)
    _ticks(axes.xaxis, list(map(_place, damaged)), 14)
    axes.grid()
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def _image(axes: Axes, rows: list[Row]) -> None:
    filled = list(zip_longest(*(row["values"] for row in rows), fillvalue=np.nan))  # gates may differ in size
    values, kind = np.ma.masked_invalid(np.transpose(filled)), rows[0]["map"]
    top = float(np.abs(values).filled(0).max()) or 1.0
    colours: Any = {"cmap": "viridis"} if kind == "bias" else {"cmap": "viridis", "vmin": 0, "vmax": top}
    if kind in ("output", "class"):
        colours = {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
    image = axes.imshow(values, aspect="auto", interpolation="none", **colours)
    bar = axes.figure.colorbar(image, location="bottom", aspect=30 if kind == "class" else 12, pad=0.02)
    ends = image.get_clim()
    bar.set_ticks(ends, labels=[f"{end:.3g}" if kind == "bias" else f"{end:.2g}" for end in ends])
    for tick, side in zip(bar.ax.get_xticklabels(), ("left", "right"), strict=True):
        tick.set(horizontalalignment=side, fontsize=7)
    axes.set_xticks([])


@drawn
def gate_maps(rows: list[Row]) -> Figure:
    """A row of panels for each gate. The outputs end the first."""
    gates = list(dict.fromkeys(row["gate"] for row in rows if row["gate"]))[:_MOST_PLACES]
    maps = [kind for kind in _MAPS if any(row["map"] == kind for row in rows)]
    figure = canvas(0.3 + (3 if len(gates) == 1 else 1.9) * len(gates))
    for gate, line in zip(gates, figure.subplots(len(gates), len(maps), squeeze=False), strict=True):
        for kind, axes in zip(maps, line, strict=True):
            wanted = (gate, "") if gate == gates[0] else (gate,)
            if not (own := [row for row in rows if row["map"] == kind and row["gate"] in wanted]):
                axes.set_axis_off()
                continue
            _image(axes, own)
            places = list(map(_place, own))
            if len(set(places)) < len(places):
                seams = np.flatnonzero(np.array(places[1:]) != places[:-1]) + 0.5
                axes.hlines(seams, *axes.get_xlim(), color="white", linewidth=1)
            by_step = len(set(places)) == 1 < len(own)
            _ticks(axes.yaxis, [str(row["step"] + 1) for row in own] if by_step else places)
            axes.set(title=_MAPS[kind] * (gate == gates[0]), ylabel="step" if by_step else "layer")
        first = next(axes for axes in line if axes.images)
        first.set_ylabel(f"{short(gate, 22)}\n{first.get_ylabel()}")
    return figure


@drawn
def class_differences(rows: list[Row]) -> Figure:
    """A band for each class, with a line for each layer."""
    by_gate = list(grouped(rows, "gate"))[:_MOST_PLACES]
    lines = max(len(own) for _, own in by_gate)
    figure, grid = panels(len(by_gate), min(6, 2.4 + lines / 150))
    for axes, (gate, own) in zip(grid, by_gate, strict=True):
        bands = [band for _, band in grouped(own, "class")]
        _image(axes, [row for band in bands for row in band])
        names = [
            repr(name) if name.strip() != name else name for name in (band[0]["class"] for band in bands)
        ]
        edges = np.arange(len(bands) + 1) * len(bands[0]) - 0.5
        axes.set_yticks((edges[1:] + edges[:-1]) / 2, told_apart(names, 12))
        axes.hlines(edges[1:-1], *axes.get_xlim(), color="black", linewidth=0.4)
        axes.set(title=short(gate["gate"], 30), ylabel="class")
    return figure


@drawn
def spectra(rows: list[Row]) -> Figure:
    """All layers' together, which is the whole network's."""
    figure, grid = panels(2, 2.8, sharex=True, sharey=True)
    reach = 1.25 * max(1, *(np.hypot(row["real"], row["imag"]) for row in rows))
    for axes, (stage, own) in zip(grid, grouped(rows, "stage"), strict=True):
        colour, title = _STAGES[stage["stage"]]
        real, imag, centres, radii = columns_of(own, "real", "imag", "centre", "radius")
        faint = {
            "facecolors": "none",
            "edgecolors": GREY,
            "linewidths": 0.4,
            "alpha": min(0.5, 4 / len(own) ** 0.6),
        }
        places = {"offsets": np.c_[centres, 0 * centres], "offset_transform": axes.transData, "units": "xy"}
        axes.add_collection(EllipseCollection(2 * radii, 2 * radii, 0, **places, **faint))
        axes.add_patch(Circle((0, 0), 1, fill=False, linestyle="--", linewidth=0.9))
        axes.plot(real, imag, ".", color=colour, markersize=4)
        reach = max(reach, min(1.6 * reach, 1.05 * float(np.median(np.abs(centres) + radii))))
        axes.set(title=title, xlabel="real", aspect="equal")
    grid[0].set(xlim=(-reach, reach), ylim=(-reach, reach), ylabel="imaginary")
    return figure


@drawn
def gradient_curves(rows: list[Row]) -> Figure:
    places = list(grouped(rows, *PLACE))[:_MOST_PLACES]
    figure, grid = panels(len(places), 2.4, sharey=True)
    for axes, (place, own) in zip(grid, places, strict=True):
        for stage, curve in grouped(own, "stage"):
            colour, label = _STAGES[stage["stage"]]
            columns = "lag", "log10_low", "log10_norm", "log10_high"
            lag, low, median, high = columns_of(curve, *columns)
            axes.plot(
                lag,
                median,
                color=colour,
                label=label,
                linestyle="--" if colour == ORANGE else "-",
                marker="o" * (len(lag) == 1),
            )
            floor = np.nanmin(np.r_[low, median, high, 0])
            axes.fill_between(lag, np.nan_to_num(low, nan=floor), high, color=colour, alpha=0.2, linewidth=0)
        in_time = place["layer"] is not None
        axes.set(xlabel="lag, in steps" if in_time else "layers below the top", ylabel="log10 gradient norm")
        axes.set_title(f"Layer {_place(place)}" * (len(places) > 1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
