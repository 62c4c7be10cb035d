"""Which settings matter."""

import math
from dataclasses import dataclass, replace

import numpy as np

from odyssey.analysis.design import Design, design_of
from odyssey.analysis.objective import rescaled, treated
from odyssey.analysis.settings import Names, listed, setting_name
from odyssey.analysis.shares import Importance, Untreated, marginal, named_terms, pair
from odyssey.analysis.trials import Trials, trials_of
from odyssey.errors import OdysseyError, unknown
from odyssey.sources.opening import Source, open_results
from odyssey.stats.fanova import FEWEST_GROUPS, Decomposition, fanova
from odyssey.stats.surrogates import NAMES

MOST_TERMS = 6000
_METHODS = "auto", "gp", "trees", "paper"


@dataclass(frozen=True)
class Options:
    params: tuple[str, ...] = ()
    log: tuple[str, ...] = ()
    order: int = 2
    method: str = "auto"
    scale: str = "linear"
    untreated: bool = True


def importance(
    source: Source,
    *,
    objective: str | None = None,
    maximize: bool = False,
    params: Names = None,
    log: Names = None,
    where: str | None = None,
    by: str | None = None,
    order: int = 2,
    method: str = "auto",
    scale: str = "linear",
    best: float | None = None,
    select: str | None = None,
    study: str | None = None,
) -> Importance:
    """Functional ANOVA of a search. In a store, the variant is one more setting.

    Args:
        source: a store, a CSV or Parquet file, an Arrow table, a pandas frame, or an Optuna study or storage.
        objective: any numeric column; in a store, `test_metric` by default.
        maximize: higher values are better, which decides what a diverged trial counts as.
        params: the settings. If the source marks its own, these are the ones to show.
        log: settings whose scale is logarithmic, in place of the inferred one.
        where: an SQL condition on the trials, such as "variant = 'V'".
        by: also analyse the trials at each level of this column apart, such as "variant".
        order: the largest number of settings in an interaction.
        method: the surrogate: "auto", "gp", "trees", or "paper" for the paper's forest.
        scale: analyse the objective as it is ("linear"), its "log" or its "rank".
        best: use only this fraction of the trials, the best by validation.
        select: the validation column for that, where it is not evident.
        study: which of an Optuna storage's studies.
    """
    if method not in _METHODS:
        raise OdysseyError(unknown("method", method, _METHODS))
    if not isinstance(order, int) or order < 1:
        raise OdysseyError(f"order must be a whole number from 1 up, not {order!r}.")
    trials = trials_of(open_results(source, study), objective, maximize, where)
    options = Options(tuple(listed(params)), tuple(listed(log)), order, method, scale)
    parts = split(trials, trials.results.column(by)) if by is not None else {}
    apart = {level: explain(_best(part, best, select), options) for level, part in parts.items()}
    return replace(explain(_best(trials, best, select), options), by=apart)


def split(trials: Trials, column: str) -> dict[str, Trials]:
    labels = trials.labels(column)
    return {level: replace(trials.only(labels == level), notes=[]) for level in trials.levels(column)}


def explain(trials: Trials, options: Options) -> Importance:
    asked, logged = (
        [trials.results.column(name) for name in names] for names in (options.params, options.log)
    )
    design = design_of(trials, asked, logged)
    losses, bad = treated(trials, *(own.codes for own in design.measures.values() if own.discrete))
    y = trials.sign * rescaled(trials.sign * losses, options.scale)
    notes = [*trials.notes, *design.notes, *bad.notes()]
    described = {name: measure.description for name, measure in design.measures.items()}
    result = Importance(trials.objective, trials.maximize, options.scale, len(trials), notes, described, bad)
    everything = np.ones(len(trials), bool)
    if obstacle := _obstacle(design, y, everything):
        return replace(result, notes=[*notes, f"Nothing is ranked: {obstacle}."])

    found, names = _decompose(design, y, everything, options), list(design.measures)
    shown = [setting_name(trials, column) for column in asked] or names
    notes += _fit_notes(found)
    result = replace(result, method=found.method, r2=found.r2)
    if bad and options.untreated:
        result = replace(result, untreated=_untreated(trials, design, shown, options, notes))
    if not found.informative:
        return result
    pairs = [axes for axes in found.effects if len(axes) == 2 and {names[d] for d in axes} <= set(shown)]
    axes = {name: d for d, name in enumerate(names) if name in shown}
    return replace(
        result,
        terms=named_terms(found, names, shown),
        total={name: found.totals[d] for name, d in axes.items()},
        remainder=max(1 - sum(term.share for term in found.terms.values()), 0),
        marginals={name: marginal(found, d, design.measures[name], trials.sign) for name, d in axes.items()},
        pairs=[pair(found, both, design.measures, trials.sign) for both in pairs],
    )


def _best(trials: Trials, fraction: float | None, select: str | None) -> Trials:
    if fraction is None:
        return trials
    if not 0 < fraction <= 1:
        raise OdysseyError(f"best must be a fraction above 0 and up to 1, such as 0.25, not {fraction:g}.")
    if not (validation := trials.ranking(select)):
        raise OdysseyError(
            "--best picks trials by validation, not on the test set. Name a column with --select."
        )
    column, losses = validation
    if not len(trials):
        return trials
    losses = np.where(np.isfinite(losses), losses, np.inf)
    kept = losses <= np.quantile(losses, fraction, method="inverted_cdf")
    return trials.only(kept, f"Only the best {100 * fraction:g}% by {column}: {kept.sum()} of {len(kept)}.")


def _obstacle(design: Design, y: np.ndarray, used: np.ndarray) -> str | None:
    draws = len(np.unique(design.groups[used]))
    if not (design.complete and used.all()) and draws < FEWEST_GROUPS:
        return f"it takes {FEWEST_GROUPS} draws of the settings, and there are {draws}"
    if not design.measures:
        return "no setting varies"
    if np.isnan(y[used]).all():
        return "no trial has a result"
    return None if np.ptp(y[used]) > 1e-13 * abs(y[used]).max() else "the objective does not vary"


def _decompose(design: Design, y: np.ndarray, used: np.ndarray, options: Options) -> Decomposition:
    axes = [measure.axis for measure in design.measures.values()]
    order = min(options.order, len(axes))
    if (count := sum(math.comb(len(axes), size + 1) for size in range(order))) > MOST_TERMS:
        raise OdysseyError(
            f"Order {order} has {count:,} terms, and the limit is {MOST_TERMS:,}. Lower --order."
        )
    return fanova(axes, design.codes[used], y[used], design.groups[used], options.method, order)


def _fit_notes(found: Decomposition) -> list[str]:
    if found.method == "grid" and found.r2 == 1:
        return ["The trials are a complete grid, so the shares are exact. Any noise counts as an effect."]
    note = f"Surrogate: {NAMES[found.method]}, with a held-out R² of {found.r2:.2f}."
    if not found.informative:
        return [note, "Nothing is ranked: that is no better than chance. More trials may help."]
    rest = " The shares are of what the settings explain; the rest is noise, or was missed."
    return [note + rest * (found.r2 < 0.9)]


def _untreated(
    trials: Trials, design: Design, shown: list[str], options: Options, notes: list[str]
) -> Untreated | None:
    y = trials.numbers(trials.objective)
    used = np.isfinite(y) & ((y > 0) | (options.scale != "log"))
    y[used] = trials.sign * rescaled(y[used], options.scale)
    if obstacle := _obstacle(design, y, used):
        notes.append(f"There are no untreated shares: without the trials that have no result, {obstacle}.")
        return None
    found = _decompose(design, y, used, options)
    terms = named_terms(found, list(design.measures), shown)
    fit = f"R² {found.r2:.2f}" + ", no better than chance" * (not found.informative)
    largest = ", ".join(f"{term.name} {term.share:.0%}" for term in terms[:5])
    notes.append(f"Untreated, with the former dropped and the latter as they are ({fit}): {largest}.")
    return Untreated(found.r2, found.informative, terms)
