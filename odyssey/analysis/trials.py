"""The trials to analyse, and the objective to judge them by."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odyssey.errors import OdysseyError
from odyssey.sources.results import Results
from odyssey.sources.tuners import sounds_like_result, sounds_maximised, words
from odyssey.tabular.columns import could_be_number, is_numeric

MOST_GROUPS = 100
# Optuna's FAIL is also what a NaN becomes, so such a trial diverged.
_ENDED = {
    "ok",
    "diverged",
    "complete",
    "completed",
    "finished",
    "terminated",
    "success",
    "succeeded",
    "done",
    "fail",
}
_LOST = {"failed", "crashed", "killed", "error", "pruned"}
_NOT_ENDED = {*_LOST, "running", "waiting", "scheduled", "pending"}
_VALIDATION = {"val", "valid", "validation", "dev"}


@dataclass(frozen=True)
class Trials:
    results: Results
    rows: pa.Table
    objective: str
    maximize: bool
    notes: list[str]
    state: str | None = None  # the column that says how each trial ended
    filtered: bool = False
    lost: pa.Table | None = None  # the rows that were left out because they crashed or were pruned

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sign(self) -> int:
        """Turns the objective into a loss, and back."""
        return -1 if self.maximize else 1

    @property
    def trivial(self) -> float | None:
        """The objective of a predictor that learns nothing, where a store knows it."""
        store = self.results.store
        scores = store.manifest["data"].get("baseline", {}) if store and not self.maximize else {}
        return scores.get(self.objective.removesuffix("_metric"))

    def only(self, kept: np.ndarray, *notes: str) -> Self:
        return replace(self, rows=self.rows.filter(kept), notes=[*self.notes, *notes], filtered=True)

    def numbers(self, column: str) -> np.ndarray:
        """NaN where blank."""
        values = self.rows[column]
        if not is_numeric(values):
            cells = values.drop_null().combine_chunks()
            example = next(iter(cells.filter(pc.invert(could_be_number(cells))) or cells), "")
            raise OdysseyError(f"Column '{column}' must hold numbers, but it has text such as '{example}'.")
        return values.to_numpy().astype(float)

    def labels(self, column: str) -> np.ndarray:
        """Empty where blank."""
        return self.rows[column].cast(pa.string()).fill_null("").to_numpy()

    def levels(self, column: str) -> list[str]:
        """A store's variants in its own order, numbers in theirs, and other text as it first appears."""
        found = self.rows[column].drop_null().unique()
        if len(found) > MOST_GROUPS:
            raise OdysseyError(
                f"'{column}' has {len(found)} levels, and the limit for --by is {MOST_GROUPS}."
            )
        labels = (found.sort() if is_numeric(found) else found).cast(pa.string()).to_pylist()
        store = self.results.store
        return (
            [name for name in store.variants if name in labels] if store and column == "variant" else labels
        )

    def validation(self, select: str | None = None) -> tuple[str, np.ndarray] | None:
        """The column to pick the best trials by, and its values as losses. It is never a test metric."""
        column = self.results.column(select) if select else self._validation_column()
        if column is None:
            return None
        if self._is_test(column):
            raise OdysseyError(
                f"Trials are never selected on a test metric, such as {column}. Use validation."
            )
        if self.results.tuner == "Odyssey" and column.lower() == "valid_metric":
            return column, self.numbers(column)
        opposed = {sounds_maximised(column), sounds_maximised(self.objective)} == {True, False}
        return column, self.numbers(column) * (-self.sign if opposed else self.sign)

    def ranking(self, select: str | None = None) -> tuple[str, np.ndarray] | None:
        """As `validation`, but failing that the objective itself, unless it is named as a test metric."""
        return self.validation(select) or (
            None if self._is_test(self.objective) else self.validation(self.objective)
        )

    def _validation_column(self) -> str | None:
        if self.results.store and self.objective == self.results.store.objective:
            return self.objective
        if self.results.tuner == "Odyssey":
            return self.results.column("valid_metric")
        if self.objective == self.results.objective or words(self.objective) & _VALIDATION:
            return self.objective  # what a tuner optimises
        rest = words(self.objective) - {"test"}
        twins = (
            c for c in self.rows.column_names if words(c) & _VALIDATION and words(c) - _VALIDATION == rest
        )
        return next(twins, None)

    def _is_test(self, column: str) -> bool:
        """Scikit-learn's test scores are those of cross-validation."""
        return "test" in words(column) and self.results.tuner != "scikit-learn"


def trials_of(results: Results, objective: str | None, maximize: bool, where: str | None) -> Trials:
    column = (
        results.column(objective) if objective is not None else results.objective or _only_result(results)
    )
    maximize = maximize or column in results.maximised
    known = f" Its columns are those of {results.tuner}." if results.tuner and not results.store else ""
    notes = [f"Objective: {column}; {'higher' if maximize else 'lower'} is better.{known}", *results.notes]
    if not maximize and not results.store:
        doubt = "The name sounds like a score: pass" if sounds_maximised(column) else "Pass"
        notes[0] += f" {doubt} --maximize if higher is better."
    trials = Trials(results, results.table, column, maximize, notes, _state_column(results.table))
    if where:
        kept = _matching(results, where)
        trials = trials.only(kept, f"Rows that match --where: {kept.sum()} of {len(kept)}.")
    return _ended(trials)


def _only_result(results: Results) -> str:
    table, settings = results.table, (results.settings or {}).values()
    numeric = [name for name in table.column_names if is_numeric(table[name]) and name not in settings]
    likely = [name for name in numeric if sounds_like_result(name)]
    if len(likely) == 1:
        return likely[0]
    choices = ", ".join(likely or numeric or table.column_names)
    raise OdysseyError(f"Say which column is the objective, with --objective. It could be: {choices}.")


def _matching(results: Results, where: str) -> np.ndarray:
    from odyssey.store.sql import select  # DuckDB is slow to import

    table, taken = results.table, {name.lower() for name in results.table.column_names}
    for name, column in (results.settings or {}).items():
        if name.lower() not in taken:
            table = table.append_column(name, table[column])
    table = table.append_column("odyssey_row", pa.array(np.arange(len(table))))
    try:
        rows = select(f"SELECT odyssey_row FROM trials WHERE (\n{where}\n)", trials=table)
    except OdysseyError as error:
        hint = "Text goes in 'single quotes', and a column with odd characters in \"double\" ones."
        raise OdysseyError(f"In --where: {str(error).splitlines()[0]} {hint}") from None
    return np.isin(np.arange(len(table)), rows.column(0).to_numpy())


def _state_column(table: pa.Table) -> str | None:
    for name in table.column_names:
        if name.lower() in ("state", "status") and not is_numeric(table[name]):
            states = set(pc.utf8_lower(table[name]).unique().to_pylist())
            if states & (_ENDED | _NOT_ENDED):
                return name
    return None


def _ended(trials: Trials) -> Trials:
    """Without the rows that say nothing of how good their settings are."""
    reasons = np.full(len(trials), "", object)
    if trials.state:
        reasons[:] = [
            "" if s.lower() in _ENDED else s.lower() or "with no state" for s in trials.labels(trials.state)
        ]
    blank = np.isnan(trials.numbers(trials.objective)) & (reasons == "")
    if trials.results.tracker:
        reasons[blank] = f"with no {trials.objective}"
    elif trials.results.settings:
        unset = [trials.rows[column].is_null().to_numpy() for column in trials.results.settings.values()]
        reasons[blank & np.all(unset, axis=0)] = "with neither settings nor a result"
    counts = Counter(reasons[reasons != ""])
    if not counts:
        return trials
    note = f"Left out: {', '.join(f'{count} {reason}' for reason, count in sorted(counts.items()))}."
    if "pruned" in counts:
        note += " Pruning removes poor trials, so settings that cause them matter more than they seem to."
    lost = trials.rows.filter(np.isin(reasons, list(_LOST)))
    return replace(trials.only(reasons == "", note), filtered=trials.filtered, lost=lost)
