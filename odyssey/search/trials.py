"""A trial, and the rows that it becomes."""

import hashlib
import json
import re
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from odyssey.cells.own import Source
from odyssey.networks.base import Shape
from odyssey.networks.blueprint import Blueprint, Size, measured
from odyssey.search.study import Study
from odyssey.store.locks import Shard
from odyssey.store.schema import label
from odyssey.training.optimizers import Rule
from odyssey.training.settings import Settings
from odyssey.training.trial import Member, Result, Seeds, compiled_width
from odyssey.zoo import CELL_SETTINGS, INITIAL_SETTINGS

Key = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Trial:
    variant: str
    levels: dict[str, Any]  # of the `each` settings
    number: int
    kind: Blueprint
    settings: Settings
    own: dict[str, Any]  # the settings that its cell declares
    shape: Shape
    frames: int  # the most that it trains on, over all epochs
    seeds: Seeds
    unused: tuple[str, ...] = ()  # the settings that mean nothing to it
    repeat: int | None = None  # which of its reruns on fresh seeds this is

    @property
    def key(self) -> Key:
        return self.variant, *self.levels.values(), self.number, *[self.repeat] * (self.repeat is not None)

    @property
    def cell(self) -> Blueprint:
        return self.kind.given(self.settings.to_dict() | self.own)

    @property
    def width(self) -> int:
        return compiled_width(self.kind, self.settings.hidden_size, self.frames)

    @property
    def member(self) -> Member:
        return Member(self.cell, self.settings, self.seeds)

    @property
    def kin(self) -> Hashable:
        """Equal for trials that can be in one population."""
        # A user's cell may use any of its settings in its step, and so have them compiled in.
        cell = self.cell if isinstance(self.kind.cell, Source) else architecture(self.cell)
        shape = self.shape._replace(width=0) if self.kind.paddable else self.shape
        return cell, shape, self.settings.batch_size, self.settings.truncation, Rule.of(self.settings)

    @property
    def cost_key(self) -> Hashable:
        """Equal for trials whose populations cost the same for each multiplication."""
        custom_cell = self.kind.cell if isinstance(self.kind.cell, Source) else None
        settings = self.settings
        update = settings.batch_size, settings.truncation, settings.optimizer == "adam", settings.precision
        return self.kind.network, custom_cell, self.shape._replace(width=0), update

    @property
    def size(self) -> Size:
        """With its padding."""
        return measured(architecture(self.cell), self.shape._replace(width=self.width))

    @property
    def effort(self) -> float:
        """Roughly in proportion to the time of an epoch: a fixed part, and the products."""
        return 15_000 + self.size.work

    def is_in(self, shard: Shard) -> bool:
        """Numbers are dealt out in turn, from a start of each variant's own, whatever else the study has."""
        start = zlib.crc32(json.dumps([self.variant, sorted(self.levels.items())]).encode())
        return (start + self.number) % shard.of == shard.number - 1

    @property
    def columns(self) -> dict[str, Any]:
        """Its settings, as the store has them."""
        return self.settings.to_dict() | self.own | dict.fromkeys(self.unused) | self.levels

    def __str__(self) -> str:
        return label(self.variant, self.levels, self.number) + f", seed {self.repeat}" * (
            self.repeat is not None
        )


def architecture(cell: Blueprint) -> Blueprint:
    """The cell, but for the settings that only move its initial weights."""
    return cell.without(CELL_SETTINGS if isinstance(cell.cell, Source) else INITIAL_SETTINGS)


def file_stem(key: Key) -> str:
    """A variant's name may hold anything, so the hash is what tells files apart."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(map(str, key)))[-60:].strip("-")
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    return f"{readable}-{digest[:12]}"


def key_columns(study: Study) -> list[str]:
    return ["variant", *study.each, "trial"]


def rows(study: str, trial: Trial, outcome: Result | str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A trial's row and its epochs' rows. A failed trial's outcome is its cause."""
    key = {"study": study, "variant": trial.variant, **trial.levels, "trial": trial.number}
    row = trial.columns | key
    if isinstance(outcome, str):
        return row | {"status": "failed", "error": outcome}, []
    row |= {
        "status": "diverged" if outcome.diverged else "ok",
        "n_params": outcome.n_params,
        "epochs": len(outcome.history),
        "test_metric": outcome.test_metric,
        "seconds": outcome.seconds,
    }
    if best := outcome.best:
        row |= {"best_epoch": best.epoch, "train_loss": best.train_loss, "valid_metric": best.valid_metric}
    return row, [key | epoch._asdict() for epoch in outcome.history]
