"""The result of comparing variants."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Row:
    """One variant against the baseline. `difference` is its mean less the baseline's."""

    variant: str
    level: dict[str, Any]  # of the study's `each` settings
    subset: Literal["all", "top"]
    n: int
    mean: float
    baseline_mean: float
    difference: float
    low: float
    high: float
    p: float
    verdict: Literal["better", "worse", "equivalent", "undecided"]
    margin: float
    within_margin: bool  # true also of a difference that is real but small
    paired: bool
    n_bad: int  # of these trials: with no result, or blown up
    untreated_mean: float | None  # these three leave out trials with no result, as the paper does
    welch_t: float | None
    welch_p: float | None
    n_params: float | None  # the mean over these trials


@dataclass(frozen=True)
class Summary:
    """One variant, the baseline included."""

    variant: str
    level: dict[str, Any]
    n: int
    no_result: int
    blown_up: int
    n_params: float | None
    expected_best: dict[int, float]  # the objective of the best by validation, for each number of trials


@dataclass(frozen=True)
class Comparison:
    by: str
    baseline: str
    objective: str
    maximize: bool
    select: str | None
    notes: list[str]
    rows: list[Row]
    variants: list[Summary]
    cautions: list[str]  # those of the notes that say why a verdict is withheld

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def level_name(level: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in level.items())
