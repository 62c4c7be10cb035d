"""Which trials of two variants go together."""

import numpy as np

from odyssey.analysis.trials import Trials
from odyssey.errors import OdysseyError
from odyssey.sources.tuners import sounds_like_result, sounds_like_time

_DRAW_NAMES = "trial", "draw", "pair", "seed", "fold"
# Of the larger side, for a pairing that nobody declared.
_ENOUGH_MATCHED = 0.9


def pair_keys(trials: Trials, by: str, baseline: str, pair: str | None) -> tuple[np.ndarray | None, str]:
    """A number that paired trials share (-1 for none), or None if they are independent; and a note."""
    variants, store = trials.labels(by), trials.results.store
    if pair and pair.lower() == "none" and not trials.results.find(pair):
        return None, "Trials are compared as independent."
    if pair:
        column = trials.results.column(pair)
        keys = np.where(trials.labels(column) == "", -1, _keys(trials, [column]))
        if (row := _first_repeat(variants, keys)) is not None:
            raise OdysseyError(
                f"--pair needs one trial for each {by} and {column}, but {variants[row]} has "
                f"{column} {trials.labels(column)[row]} twice."
            )
        return keys, f"Trials are paired by {column}."
    if store and by in store.key[:-1]:
        if store.manifest["study"]["paired"]:
            return trials.rows["trial"].to_numpy(), "Trials are paired by their number."
    elif not store:
        for columns, how in _candidates(trials, by):
            keys = _keys(trials, columns)
            if _first_repeat(variants, keys) is None and _all_match(variants, keys, baseline):
                return keys, f"Trials are paired by {how}. --pair none compares them as independent."
    return None, "Trials are compared as independent." + " --pair names a column that pairs them." * (
        not store
    )


def _candidates(trials: Trials, by: str) -> list[tuple[list[str], str]]:
    plain = [
        name
        for name in trials.rows.column_names
        if not sounds_like_result(name) and not sounds_like_time(name)
    ]
    marked = trials.results.settings
    settings = [name for name in (marked.values() if marked else plain) if name not in (by, trials.objective)]
    numbered = [column for name in _DRAW_NAMES if (column := trials.results.find(name)) not in (None, by)]
    return [(settings, ", ".join(settings))] * bool(settings) + [([c], c) for c in numbered if c]


def _keys(trials: Trials, columns: list[str]) -> np.ndarray:
    codes = [np.unique(trials.labels(column).astype(str), return_inverse=True)[1] for column in columns]
    return np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()


def _first_repeat(variants: np.ndarray, keys: np.ndarray) -> int | None:
    seen = set()
    for row, both in enumerate(zip(variants, keys.tolist(), strict=True)):
        if both in seen and both[1] >= 0:
            return row
        seen.add(both)
    return None


def _all_match(variants: np.ndarray, keys: np.ndarray, baseline: str) -> bool:
    first, sides = keys[variants == baseline], (keys[variants == variant] for variant in set(variants))
    return all(
        len(np.intersect1d(first, side)) >= _ENOUGH_MATCHED * max(len(first), len(side)) for side in sides
    )
