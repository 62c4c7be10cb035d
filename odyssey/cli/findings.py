"""The wording of what `importance` and `compare` print."""

from typing import TYPE_CHECKING, Any

from odyssey.cli.tables import Format, note, print_json, print_records, print_rows
from odyssey.errors import OdysseyError

if TYPE_CHECKING:
    from odyssey.analysis.differences import Comparison
    from odyssey.analysis.shares import Importance

_SMALLEST_INTERACTION = 0.001
_BRIEF = "subset", "n", "mean", "difference", "low", "high", "p", "verdict", "n_bad", "welch_p", "n_params"


def print_importance(found: "Importance", by: str | None, format: Format) -> None:
    note(found.notes[0])
    note(
        f"Trials: {found.n_trials}."
        + f" The objective is on a {found.scale} scale." * (found.scale != "linear")
    )
    for name, description in found.settings.items():
        note(f"  {name}: {description}")
    note(
        "\n".join([*found.notes[1:], *(f"{level}: {' '.join(own.notes)}" for level, own in found.by.items())])
    )
    columns = ["term", "share", "low", "high", "total"]
    if format is Format.json:
        print_json(found.to_dict())
    elif by:
        parts = [("(all)", found), *found.by.items()]
        print_rows(
            [by, *columns], [[level, *row] for level, own in parts for row in _rows(own, format)], format
        )
    elif found.terms or format is Format.csv:
        print_rows(columns, _rows(found, format), format)


def _rows(found: "Importance", format: Format) -> list[list[Any]]:
    rows: list[list[Any]] = [[t.name, t.share, t.low, t.high, found.total.get(t.name)] for t in found.terms]
    rest: list[list[Any]] = [["(higher orders)", found.remainder, None, None, None]] if rows else []
    if format is Format.csv:
        return rows + rest
    if small := [row for row in rows if row[4] is None and row[1] < _SMALLEST_INTERACTION]:
        rows = [row for row in rows if row[4] is not None or row[1] >= _SMALLEST_INTERACTION]
        rest.insert(0, [f"({len(small)} small interactions)", sum(row[1] for row in small), None, None, None])
    return [[name, *("" if x is None else f"{x:.3f}" for x in shares)] for name, *shares in rows + rest]


def print_comparison(found: "Comparison", budget: bool, format: Format) -> None:
    if budget and not found.select:
        raise OdysseyError("--budget picks each search's best by validation. Name a column with --select.")
    note("\n".join(found.notes))
    if format is Format.json:
        print_json(found.to_dict())
        return
    if budget:
        records = [
            own.level | {found.by: own.variant} | {"trials": size, "expected_best": value}
            for own in found.variants
            for size, value in own.expected_best.items()
        ]
    else:
        fields = [vars(row) for row in found.rows]
        shown = [{name: row[name] for name in _BRIEF} if format is Format.table else row for row in fields]
        records = [
            row.level
            | {found.by: row.variant}
            | {n: x for n, x in own.items() if n not in ("level", "variant")}
            for row, own in zip(found.rows, shown, strict=True)
        ]
    if records:
        print_records([{n: _rounded(x, format) for n, x in record.items()} for record in records], format)


def _rounded(value: Any, format: Format) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) and format is Format.table else value
