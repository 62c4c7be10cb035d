"""Which columns are settings, and what values they took."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from odyssey.analysis.trials import Trials
from odyssey.errors import OdysseyError
from odyssey.sources.tuners import sounds_like_result, sounds_like_time, words
from odyssey.space import Choices, Each, Range, parse_param
from odyssey.tabular.columns import could_be_number, is_numeric

MOST_SETTINGS = 100
MOST_LEVELS = 500
_ROW_NUMBERS = {"unnamed: 0", "index", "id", "number", "trial", "run", "row", "#"}
_FEW_LEVELS = 16

Names = str | Iterable[str] | None


class Setting(NamedTuple):
    values: np.ndarray  # floats, or else text
    present: np.ndarray
    declared: Range | Choices | None = None
    quantiles: bool = False  # the values are places in each variant's own range

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind == "f"


def listed(names: Names) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else names or []
    return [name for name in (str(part).strip() for part in parts) if name]


def setting_name(trials: Trials, column: str) -> str:
    """Without its tuner's prefix."""
    return next((name for name, own in (trials.results.settings or {}).items() if own == column), column)


def settings_of(trials: Trials, asked: list[str]) -> tuple[dict[str, Setting], list[str]]:
    """The settings by name, and notes. `asked` columns add to those that the tuner marks, if it marks any."""
    notes: list[str] = []
    if trials.objective in asked:
        raise OdysseyError(f"{trials.objective} is the objective, so it cannot be a setting too.")
    marked = list((trials.results.settings or {}).values())
    if asked and len(marked) > MOST_SETTINGS:
        marked = []
    columns = (
        [*marked, *asked] if asked or trials.results.settings is not None else _other_columns(trials, notes)
    )
    settings, labels = {}, []
    # A table's settings go by name, so that the order of its columns changes nothing.
    order = trials.rows.column_names.index if trials.results.store else str.casefold
    for column in sorted(set(columns) - {trials.objective}, key=order):
        if not trials.results.store and _is_label(trials, column, column in asked):
            labels.append(column)
        else:
            settings[setting_name(trials, column)] = _setting(trials, column, notes)
    if labels:
        notes.append(f"Read as labels, not settings: {', '.join(labels)}.")
    return settings, notes


def _other_columns(trials: Trials, notes: list[str]) -> list[str]:
    rows, tuner = trials.rows, trials.results.tuner
    others = [name for name in rows.column_names if name not in (trials.objective, trials.state)]
    distinct = {name: pc.count_distinct(rows[name]).as_py() for name in others}
    measured = [
        n for n in others if is_numeric(rows[n]) and distinct[n] > min(_FEW_LEVELS, max(len(rows) / 2, 1))
    ]
    outcomes = [name for name in measured if sounds_like_result(name) or sounds_like_time(name)]
    if tuner or outcomes:
        mixed = f"{', '.join(outcomes[:3])} may be outcomes" if outcomes else f"{tuner} does not mark them"
        varied = [name for name in others if distinct[name] > 1 and name not in outcomes]
        raise OdysseyError(
            f"Name the settings with --params: {mixed}, and nothing in the table tells the two apart. "
            f"The other columns that vary are: {', '.join(varied)}."
        )
    numbering = [
        n
        for n in others
        if n.lower() in _ROW_NUMBERS or (words(n) & {"id", "date", "timestamp"} and distinct[n] == len(rows))
    ]
    notes.append(
        "The columns follow no known convention, so all the others count as settings. --params picks some."
    )
    if numbering:
        notes.append(f"Read as row numbers or dates, not settings: {', '.join(numbering)}.")
    return [name for name in others if name not in numbering]


def _is_label(trials: Trials, column: str, asked: bool) -> bool:
    """Text that never repeats, such as a run's name or its date."""
    if is_numeric(trials.rows[column]):
        return False
    cells = trials.rows[column].drop_null().combine_chunks()
    levels = cells.unique()
    numbers = could_be_number(levels)
    if numbers.true_count > max(_FEW_LEVELS, 0.9 * len(levels)):
        trials.numbers(column)  # names the cell that is not a number
    if not asked and len(levels) == len(cells) > max(1, len(trials) / 2):
        return True
    if len(levels) > MOST_LEVELS and asked:
        raise OdysseyError(f"'{column}' has {len(levels)} categories, and the limit is {MOST_LEVELS}.")
    return len(levels) > MOST_LEVELS


def _setting(trials: Trials, column: str, notes: list[str]) -> Setting:
    numeric = is_numeric(trials.rows[column])
    values = trials.numbers(column) if numeric else trials.labels(column).astype(str)
    present = np.isfinite(values) if numeric else values != ""
    setting = Setting(values, present, trials.results.declared.get(setting_name(trials, column)))
    store = trials.results.store
    return _as_drawn(setting, column, trials, notes) if store and column in store.settings else setting


def _as_drawn(setting: Setting, name: str, trials: Trials, notes: list[str]) -> Setting:
    """A variant that fixes a setting has no use for its draw: the difference is the variant's effect."""
    assert trials.results.store
    study, variants = trials.results.store.manifest["study"], trials.labels("variant")
    own = {variant: parse_param(entry) for variant, entry in trials.results.store.settings[name].items()}
    own = {variant: param for variant, param in own.items() if setting.present[variants == variant].any()}
    if any(isinstance(param, Each) for param in own.values()):
        return setting._replace(declared=Choices(choices=study["params"][name]["each"]))
    if len(set(map(repr, own.values()))) > 1:
        notes.append(f"The variants set {name} differently. That difference counts towards 'variant'.")
    drawn = {variant: param for variant, param in own.items() if isinstance(param, Range | Choices)}
    present = np.isin(variants, list(drawn)) & setting.present
    if len(set(map(repr, drawn.values()))) <= 1:
        return Setting(setting.values, present, next(iter(drawn.values()), None))
    values = trials.rows[name].to_pylist()
    places = [
        drawn[v].quantile(x) if on else np.nan for v, x, on in zip(variants, values, present, strict=True)
    ]
    return Setting(np.array(places), present, Range(low=0.0, high=1.0), quantiles=True)
