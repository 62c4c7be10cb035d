"""A table's columns as numbers, text or times, with errors that name the file and the row."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from odyssey.datasets.records import reading
from odyssey.errors import OdysseyError, unknown
from odyssey.tabular.columns import could_be_number, from_spreadsheet, is_numeric, stands_for_nothing
from odyssey.tabular.dates import UnreadableDate, moments
from odyssey.tabular.spreadsheet import folded, read_cells

PARQUET = ".parquet", ".pq"
CSV = ".csv", ".tsv"
_DRESSED = r"(?i)^(true|false)$|[$€£¥₹(]|\d-$"
_UNDRESSING = [
    (r"(?i)^false$", "0"),
    (r"(?i)^true$", "1"),
    (r"^([-(]?)[$€£¥₹] ?([-(]?\d)|(\d)[ \x{a0}]?[$€£¥₹](\)?)$", r"\1\2\3\4"),
    (r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2"),
]


@dataclass
class Sheet:
    name: str
    columns: dict[str, pa.Array]
    row: Callable[[int], str]  # what the file calls a row, from its position
    separator: str = ","
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not len(self):
            raise OdysseyError("It has no rows of data.")

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), []))

    def place(self, row: int) -> str:
        return f"{self.name}, {self.row(row)}"

    def find(self, name: str) -> str | None:
        """The column that `name` means, in any letter case."""
        by_folded = {folded(column): column for column in self.columns}
        return name if name in self.columns else by_folded.get(folded(name))

    def column(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise OdysseyError(f"{self.name}: {unknown('column', name, self.columns)}")

    def is_text(self, name: str) -> bool:
        """Not merely a column of numbers with a slip in it."""
        column = self.columns[name]
        if not _is_string(column.type):
            return not _holds_numbers(column.type)
        cells = column.drop_null()[:: len(column) // 1000 + 1]
        cells = _as_digits(cells.filter(pc.invert(stands_for_nothing(cells))))
        return could_be_number(cells).true_count <= len(cells) / 2 and len(cells) > 0

    def numbers(self, names: list[str]) -> list[np.ndarray]:
        """NaN where blank. The columns are read together, as one's decimal mark tells another's."""
        written = {n: _as_digits(c) for n in names if _is_string((c := self.columns[n]).type)}
        with reading(Path(self.name), OdysseyError):
            typed = from_spreadsheet(list(written), list(written.values()), self.separator)
        found = []
        for name in names:
            column = typed[name] if name in written else self.columns[name]
            if not _holds_numbers(column.type):
                raise self._no_number(name, written.get(name))
            found.append(np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)))
        return found

    def _no_number(self, name: str, cells: pa.Array | None) -> OdysseyError:
        if cells is None:
            return OdysseyError(f"{self.name}: Column '{name}' holds {self.columns[name].type}, not numbers.")
        if (row := pc.index(could_be_number(cells), False).as_py()) >= 0:
            return OdysseyError(f"{self.place(row)}: '{cells[row]}' in column '{name}' is not a number.")
        rows = [pc.index(pc.match_substring(cells, mark), True).as_py() for mark in ".,"]
        both = " and ".join(f"{cells[row]} ({self.row(row)})" for row in rows)
        return OdysseyError(f"{self.name}: Column '{name}' mixes decimal points and commas: {both}.")

    def texts(self, name: str) -> pa.Array:
        """Empty where blank."""
        column = self.columns[name]
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        with reading(Path(self.name), pa.ArrowException):
            return column.cast(pa.string()).fill_null("")

    def require(self, name: str, present: np.ndarray) -> None:
        if not present.all():
            raise OdysseyError(f"{self.place(int(present.argmin()))}: The value of {name} is missing.")

    def times(self, name: str) -> np.ndarray:
        """Numbers that put the rows in order."""
        column = self.columns[name]
        if pa.types.is_temporal(column.type) or pa.types.is_integer(column.type):
            self.require(name, column.is_valid().to_numpy(zero_copy_only=False))
            if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
                with suppress(pa.ArrowInvalid):  # in the unit of dates that are read from text
                    column = column.cast(pa.timestamp("us"))
            return column.view(f"int{column.type.bit_width}").to_numpy().astype(np.int64)
        cells, numbers = self.texts(name), None
        self.require(name, pc.not_equal(cells, "").to_numpy(zero_copy_only=False))
        if pc.all(pc.match_substring_regex(cells, r"^-?\d{1,19}$")).as_py():
            with suppress(pa.ArrowInvalid):  # nanoseconds have more digits than a float holds
                numbers = cells.cast(pa.int64()).to_numpy()
        if numbers is None and not self.is_text(name):
            (numbers,) = self.numbers([name])
            self.require(name, ~np.isnan(numbers))
        try:
            return moments(cells, numbers)
        except UnreadableDate as error:
            raise OdysseyError(f"{self.place(error.row)}: In column '{name}', {error}") from None


def open_sheet(path: Path, names: Iterable[str]) -> Sheet:
    """`names` are columns that it should have."""
    with reading(path, OdysseyError, pa.ArrowException):
        if path.suffix.lower() in PARQUET:
            return sheet_of(pq.read_table(path), str(path))
        cells = read_cells(path, names)
        # A lone date among the rows is a step whose values are missing. After them, it is a footer.
        footer = np.logical_and.accumulate((cells.lone | cells.asides)[::-1])[::-1]
        cells, notes = cells.without(cells.asides | footer)
        columns = _named(cells.header, [_as_lists(column) for column in cells.columns])
        return Sheet(str(path), columns, lambda row: f"line {cells.lines[row]}", cells.separator, notes)


def sheet_of(table: Any, name: str) -> Sheet:
    """From an Arrow table, a data frame or a dict of columns."""
    if hasattr(table, "iloc"):
        table = table.to_frame() if table.ndim == 1 else table.copy(deep=False)
        for key, cells in table.items():
            if len(cells) and np.ndim(cells.iloc[0]) > 1:
                table[key] = cells.map(lambda cell: np.asarray(cell).tolist())
        table = pa.Table.from_pandas(table, preserve_index=True)
    elif isinstance(table, Mapping):
        table = {str(key): column for key, column in table.items()}
    table = pa.table(table)
    columns = [column.combine_chunks() for column in table.columns]
    columns = [getattr(column, "storage", column) for column in columns]  # pandas' periods are counts
    columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns]
    columns = [c.cast(pa.string()) if _is_string(c.type) else c for c in columns]
    return Sheet(name, _named(table.column_names, columns), lambda row: f"row {row + 1}")


def is_list(column: pa.Array) -> bool:
    return hasattr(column, "value_lengths")


def _named(names: list[str], columns: list[pa.Array]) -> dict[str, pa.Array]:
    """A column with no name, or with one that pandas made up, is an index, a row number or a margin."""
    named: dict[str, pa.Array] = {}
    for name, column in zip(names, columns, strict=True):
        if name in named and not named[name].equals(column):
            raise OdysseyError(f"Two different columns are named '{name}'. Rename one.")
        if name and not name.startswith(("Unnamed: ", "__index_level_")):
            named[name] = column
        elif "index" not in [*names, *named] and _could_be_dates(column):
            named["index"] = column
    return named


def _could_be_dates(column: pa.Array) -> bool:
    if not _is_string(column.type) or not len(column):
        return pa.types.is_temporal(column.type)
    return not could_be_number(column[:1]).true_count and bool(pc.all(pc.not_equal(column, "")).as_py())


def _as_lists(cells: pa.Array) -> pa.Array:
    """Cells such as [1, 2] or [[1 2] [3 4]], as JSON, Python and NumPy write them, become lists of text."""
    if not len(cells) or pc.starts_with(cells, "[").true_count <= len(cells) / 2:
        return cells
    item = r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)"""
    bare = pc.replace_substring_regex(cells, r"np\.\w+\(([^()]*)\)", r"\1")
    bare = pc.replace_substring_regex(bare, r"array\((\[[^()]*\])(,\s*dtype=\w+)?\)", r"\1")
    quoted = pc.replace_substring_regex(pc.replace_substring(bare, "\\", "\\\\"), item, r'"\1\2\3"')
    joined = pc.replace_substring_regex(quoted, r'(["\]])\s+(["\[])', r"\1,\2")
    try:
        return pa.array([json.loads(cell or "null") for cell in joined.to_pylist()])
    except (ValueError, pa.ArrowException):
        return cells


def _as_digits(cells: pa.Array) -> pa.Array:
    """Truth values, prices and accountants' negatives as plain numbers."""
    if not pc.any(pc.match_substring_regex(cells, _DRESSED)).as_py():
        return cells
    for pattern, replacement in _UNDRESSING:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _holds_numbers(kind: pa.DataType) -> bool:
    others = pa.types.is_boolean(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)
    return others or is_numeric(pa.nulls(0, kind))
