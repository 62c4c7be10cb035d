"""The commands that analyse a search."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import odyssey
from odyssey.cli.findings import print_comparison, print_importance
from odyssey.cli.tables import Format, FormatOption

app = typer.Typer()

_SOURCE = "A store, a CSV or Parquet file, or an Optuna storage."
Source = Annotated[str, Argument(metavar="SOURCE", help=_SOURCE)]
Objective = Annotated[
    str | None, Option(metavar="COL", help="The result. In a store: test_metric by default.")
]
Maximize = Annotated[bool, Option("--maximize", help="Higher values are better.")]
Params = Annotated[
    str | None, Option(metavar="A,B", help="The settings; where the source marks its own, those to show.")
]
Log = Annotated[str | None, Option(metavar="A,B", help="Settings that were sampled on a log scale.")]
Where = Annotated[str | None, Option(metavar="SQL", help="Use only the trials that match.")]
Study = Annotated[str | None, Option(metavar="NAME", help="Which of an Optuna storage's studies.")]
By = Annotated[str | None, Option(metavar="COL", help="The column that names the variants.")]
Baseline = Annotated[str | None, Option(metavar="NAME", help="The variant to compare the others with.")]
Pair = Annotated[str | None, Option(metavar="COL", help="A column that paired trials share, or none.")]
Margin = Annotated[
    float | None, Option(metavar="X", help="Equivalent within this. Default: 1% of the baseline.")
]
Select = Annotated[
    str | None, Option(metavar="COL", help="The validation column that picks the best trials.")
]


@app.command()
def importance(
    context: typer.Context,
    source: Source,
    objective: Objective = None,
    maximize: Maximize = False,
    params: Params = None,
    log: Log = None,
    where: Where = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="Also analyse each level of this column apart.")
    ] = None,
    order: Annotated[int, Option(metavar="N", help="Interactions of up to this many settings.")] = 2,
    method: Annotated[str, Option(metavar="auto|gp|trees|paper", help="The surrogate.")] = "auto",
    scale: Annotated[str, Option(metavar="linear|log|rank", help="The objective's scale.")] = "linear",
    best: Annotated[float | None, Option(metavar="0.25", help="Use only this fraction, the best.")] = None,
    select: Select = None,
    study: Study = None,
    format: FormatOption = Format.table,
) -> None:
    """Share out the variance among the settings and their pairs."""
    print_importance(odyssey.importance(**_keywords(context)), by, format)


@app.command()
def compare(
    context: typer.Context,
    source: Source,
    by: By = None,
    baseline: Baseline = None,
    objective: Objective = None,
    select: Select = None,
    pair: Pair = None,
    maximize: Maximize = False,
    margin: Margin = None,
    where: Where = None,
    study: Study = None,
    budget: Annotated[bool, Option("--budget", help="Print the expected best result by budget.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Test each variant against the baseline."""
    print_comparison(odyssey.compare(**_keywords(context)), budget, format)


@app.command()
def report(
    context: typer.Context,
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help=f"{_SOURCE} Several stand side by side.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE.html", help="Default: report.html, in the store.")
    ] = None,
    objective: Objective = None,
    maximize: Maximize = False,
    params: Params = None,
    log: Log = None,
    where: Where = None,
    by: By = None,
    baseline: Baseline = None,
    select: Select = None,
    pair: Pair = None,
    margin: Margin = None,
    study: Study = None,
) -> None:
    """Write one offline HTML page of findings, with figures and tables for a paper."""
    print(odyssey.report(**_keywords(context)))


def _keywords(context: typer.Context) -> dict:
    """The functions take the commands' options, but for those that choose what is printed."""
    return {name: value for name, value in context.params.items() if name not in ("format", "budget")}
