"""Progress on standard error: a live bar on a terminal, plain lines elsewhere."""

import math
import time
from types import TracebackType
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from odyssey.search.trials import Trial
from odyssey.store.schema import chosen_by, label

_SECONDS_BETWEEN_LINES = 10


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Display:
    """Shows the count, the time left and the best trial, earlier runs' included."""

    def __init__(
        self, missing: list[Trial], stored: list[dict[str, Any]], total: int, quiet: bool, objective: str
    ) -> None:
        self._objective = objective
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, disable=not self._console.is_interactive)
        self._total, self._done = total, total - len(missing)
        self._effort_left, self._effort_done = sum(trial.effort for trial in missing), 0.0
        self._best: dict[str, Any] | None = None
        for row in stored:
            self._compare(row)
        self._task = self._bar.add_task(f"{self._done}/{total} trials", total=total, completed=self._done)
        self._began, self._printed = time.monotonic(), -math.inf

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def note(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def advance(self, trial: Trial, row: dict[str, Any]) -> None:
        if row["status"] == "failed":
            self.note(f"{trial} failed. {row['error']}")
        self._done += 1
        self._effort_done += trial.effort
        self._effort_left -= trial.effort
        self._compare(row)
        now = time.monotonic()
        elapsed, finished = now - self._began, self._done == self._total
        left = elapsed * self._effort_left / self._effort_done
        line = f"{self._done}/{self._total} trials, " + (
            f"took {duration(elapsed)}" if finished else f"ETA {duration(left)}"
        )
        if best := self._best:
            name = label(best["variant"], {setting: best[setting] for setting in trial.levels}, best["trial"])
            line += f", best {chosen_by(self._objective)} {best[self._objective]:.4g} ({name})"
        self._bar.update(self._task, completed=self._done, description=line)
        if self._bar.disable and (finished or now - self._printed > _SECONDS_BETWEEN_LINES):
            self._printed = now
            self.note(line)

    def _compare(self, row: dict[str, Any]) -> None:
        metric = row.get(self._objective)
        if metric is not None and (self._best is None or metric < self._best[self._objective]):
            self._best = row
