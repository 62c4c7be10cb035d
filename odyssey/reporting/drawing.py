"""What all figures share: their size, their colours, and their two formats."""

import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import cycle
from typing import Any, NamedTuple, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# From Okabe and Ito's palette, which is safe for colour-blind readers.
BLUE, SKY, ORANGE, RED, GREEN, PINK = "#0072B2", "#56B4E9", "#E69F00", "#D55E00", "#009E73", "#CC79A7"
PALE, GREY = "#CDE6F5", "#666666"
_WIDTH = 5.5  # inches: the text of a one-column paper
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "text.parse_math": False,  # a variant's name is text, whatever it holds
    "svg.fonttype": "none",
    "svg.hashsalt": "odyssey",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.9",
}
_P = ParamSpec("_P")


class Drawing(NamedTuple):
    svg: bytes
    pdf: bytes


def drawn(build: Callable[_P, Figure]) -> Callable[_P, Drawing]:
    @wraps(build)
    def draw(*arguments: _P.args, **keywords: _P.kwargs) -> Drawing:
        svg, pdf = io.BytesIO(), io.BytesIO()
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_STYLE)
            # A browser draws the SVG's text with its own fonts, which may well have the glyph.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = build(*arguments, **keywords)
            figure.savefig(svg, format="svg", metadata={"Date": None})
            figure.set_layout_engine("none")  # once is enough, and it is half of the time
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return Drawing(svg.getvalue(), pdf.getvalue())

    return draw


def canvas(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def panels(count: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Two to a row."""
    rows, columns = math.ceil(count / 2), min(count, 2)
    figure = canvas(0.3 + rows * height)
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def labelled_rows(labels: Sequence[str], columns: int = 1) -> tuple[Figure, list[Axes]]:
    """Panels side by side that share a row for each label, from the top down."""
    figure = canvas(0.8 + 0.27 * len(labels))
    grid = list(figure.subplots(1, columns, squeeze=False, sharey=True).flat)
    for axes in grid:
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    return figure, grid


def line_styles(count: int) -> list[dict[str, Any]]:
    """The first is the baseline's. No two of the next twenty differ by colour alone or not at all."""
    colours = cycle([BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY])
    dashes = cycle(["--", "-", ":", "-.", (0, (5, 1, 1, 1, 1, 1))])
    others = [{"color": next(colours), "linestyle": next(dashes), "linewidth": 1.3} for _ in range(count - 1)]
    return [{"color": "black", "linewidth": 2}, *others]


def log_if_wide(axes: Axes, values: Sequence[float | None]) -> None:
    """Make the y axis logarithmic, if the values span over a factor of ten."""
    usable = [value for value in values if value is not None and math.isfinite(value)]
    if usable and max(usable) > 10 * min(usable) > 0:
        axes.set_autoscaley_on(True)
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default is written as mathematics, which is turned off
        axes.yaxis.set_minor_formatter("")


def off_the_top(axes: Axes, places: Any, colour: Any) -> None:
    """Mark the places along x whose values are not finite."""
    axes.plot(
        places,
        [1] * len(places),
        "x",
        color=colour,
        transform=axes.get_xaxis_transform(),
        clip_on=False,
        in_layout=False,
    )


def short(label: str, most: int) -> str:
    """The end of a path such as `model__tree__depth`, cut in the middle if it is still too long."""
    text = " ".join(label.split())
    while len(text) > most and (inner := re.match(r".+?(?:__|[/.])(\D.*)", text)):
        text = inner[1]
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


def told_apart(values: Sequence[Any], most: int) -> list[str]:
    """Short labels, without the start and the end that all of the long ones share."""
    texts = ["(blank)" if v is None else f"{v:.4g}" if isinstance(v, float) else str(v) for v in values]
    long = [text for text in texts if len(text) > most]
    if len(long) > 1:
        start = _shared_start(long)
        end = _shared_start([text[:start:-1] for text in long])
        cut = {text: "…" * bool(start) + text[start : len(text) - end] + "…" * bool(end) for text in long}
        texts = [cut.get(text, text) for text in texts]
    return [short(text, most) for text in texts]


def _shared_start(texts: list[str]) -> int:
    shortest = min(map(len, texts))
    return next((n for n in range(shortest) if len({text[n] for text in texts}) > 1), shortest)
