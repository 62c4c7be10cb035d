"""Which variants differ from the baseline."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from odyssey.analysis.contest import MARGIN, TOP, Contest
from odyssey.analysis.differences import Comparison, level_name
from odyssey.analysis.trials import Trials, trials_of
from odyssey.errors import OdysseyError, unknown
from odyssey.sources.opening import Source, open_results

_BASELINE_NAMES = "v", "baseline", "base", "control"


def compare(
    source: Source,
    *,
    by: str | None = None,
    baseline: str | None = None,
    objective: str | None = None,
    select: str | None = None,
    pair: str | None = None,
    maximize: bool = False,
    margin: float | None = None,
    where: str | None = None,
    study: str | None = None,
) -> Comparison:
    """Test each variant against the baseline, on all trials and on the best 10% by validation.

    Args:
        source: a store, a CSV or Parquet file, an Arrow table, a pandas frame, or an Optuna study or storage.
        by: the column that names the variants; `variant` by default.
        baseline: the variant that the others are compared with; the first by default.
        objective: the column to compare; in a store, `test_metric` by default.
        select: the validation column that picks the best trials.
        pair: a column that paired trials share, or "none".
        maximize: higher values are better.
        margin: the largest difference that counts as equivalent; by default 1% of the baseline's mean.
        where: an SQL condition on the trials.
        study: which of an Optuna storage's studies.
    """
    trials = trials_of(open_results(source, study), objective, maximize, where)
    return comparison(trials, by, baseline, select, pair, margin)


def comparison(
    trials: Trials,
    by: str | None = None,
    baseline: str | None = None,
    select: str | None = None,
    pair: str | None = None,
    margin: float | None = None,
) -> Comparison:
    if margin is not None and not 0 <= margin < math.inf:
        raise OdysseyError(f"margin must be a number from 0 up, in the objective's units, not {margin}.")
    if not by and not trials.results.find("variant"):
        choices = ", ".join(trials.results.settings or trials.rows.column_names)
        raise OdysseyError(f"Say which column names the variants, with --by. It could be: {choices}.")
    by = trials.results.column(by or "variant")
    if blank := trials.rows[by].null_count:
        trials = trials.only(trials.labels(by) != "", f"Left out: {blank} with no {by}.")
    baseline = _baseline(trials, by, baseline)
    column = validation[0] if (validation := trials.validation(select)) else None
    notes = [*trials.notes, *_method_notes(baseline, column, margin)]
    contests = [
        (level, Contest(part, level, by, baseline, column, pair)) for level, part in levels_of(trials, by)
    ]
    rows = [row for _, contest in contests for row in contest.rows(margin)]
    summaries = [summary for _, contest in contests for summary in contest.summaries()]
    notes += _by_level([(level, contest.notes) for level, contest in contests])
    cautions = _by_level([(level, contest.cautions) for level, contest in contests])
    if not rows:
        notes.append(f"Nothing is compared: it takes results for {baseline} and for another {by}.")
    return Comparison(
        by, baseline, trials.objective, trials.maximize, column, notes + cautions, rows, summaries, cautions
    )


def _by_level(texts: list[tuple[dict[str, Any], list[str]]]) -> list[str]:
    """What holds at every level is said once."""
    everywhere = {text for _, own in texts for text in own if all(text in others for _, others in texts)}
    placed = (f"At {level_name(at)}: " * (text not in everywhere) + text for at, own in texts for text in own)
    return list(dict.fromkeys(placed))


def levels_of(trials: Trials, by: str) -> Iterator[tuple[dict[str, Any], Trials]]:
    """The trials at each level of what a store crosses with `by`: its `each` settings, or its variants."""
    crossed = [name for name in trials.results.store.key[:-1] if name != by] if trials.results.store else []
    levels = [tuple(row.values()) for row in trials.rows.select(crossed).to_pylist()] or [()] * len(trials)
    for level in sorted(set(levels)):
        yield dict(zip(crossed, level, strict=True)), trials.only(np.array([own == level for own in levels]))


def _baseline(trials: Trials, by: str, name: str | None) -> str:
    levels, store = trials.levels(by), trials.results.store
    if store and by == "variant":
        levels = levels + [variant for variant in store.variants if variant not in levels]
    elif name is None:
        levels.sort(key=lambda level: level.lower() not in _BASELINE_NAMES)
    if name is None:
        return levels[0] if levels else "the baseline"
    folded = {level.casefold(): level for level in levels}
    if found := name if name in levels else folded.get(str(name).casefold().removesuffix(".0")):
        return found
    raise OdysseyError(unknown("baseline", str(name), levels))


def _method_notes(baseline: str, select: str | None, margin: float | None) -> list[str]:
    top = f"'top' is each one's best {TOP:.0%} by {select}."
    without = "There is no 'top' subset: --select names the validation column that picks it."
    within = f"{MARGIN:.0%} of the baseline's mean" if margin is None else f"±{margin:g}"
    return [
        f"Baseline: {baseline}. {top if select else without}",
        "p and the 95% intervals come from permutation tests, corrected for the number of variants. "
        f"Equivalent means shown to lie within {within}. "
        "Welch's p is the paper's, which ignores the selection.",
    ]
