"""How a search was sampled: each setting's distribution, and which trials share a draw."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from odyssey.analysis.settings import MOST_SETTINGS, Setting, setting_name, settings_of
from odyssey.analysis.trials import Trials
from odyssey.errors import OdysseyError
from odyssey.space import Choices, Range, Scale
from odyssey.stats import measures
from odyssey.stats.measures import Measure
from odyssey.stats.surrogates import repeats_on_grid

_MOST_PARENT_LEVELS = 64
_ENTANGLED = 0.8
_FEWEST_TO_TELL = 30


class Design(NamedTuple):
    measures: dict[str, Measure]
    groups: np.ndarray  # equal for trials that share their draw
    complete: bool  # a grid with every combination, equally often
    notes: list[str]

    @property
    def codes(self) -> np.ndarray:
        return np.column_stack([measure.codes for measure in self.measures.values()])


def design_of(trials: Trials, asked: list[str], logged: list[str]) -> Design:
    """`asked` and `logged` are columns: more settings, and settings that are on a log scale."""
    settings, notes = settings_of(trials, asked)
    scales = _log_scales(settings, [setting_name(trials, column) for column in logged])
    unused = _conditions(settings, np.isfinite(trials.numbers(trials.objective)))
    counts = {name: len(np.unique(s.values[s.present])) for name, s in settings.items()}
    varied = {n: s for n, s in settings.items() if counts[n] + (n not in unused and not s.present.all()) > 1}
    if constant := [n for n in settings if n not in varied and (not trials.results.store or n in asked)]:
        notes.append(f"Constant, and so left out: {', '.join(constant)}.")
    if len(varied) > MOST_SETTINGS:
        raise OdysseyError(
            f"{len(varied)} settings vary, and the limit is {MOST_SETTINGS}. Pick some with --params."
        )

    groups = _groups(trials, list(varied.values()))
    if varied and not unused.keys() & varied.keys() and math.prod(counts[n] for n in varied) <= len(trials):
        grid = {name: _padded(_levels(s, scales.get(name)), s.present, None) for name, s in varied.items()}
        design = Design(grid, groups, True, notes)
        if repeats_on_grid([measure.axis for measure in grid.values()], design.codes):
            return design
    found = {}
    for name, setting in varied.items():
        draws = len(np.unique(groups[setting.present]))
        measure = _measure(setting, draws, scales.get(name), trials.filtered)
        found[name] = _padded(measure, setting.present, unused.get(name))
    return Design(found, groups, False, notes + _cautions(found, groups))


def _log_scales(settings: dict[str, Setting], names: list[str]) -> dict[str, Scale]:
    for name in names:
        if name not in settings:
            raise OdysseyError(
                f"--log names '{name}', which is not among the settings: {', '.join(settings)}."
            )
        if not settings[name].numeric or (settings[name].values <= 0).any():
            raise OdysseyError(f"--log names '{name}', whose values are not all numbers above 0.")
    return dict.fromkeys(names, "log")


def _conditions(settings: dict[str, Setting], scored: np.ndarray) -> dict[str, str]:
    """The settings whose blanks mean that a trial had no use for them, and why. Other blanks are a level."""
    found = {}
    coded = {name: np.unique(s.values, return_inverse=True)[1] for name, s in settings.items()}
    most = min(_MOST_PARENT_LEVELS, len(scored) / 2)
    for name, child in settings.items():
        if child.present.all():
            continue
        parents = (
            f"depends on {parent}"
            for parent, codes in coded.items()
            if settings[parent].present.sum() > child.present.sum()
            and codes.max() < most
            and not np.intersect1d(codes[child.present], codes[~child.present & scored]).size
        )
        if child.present[scored].all():
            found[name] = "not drawn by some trials that diverged"
        elif reason := next(parents, None):
            found[name] = reason
    return found


def _groups(trials: Trials, settings: list[Setting]) -> np.ndarray:
    if store := trials.results.store:
        numbers = trials.rows["trial"].to_numpy()
        variants = np.unique(trials.labels("variant"), return_inverse=True)[1]
        return numbers if store.manifest["study"]["paired"] else numbers * len(store.variants) + variants
    fine = [s.values for s in settings if s.numeric and s.present.all() and _finely_varied(s.values)]
    if not fine:
        return np.arange(len(trials))
    return np.unique(np.column_stack(fine), axis=0, return_inverse=True)[1].ravel()


def _finely_varied(values: np.ndarray) -> bool:
    """Drawn from a continuous range, where only a shared draw repeats a value."""
    found = np.unique(values)
    return len(found) > 16 and bool((found != found.round()).any())


def _levels(setting: Setting, scale: Scale | None) -> Measure:
    values = setting.values[setting.present]
    ordered = setting.numeric and np.ptp(values) > 0
    return measures.levels(values, scale) if ordered else measures.categories(values)


def _measure(setting: Setting, draws: int, scale: Scale | None, filtered: bool) -> Measure:
    """The declared distribution, unless the trials show that another was sampled."""
    values, declared = setting.values[setting.present], setting.declared
    if not setting.numeric or isinstance(declared, Choices) or not np.ptp(values):
        return _levels(setting, scale)
    if not isinstance(declared, Range) or scale not in (None, declared.scale):
        return measures.infer(values, draws, scale)
    measure = measures.uniform(values, declared)
    if setting.quantiles:
        measure = measure._replace(description="its place in each variant's own range, from 0 to 1")
    if measures.fits(values, declared, draws) and (not filtered or measures.spans(values, declared, draws)):
        return measure
    inferred = measures.infer(values, draws, scale or (declared.scale if filtered else None))
    if inferred.even or filtered:
        return inferred
    return measure._replace(description=f"{measure.description} as declared, though not sampled evenly")


def _padded(measure: Measure, present: np.ndarray, condition: str | None) -> Measure:
    """For all trials, and not only those that have a value."""
    if present.all():
        return measure
    codes = np.full(len(present), -1 if condition else len(measure.values))
    codes[present] = measure.codes
    if condition:
        return measure._replace(codes=codes, description=f"{measure.description}; {condition}")
    return measures.with_blank(measure._replace(codes=codes), 1 - present.mean())


def _cautions(found: dict[str, Measure], groups: np.ndarray) -> list[str]:
    notes = []
    for name, measure in found.items():
        counts = np.bincount(measure.codes[measure.codes >= 0])
        if measure.scale == "category" and (rare := (counts < 3).sum()):
            notes.append(f"Categories of {name} with under 3 trials: {rare}. Little is known of them.")
    draws = len(np.unique(groups))
    binned = {name: measures.binned(measure) for name, measure in found.items() if draws >= _FEWEST_TO_TELL}
    tied = [
        f"{first} and {second}"
        for first, second in combinations(binned, 2)
        if measures.association(binned[first], binned[second]) > _ENTANGLED
    ]
    if tied:
        notes.append(f"Varied together, so that their effects cannot be told apart: {'; '.join(tied[:10])}.")
    return notes
