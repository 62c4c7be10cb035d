"""A user's own cell. It travels as source text, so every worker runs just what the store records."""

import hashlib
import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from odyssey.cells.base import Cell
from odyssey.cells.sources import Files, gather, imported
from odyssey.errors import OdysseyError, unknown
from odyssey.files import cache_folder, write_atomically

_LINES_OF_AN_ERROR = 12


def is_own(name: str) -> bool:
    return ":" in name or name.endswith(".py")


@dataclass(frozen=True)
class Source:
    """A cell's file, and after it the files beside it that it imports."""

    name: str
    files: Files

    @classmethod
    def read(cls, reference: str, folder: Path) -> Self:
        """From "my_cells.py:MyCell"."""
        file, _, name = reference.rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise OdysseyError(f'Your own cell is written as "my_cells.py:MyCell", not "{reference}".')
        path = folder / Path(file).expanduser()
        if not path.is_file():
            raise OdysseyError(f"There is no file '{path}'. A cell's path is relative to its study file.")
        return cls(name, gather(path))

    @classmethod
    def remembered(cls, name: str, sha256: str) -> Self | None:
        """The source with this hash, if this user has run it here. A store is never trusted with code."""
        try:
            files = json.loads((cache_folder("cells") / f"{Path(sha256).name}.json").read_bytes())
        except (OSError, ValueError):
            return None
        source = cls(name, tuple(files.items()))
        return source if source.sha256 == sha256 else None

    def remember(self) -> None:
        write_atomically(cache_folder("cells") / f"{self.sha256}.json", json.dumps(dict(self.files)).encode())

    @property
    def sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.files).encode()).hexdigest()

    def __str__(self) -> str:
        return f"{self.files[0][0]}:{self.name}"

    def load(self) -> type[Cell]:
        with self.blamed("cannot be imported"):
            module = imported(self.files)
        cells = [n for n, value in module.items() if isinstance(value, type) and Cell in value.__mro__[1:]]
        if self.name in cells:
            return module[self.name]
        if self.name in module:
            raise OdysseyError(f"{self} must be a subclass of odyssey.Cell.")
        raise OdysseyError(f"{self.files[0][0]}: {unknown('cell', self.name, cells)}")

    @contextmanager
    def blamed(self, failure: str) -> Iterator[None]:
        """Turn any error into one that names the user's own line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in dict(self.files)]
            place = f" At {frames[-1].filename}, line {frames[-1].lineno}:" if frames else ""
            kind = "" if isinstance(error, OdysseyError) else f"{type(error).__name__}: "
            cause = "\n".join(str(error).strip().splitlines()[:_LINES_OF_AN_ERROR])
            raise OdysseyError(f"{self} {failure}.{place} {kind}{cause}") from error
