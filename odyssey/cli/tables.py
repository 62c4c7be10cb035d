"""Rows on standard output, for a person or for a program."""

import json
import math
import sys
from collections.abc import Sequence
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from odyssey.reporting.tables import Table

if TYPE_CHECKING:
    import pyarrow as pa


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[Format, Option(help="How to print the result.")]


def note(text: str) -> None:
    print(text, file=sys.stderr)


def print_facts(facts: dict[str, str]) -> None:
    print("\n".join(f"{label + ':':10}{text}" for label, text in facts.items()))


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2, default=str))


def print_records(records: list[dict[str, Any]], format: Format) -> None:
    print_rows(*Table.of(records), format)


def print_table(table: "pa.Table", format: Format) -> None:
    # Python's dates cannot hold every one of DuckDB's.
    columns = [
        (column.cast("string") if str(column.type).startswith(("date", "time")) else column).to_pylist()
        for column in table.columns
    ]
    print_rows(table.column_names, list(zip(*columns, strict=True)), format)


def print_rows(columns: Sequence[str], rows: Sequence[Sequence[Any]], format: Format) -> None:
    if format is Format.json:
        print_json([dict(zip(_distinct(columns), row, strict=True)) for row in rows])
    elif format is Format.csv:
        print(Table(columns, rows).csv(), end="")
    else:
        _print_aligned(columns, rows)


def _print_aligned(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Never cut or wrapped to the terminal's width: a shortened number is a wrong one."""
    aligned = []
    for position, name in enumerate(columns):
        values = [row[position] for row in rows]
        cells = [
            name,
            *("NULL" if v is None else f"{v:.6g}" if isinstance(v, float) else str(v) for v in values),
        ]
        width = max(map(len, cells))
        justify = str.rjust if any(isinstance(v, int | float | Decimal) for v in values) else str.ljust
        cells.insert(1, "-" * width)
        aligned.append([justify(cell, width) for cell in cells])
    print("\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True)))


def _distinct(columns: Sequence[str]) -> list[str]:
    """A join can repeat a column's name, and an object would keep only the last."""
    names: list[str] = []
    for name in columns:
        while name in names:
            name += "_1"
        names.append(name)
    return names


def _plain(value: Any) -> Any:
    """JSON has neither decimals nor NaN."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
