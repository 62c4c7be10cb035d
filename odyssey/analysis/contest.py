"""The tests of the variants at one level of a study's `each` settings."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

import numpy as np
import pyarrow.compute as pc

from odyssey.analysis.differences import Row, Summary
from odyssey.analysis.objective import treated
from odyssey.analysis.pairing import pair_keys
from odyssey.analysis.trials import Trials
from odyssey.stats.bias import improves_in_order, lopsided
from odyssey.stats.blowups import tame
from odyssey.stats.budget import budgets, expected_best
from odyssey.stats.permutation import Permutations, Sample, least_p
from odyssey.stats.welch import welch

ALPHA = 0.05
TOP = 0.1
MARGIN = 0.01  # of the baseline's mean
_ADAPTIVE = (
    "No verdict is given, and p means nothing: the results improve with the trial number, so the sampler was "
    "adaptive, and the variants had unequal chances. Compare them in a random search."
)


class Contest:
    def __init__(
        self,
        trials: Trials,
        level: dict[str, Any],
        by: str,
        baseline: str,
        select: str | None,
        pair: str | None,
    ) -> None:
        self._level, self._baseline, self._sign = level, baseline, trials.sign
        self._raw = trials.numbers(trials.objective)
        self._losses, bad = treated(trials, variants := trials.labels(by))
        self._bad = self._sign * self._raw != self._losses
        lost = trials.lost
        for name, value in level.items():
            lost = lost and lost.filter(pc.field(name) == value)
        self._lost = Counter(lost[by].cast("string").to_pylist() if lost else [])
        validation = trials.validation(select)
        self._selection = (
            np.nan_to_num(tame(validation[1], variants).losses) if validation else np.zeros(len(trials))
        )
        self._subsets: dict[Literal["top", "all"], float] = (
            {"top": TOP, "all": 1} if validation else {"all": 1}
        )
        sizes = trials.results.find("n_params")
        self._sizes = trials.numbers(sizes) if sizes else np.full(len(trials), np.nan)
        self._keys, pairing = pair_keys(trials, by, baseline, pair)
        self.notes, self._insists = [pairing, *bad.notes()], bool(pair)
        self._adaptive = _is_adaptive(trials, self._losses)
        self.cautions = [_ADAPTIVE] * self._adaptive
        # Ties in validation go to the earlier trial, and a table may well be sorted by its test metric.
        order = np.lexsort([self._losses, self._selection])[np.random.default_rng(0).permutation(len(trials))]
        labels = variants[order]
        scored = np.isfinite(self._losses).any()
        self._members = {name: order[labels == name] for name in trials.levels(by) if scored}

    def summaries(self) -> Iterator[Summary]:
        for name, rows in self._members.items():
            finite = np.isfinite(self._raw[rows])
            sizes = budgets(len(rows)) if "top" in self._subsets else []
            curve = {size: self._sign * expected_best(self._sample(rows), size) for size in sizes}
            counts = len(rows), int((~finite).sum()), int((finite & self._bad[rows]).sum())
            yield Summary(name, self._level, *counts, _mean(self._sizes[rows]), curve)

    def best(self, name: str) -> np.ndarray:
        """The objective of a variant's best trials by validation, with ties broken as in the tests."""
        rows = self._members.get(name, np.array([], int))
        return self._raw[rows[self._sample(rows).best(TOP)]]

    def rows(self, margin: float | None) -> list[Row]:
        others = [
            name for name in self._members if name != self._baseline and self._baseline in self._members
        ]
        deals = cache(lambda sizes, paired: Permutations(sizes, paired, ALPHA / len(others)))
        rows = []
        for name in others:
            first, second, paired = self._sides(name, ALPHA / len(others))
            sizes = len(first), len(second)
            dealt = deals(sizes, paired)
            if least_p(sizes, paired) > dealt.alpha:
                self.cautions.append(f"{name} has too few trials for any verdict.")
            rows += [self._row(name, first, second, subset, dealt, margin) for subset in self._subsets]
        return sorted(rows, key=lambda row: row.subset != "top")

    def _sides(self, name: str, alpha: float) -> tuple[np.ndarray, np.ndarray, bool]:
        first, second = self._members[self._baseline], self._members[name]
        if self._keys is None:
            return first, second, False
        keys, *places = np.intersect1d(self._keys[first], self._keys[second], return_indices=True)
        pairs = int((keys >= 0).sum())
        if not pairs or (least_p((pairs, pairs), True) > alpha and not self._insists):
            self.notes.append(
                f"{name} is compared as independent: {pairs} pairs could never show a difference."
            )
            return first, second, False
        if unmatched := len(first) + len(second) - 2 * pairs:
            self.notes.append(f"Left out of {name}'s comparison, for want of a partner: {unmatched}.")
        return first[places[0][keys >= 0]], second[places[1][keys >= 0]], True

    def _row(
        self,
        name: str,
        first: np.ndarray,
        second: np.ndarray,
        subset: Any,
        deals: Permutations,
        margin: float | None,
    ) -> Row:
        fraction, tests = self._subsets[subset], round(ALPHA / deals.alpha)
        base, own = (rows[self._sample(rows).best(fraction)] for rows in (first, second))
        baseline_mean, mean = (self._sign * float(self._losses[rows].mean()) for rows in (base, own))
        margin = MARGIN * abs(baseline_mean) if margin is None else margin
        found = deals.test(self._sample(first), self._sample(second), fraction, margin)
        low, high = sorted(self._sign * end for end in (found.low, found.high))
        t, p = welch(self._raw[base], self._raw[own])
        direction = "worse" if found.difference > 0 else "better"
        verdict: Any = (
            direction if found.p <= deals.alpha else "equivalent" if found.equivalent else "undecided"
        )
        barred = self._barred(name, base, own, deals.paired)
        return Row(
            variant=name,
            level=self._level,
            subset=subset,
            n=len(own),
            mean=mean,
            baseline_mean=baseline_mean,
            difference=self._sign * found.difference,
            low=low,
            high=high,
            p=min(found.p * tests, 1.0),
            verdict="undecided" if verdict in barred else verdict,
            margin=margin,
            within_margin=found.equivalent and "equivalent" not in barred,
            n_bad=int(self._bad[own].sum()),
            paired=deals.paired,
            untreated_mean=_mean(self._raw[own]),
            welch_t=t,
            welch_p=None if p is None else min(p * tests, 1.0),
            n_params=_mean(self._sizes[own]),
        )

    def _barred(self, name: str, base: np.ndarray, own: np.ndarray, paired: bool) -> set[str]:
        """The verdicts that would only come of capping bad trials, or of leaving out those that crashed."""
        if self._adaptive:
            return {"better", "worse", "equivalent"}
        names = self._baseline, name
        counts = {"diverged or blew up": [(int(self._bad[rows].sum()), len(rows)) for rows in (base, own)]}
        if not paired:
            counts["crashed or were pruned"] = [
                (self._lost[n], self._lost[n] + len(self._members[n])) for n in names
            ]
        barred = set()
        for what, sides in counts.items():
            for side, verdict in enumerate(["worse", "better"]):
                if lopsided(sides[side], sides[1 - side]):
                    barred |= {verdict, "equivalent"}
                    more, fewer = (f"{bad} of {size}" for bad, size in (sides[side], sides[1 - side]))
                    self.cautions.append(
                        f"{more} trials of {names[side]} {what}, against {fewer} of {names[1 - side]}. "
                        "So its mean flatters it, and no verdict goes in its favour."
                    )
        return barred

    def _sample(self, rows: np.ndarray) -> Sample:
        return Sample(self._selection[rows], self._losses[rows])


def _is_adaptive(trials: Trials, losses: np.ndarray) -> bool:
    """Optuna numbers its trials in the order that they were drawn."""
    if trials.results.tuner != "Optuna" or not (column := trials.results.find("number")):
        return False
    return improves_in_order(trials.numbers(column), losses)


def _mean(values: np.ndarray) -> float | None:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else None
