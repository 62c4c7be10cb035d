"""A study's `[data]` table."""

import tomllib
from functools import cache
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from odyssey.bundled import CATALOGUE
from odyssey.datasets.sequences import KINDS
from odyssey.errors import OdysseyError, unknown

FILES = "path", "valid", "test"
TRANSLATED = "path_target", "valid_target", "test_target"
PATHS = *FILES, *TRANSLATED
_OF_TEXT = "language", "translation"


@cache
def catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads(CATALOGUE.read_text(encoding="utf-8"))


class DataChoice(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    name: str | None = None
    path: str | None = None
    valid: str | None = None
    test: str | None = None
    task: str | None = None

    # The other half of parallel text.
    path_target: str | None = None
    valid_target: str | None = None
    test_target: str | None = None

    # Columns.
    target: list[str] | None = Field(default=None, min_length=1)
    inputs: list[str] | None = None
    sequence: str | None = None
    time: str | None = None
    split: str | None = None
    group: str | None = None

    tokens: Literal["characters", "words"] | None = None
    window: int | None = Field(default=None, ge=1, le=100_000)
    scale: bool | None = None
    vectors: bool | None = None  # a flat row is a whole example, and not a sequence or a step of one

    # Generated sets.
    length: int | None = Field(default=None, ge=1, le=100_000)
    sequences: int | None = Field(default=None, ge=10, le=10_000_000)

    @field_validator("name")
    @classmethod
    def _is_catalogued(cls, name: str) -> str:
        if name not in catalogue():
            raise ValueError(f"{unknown('data set', name, catalogue())} For your own data, give `path`.")
        return name

    @field_validator("task")
    @classmethod
    def _is_task(cls, task: str) -> str:
        if task.lower() not in KINDS:
            raise ValueError(unknown("task", task, KINDS))
        return task.lower()

    @field_validator("target", "inputs", mode="before")
    @classmethod
    def _one_or_more(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @field_validator(*PATHS, mode="before")
    @classmethod
    def _as_text(cls, path: Any) -> Any:
        return str(path) if isinstance(path, PurePath) else path

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name:
            entry = catalogue()[self.name]
            self.takes_only(
                f"'{self.name}'", "name", *entry.get("options", {}), *["path"] * ("copy" in entry)
            )
        return self

    def takes_only(self, what: str, *keys: str) -> None:
        """A key that is ignored would let its writer believe in something that is not so."""
        if idle := [key for key in self.model_dump(exclude_none=True) if key not in (*keys, "vectors")]:
            raise OdysseyError(f"data.{idle[0]} does not apply to {what}. Remove it.")

    def task_for(self, source: str) -> str:
        """Of a table or of arrays, which do not say their own."""
        if self.task is None or self.task in _OF_TEXT:
            tasks = ", ".join(name for name in KINDS if name not in _OF_TEXT)
            raise OdysseyError(f"Say what to predict from {source}, with data.task: one of {tasks}.")
        return self.task

    def within(self, folder: Path) -> Self:
        """With its files found from a study file's folder."""
        paths = {key: getattr(self, key) for key in PATHS if getattr(self, key)}
        return self.model_copy(update={key: str(folder / Path(p).expanduser()) for key, p in paths.items()})

    def published(self) -> dict[str, Any]:
        """As a store records it, with no folder named."""
        given = self.model_dump(exclude_none=True)
        return given | {key: PurePath(given[key]).name for key in PATHS if key in given}

    def __str__(self) -> str:
        return self.name or self.published().get("path", "arrays")
