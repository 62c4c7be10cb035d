"""The report's section on the variants."""

from collections.abc import Iterator

import numpy as np

from odyssey.analysis.compare import levels_of
from odyssey.analysis.contest import Contest
from odyssey.analysis.differences import Comparison, level_name
from odyssey.analysis.trials import Trials
from odyssey.reporting.block import Block
from odyssey.reporting.level_blocks import level_blocks
from odyssey.reporting.tables import Table
from odyssey.reporting.variant_figures import box_plots, budget_curves, differences

_BOXES = (
    "Boxes span the quartiles and whiskers the range. The dashed line is the baseline's median, and a "
    "dotted red one the trivial predictor's score. “+n” counts trials that diverged or blew up, and lie off "
    "the axis. Grey bars, if any, are mean parameter counts."
)
_DIFFERENCES = (
    "Lines are 95% intervals, corrected for the number of variants. The band is the margin of equivalence."
)
_BUDGET = "The expected result of the trial that would be picked, if the search had been smaller."
_COLUMNS = {
    "subset": "subset",
    "n": "n",
    "mean": "mean",
    "difference": "difference",
    "low": "low",
    "high": "high",
    "p": "p",
    "verdict": "verdict",
    "n_bad": "bad",
    "welch_p": "Welch p",
    "n_params": "parameters",
}


def variant_blocks(trials: Trials, found: Comparison, label: str) -> Iterator[Block]:
    if found.by == "variant":
        yield from level_blocks(trials, found.select, label)
    for number, (level, part) in enumerate(levels_of(trials, found.by), 1):
        tag, at = (f"-{number}", f", at {level_name(level)}") if level else ("", "")
        summaries = [summary for summary in found.variants if summary.level == level]
        summaries.sort(key=lambda summary: summary.variant != found.baseline)
        if not summaries:
            continue
        sizes = {summary.variant: summary.n_params for summary in summaries if summary.n_params}
        boxes = box_plots(
            _subsets(part, found, [s.variant for s in summaries]),
            sizes,
            trials.sign,
            label,
            trials.trivial,
            found.select,
        )
        yield Block(f"variants{tag}", f"Every variant's trials{at}", boxes, _BOXES)
        if rows := [row for row in found.rows if row.level == level]:
            forest = differences(rows, f"difference from {found.baseline}", found.select)
            yield Block(f"differences{tag}", f"Differences from the baseline{at}", forest, _DIFFERENCES)
        if found.select:
            curves = budget_curves(summaries, trials.sign, label)
            yield Block(f"budget{tag}", f"Best result against search budget{at}", curves, _BUDGET)
    if found.rows:
        cells = [
            [*row.level.values(), row.variant, *(getattr(row, field) for field in _COLUMNS)]
            for row in found.rows
        ]
        table = Table([*found.rows[0].level, found.by, *_COLUMNS.values()], cells)
        yield Block("tests", f"Each variant against {found.baseline}", table, " ".join(found.notes[1:]))


def _subsets(trials: Trials, found: Comparison, variants: list[str]) -> dict[str, dict[str, np.ndarray]]:
    values, labels = trials.numbers(trials.objective), trials.labels(found.by)
    subsets = {"all": {name: values[labels == name] for name in variants}}
    if found.select:
        contest = Contest(trials, {}, found.by, found.baseline, found.select, None)
        subsets["top"] = {name: contest.best(name) for name in variants}
    return subsets
