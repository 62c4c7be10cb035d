"""The objective as losses that can be analysed, and what was done to the bad trials."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from odyssey.analysis.trials import Trials
from odyssey.errors import OdysseyError, unknown
from odyssey.stats.bias import ranks
from odyssey.stats.blowups import tame

ObjectiveScale = Literal["linear", "log", "rank"]


@dataclass(frozen=True)
class BadTrials:
    no_result: int = 0
    blown_up: int = 0
    counted_as: float | None = None
    diverged_late: int = 0  # these keep the result of their best epoch

    def __bool__(self) -> bool:
        return self.counted_as is not None

    def notes(self) -> list[str]:
        treated = (
            f"Bad trials: {self.no_result} diverged or have no result, and {self.blown_up} blew up. "
            f"They count as {self.counted_as or 0:.4g}, the worst of the rest."
        )
        late = f"Trials that diverged late, and keep their best epoch's result: {self.diverged_late}."
        return [treated] * bool(self) + [late] * bool(self.diverged_late)


def treated(trials: Trials, *labellings: np.ndarray) -> tuple[np.ndarray, BadTrials]:
    """Lower is better. All are NaN if no trial has a result."""
    tamed = tame(trials.sign * trials.numbers(trials.objective), *labellings, trivial=trials.trivial)
    changed = (tamed.diverged | tamed.blown_up).any() and np.isfinite(tamed.worst)
    marked = trials.labels(trials.state) == "diverged" if trials.state else False
    return tamed.losses, BadTrials(
        int(tamed.diverged.sum()),
        int(tamed.blown_up.sum()),
        trials.sign * tamed.worst if changed else None,
        int((marked & ~tamed.diverged & ~tamed.blown_up).sum()),
    )


def rescaled(values: np.ndarray, scale: str) -> np.ndarray:
    if scale not in get_args(ObjectiveScale):
        raise OdysseyError(unknown("scale", scale, get_args(ObjectiveScale)))
    if scale == "rank":
        return ranks(values)
    if scale == "log" and (values <= 0).any():
        raise OdysseyError(
            f"A log scale needs values above 0, and one is {values.min():g}. Try --scale rank."
        )
    return np.log10(values) if scale == "log" else values
