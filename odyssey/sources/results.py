"""A search's table, and what is known about its columns."""

from dataclasses import dataclass, field

import pyarrow as pa

from odyssey.errors import OdysseyError, unknown
from odyssey.space import Choices, Range
from odyssey.store.reader import Store


@dataclass(frozen=True)
class Results:
    name: str
    table: pa.Table
    tuner: str | None = None
    settings: dict[str, str] | None = None  # each one's column, if the tuner marks them
    objective: str | None = None
    maximised: set[str] = field(default_factory=set)  # the columns that the tuner is known to maximise
    declared: dict[str, Range | Choices] = field(default_factory=dict)
    # In a tracker, a blank is a metric that the run never logged. Elsewhere it is a run that diverged.
    tracker: bool = False
    notes: list[str] = field(default_factory=list)
    store: Store | None = None

    def find(self, name: str) -> str | None:
        """The column that `name` means, with or without its tuner's prefix, in any letter case."""
        name = str(name)
        columns = {column.removeprefix("metrics."): column for column in self.table.column_names}
        columns |= (self.settings or {}) | {column: column for column in self.table.column_names}
        folded = {key.casefold(): column for key, column in columns.items()}
        return columns.get(name) or folded.get(name.strip().casefold())

    def column(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise OdysseyError(unknown("column", str(name), self.table.column_names))
