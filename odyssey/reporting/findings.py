"""What the numbers say, in plain sentences."""

from typing import Any

import numpy as np

from odyssey.analysis.differences import Comparison, Row, level_name
from odyssey.analysis.shares import Importance, Term
from odyssey.sources.tuners import words
from odyssey.store.reader import Store
from odyssey.store.schema import chosen_by

# Shares of the variance.
_WORTH_TUNING = 0.02
_SMALL_INTERACTIONS = 0.1
# Of the distance from a marginal's best to its worst.
_NEARLY_AS_GOOD = 0.1
# Of an interaction with the variant.
_NEARLY_ALL = 0.8
_MOST_CAUTIONS = 5
_LUCK = {"seed", "fold", "repeat", "replicate"}


def about_variants(found: Comparison, descriptions: dict[str, str]) -> list[str]:
    """From the best trials where there is a validation metric, as the paper's conclusions are."""
    subset = "top" if found.select else "all"
    levels: dict[str, list[Row]] = {}
    for row in found.rows:
        if row.subset == subset:
            levels.setdefault(level_name(row.level), []).append(row)
    among = f"Among the best 10% by {chosen_by(found.select)}" if found.select else "Over all trials"
    sentences = []
    for level, rows in levels.items():
        sentences += _verdicts(
            f"{among}{f' at {level}' if level else ''}, ", rows, found.baseline, descriptions
        )
    overall = [row for row in found.rows if row.subset != subset and row.verdict in ("better", "worse")]
    for verdict in ("worse", "better"):
        if names := list(dict.fromkeys(row.variant for row in overall if row.verdict == verdict)):
            where = " at some level" * any(levels)
            sentences.append(
                f"Over all trials, tuned or not, {_are(names)} {verdict} than {found.baseline}{where}."
            )
    more = len(found.cautions) - _MOST_CAUTIONS
    rest = f"Further cautions, under the table of tests: {more}."
    return sentences + found.cautions[:_MOST_CAUTIONS] + [rest] * (more > 0)


def _verdicts(opening: str, rows: list[Row], baseline: str, descriptions: dict[str, str]) -> list[str]:
    def named(row: Row) -> str:
        details = [descriptions.get(row.variant), f"{row.difference:+.3g}"]
        return f"{row.variant} ({'; '.join(filter(None, details))})"

    endings = {
        "worse": f"worse than {baseline}",
        "better": f"better than {baseline}",
        "equivalent": f"equivalent to {baseline}, within ±{max(row.margin for row in rows):.2g}",
        "undecided": f"neither shown to differ from {baseline} nor to equal it",
    }
    sentences = []
    for verdict, ending in endings.items():
        alike = sorted((row for row in rows if row.verdict == verdict), key=lambda row: -abs(row.difference))
        if names := [row.variant if verdict == "undecided" else named(row) for row in alike]:
            sentences.append(f"{opening}{_are(names)} {ending}.")
    return sentences


def about_baseline(store: Store) -> list[str]:
    """Whether there was anything to compare: each variant's best trial against the trivial predictor."""
    trivial = store.manifest["data"].get("baseline")
    ranked = sorted(store.best(), key=lambda row: row[store.objective])
    if not trivial or not (tested := [row for row in ranked if row["test_metric"] is not None]):
        return []
    best = tested[0]
    levels = level_name({name: best[name] for name in store.key[1:-1]})
    unit = f" ({store.manifest['data']['metric']})" * (store.result != "test_metric")
    sentence = (
        f"The best trial by {chosen_by(store.objective)} ({best['variant']}{f' at {levels}' * bool(levels)}) "
        f"scores {best['test_metric']:.4g} on the test split{unit}, "
        f"against {trivial['test']:.4g} for {trivial['name']}."
    )
    beaten = {row["variant"] for row in tested if row["test_metric"] < trivial["test"]}
    if not beaten:
        return [f"{sentence} No variant's best beats that, so the differences between them say little."]
    lagging = [name for name in store.variants if name in {row["variant"] for row in tested} - beaten]
    return [sentence + f" Even when tuned, {_are(lagging)} no better than that." * bool(lagging)]


def about_settings(found: Importance, scope: str, by: str | None) -> list[str]:
    """`scope` says which trials these are. `by` names the variant, which is not a setting to tune."""
    if not found.terms:
        fit = f" The surrogate's held-out R² is {found.r2:.2f}." if found.r2 is not None else ""
        return [next(note for note in found.notes if note.startswith("Nothing is ranked")) + fit]
    luck = [name for name in found.total if words(name) & _LUCK]
    terms = [term for term in found.terms if not {by, *luck} & set(term.params)]
    leading = [term for term in terms if term.share >= _WORTH_TUNING][:4]
    idle = [name for name, total in found.total.items() if name not in (by, *luck) and total < _WORTH_TUNING]
    sentences = [_first_to_tune(leading, found.objective, scope)] if leading else []
    if idle:
        sentences.append(_minor(idle, found))
    for term in leading:
        if len(term.params) == 1 and term.low > _WORTH_TUNING / 2 and not _is_overshadowed(term, found):
            sentences += _good_values(term.name, found)
    if len(terms) > 1:
        sentences.append(_interplay(terms, found.remainder or 0))
    sentences += [
        f"{name} is luck, not a setting: it has a hand in {found.total[name]:.0%} of the variance."
        for name in luck
    ]
    if found.method == "grid" and found.r2 == 1:
        sentences.append("The grid has one result for each cell, so noise cannot be told from effect.")
    elif found.r2 is not None and found.r2 < 0.7:
        sentences.append(
            f"The settings predict only {found.r2:.0%} of the variance, so take their shares as rough."
        )
    return sentences


def about_transfer(pooled: Importance, by: str | None) -> list[str]:
    """Whether what holds for one variant's settings holds for the others'."""
    pairs = [term for term in pooled.terms if by in term.params and len(term.params) == 2]
    return [
        f"The effect of {name} depends on the variant ({term.share:.0%} of all variance)"
        + _how_to_tune(pooled, term, name)
        for term in pairs
        for name in term.params
        if term.share >= _SMALL_INTERACTIONS and name != by and not words(name) & _LUCK
    ]


def _how_to_tune(pooled: Importance, term: Term, name: str) -> str:
    """A variant is named if little of the interaction is left without it. Of two, neither is."""
    pair = next(pair for pair in pooled.pairs if pair.params == term.params)
    side = 1 - pair.params.index(name)
    rows = np.moveaxis(np.array(pair.interaction), side, 0)
    odd = int(np.square(rows).sum(axis=1).argmax())
    whole, left = (len(own) * own.var(axis=0).sum() for own in (rows, np.delete(rows, odd, axis=0)))
    if len(rows) > 2 and left < (1 - _NEARLY_ALL) * whole:
        variant = _value(pair.values[side][odd])
        return f", nearly all because of {variant}: tune it apart for {variant}."
    return ": tune it for each."


def _is_overshadowed(main: Term, found: Importance) -> bool:
    """Its average over the other settings is then no guide."""
    return any(main.name in term.params and term.share > main.share for term in found.terms)


def _first_to_tune(terms: list[Term], objective: str, scope: str) -> str:
    def named(term: Term) -> str:
        return " with ".join(term.params)

    first, *others = terms
    interval = f" ({first.low:.0%} to {first.high:.0%})" * (first.low < first.high)
    following = _listed([f"{named(term)} ({term.share:.0%})" for term in others])
    share = f"{first.share:.0%} of the variance of {objective}{interval}"
    share += f", followed by {following}" * bool(others)
    if first.low <= (others[0].high if others else _WORTH_TUNING):
        return f"No setting clearly leads. For {scope}, {named(first)} explains {share}."
    if len(first.params) > 1:
        return (
            f"Tune {_listed(first.params)} first, together. For {scope}, their interaction explains {share}."
        )
    return f"Tune {first.name} first. For {scope}, it explains {share}."


def _minor(names: list[str], found: Importance) -> str:
    """A small share can still be a difference worth having, beside a setting with a huge effect."""
    subject = _listed(names) if len(names) <= 6 else f"{len(names)} of the settings"
    swing = max(np.ptp(found.marginals[name].mean) for name in names)
    share = f"{'each ' * (len(names) > 1)}under {_WORTH_TUNING:.0%} of the variance"
    return (
        f"In the ranges searched, {subject} mattered little: {share}, moving the mean by up to {swing:.2g}."
    )


def _good_values(name: str, found: Importance) -> list[str]:
    curve, sign = found.marginals[name], -1 if found.maximize else 1
    name += " (where it applies)" * ("depends on" in found.settings[name])
    losses, band = sign * np.array(curve.mean), np.subtract(curve.high, curve.mean)
    best, good = int(losses.argmin()), losses <= losses.min() + _NEARLY_AS_GOOD * np.ptp(losses)
    if curve.scale == "category" or curve.values[best] is None:
        ranked = [_value(curve.values[node]) for node in losses.argsort() if good[node]]
        return [f"For {name}, {_are(ranked[:5])} best on average."]
    last = len(losses) - 1 - (curve.values[-1] is None)
    poor = np.flatnonzero(~good[: last + 1])
    start, end = poor[poor < best].max(initial=-1) + 1, poor[poor > best].min(initial=last + 1) - 1
    low, high = _value(curve.values[start]), _value(curve.values[end])
    sentence = f"A good range for {name} is {low} to {high}." if low != high else f"The best {name} is {low}."
    best = 0 if losses[0] < losses[last] else last
    if not good[best] or losses[best] - losses.min() > band[best]:
        return [sentence]
    step = max(1, last // 4)
    inward, side = (step, "lower") if best == 0 else (last - step, "upper")
    first, top = curve.values[0], curve.values[last]
    # Zero, or the end of a fraction.
    at_limit = 0.97 < top <= 1 and first >= 0 if best else curve.scale != "log" and 0 <= first < 0.03 * top
    still_falling = losses[inward] - losses[best] > band[best] and not at_limit
    advice = ", and still improving there: search beyond it if you can" * bool(still_falling)
    return [f"{sentence} Its optimum is at the {side} edge of the range searched{advice}."]


def _interplay(terms: list[Term], remainder: float) -> str:
    pairs = [term for term in terms if len(term.params) > 1]
    share = sum(term.share for term in pairs) + remainder
    if share < _SMALL_INTERACTIONS or not pairs:
        return f"The settings can be tuned one at a time: their interactions are {share:.0%} of the variance."
    return (
        f"Tuning one setting at a time may mislead: interactions are {share:.0%} of the variance. "
        f"The largest pair is {_listed(pairs[0].params)} ({pairs[0].share:.0%})."
    )


def _value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if 0.99 < value < 1 or value.is_integer() else f"{value:.3g}"
    return "leaving it blank" if value is None else str(value)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _are(items: list[str]) -> str:
    return f"{_listed(items)} {'are' if len(items) > 1 else 'is'}"
