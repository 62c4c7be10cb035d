"""The distributions that a setting can have."""

import math
from types import ModuleType
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

Value = bool | int | float | str
Scale = Literal["linear", "log", "log-complement"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Range(_Table):
    """Uniform on its scale, from `low` to `high` inclusive. Integer ends give integer values."""

    low: int | float
    high: int | float
    scale: Scale = "linear"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}).")
        if self.scale == "log" and self.low <= 0:
            raise ValueError(f"A log scale needs low above 0, not {self.low}.")
        if self.scale == "log-complement" and self.high >= 1:
            raise ValueError(f"A log-complement scale needs high below 1, not {self.high}.")
        return self

    @property
    def integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def at(self, quantile: float) -> int | float:
        """The value below which this share of the draws fall."""
        value = self._unwarp(quantile)
        return min(max(round(value) if self.integer else value, self.low), self.high)

    def quantile(self, values: Any) -> Any:
        """The inverse of `at`, for a number or an array."""
        start, end = self._ends()
        return (self._warp(values, np) - start) / (end - start)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        start, end = self._ends()
        sign = {"linear": 0, "log": -1, "log-complement": 1}[self.scale]
        return sign * self._warp(values, np) - math.log(end - start)

    def widened(self, share: float) -> Self:
        """Longer at each end by this share of its length."""
        return self.model_copy(update={"low": self._unwarp(-share), "high": self._unwarp(1 + share)})

    def _ends(self) -> tuple[float, float]:
        # Half a unit more at each end, or the end values would be drawn half as often.
        margin = 0.5 if self.integer else 0.0
        return self._warp(self.low - margin), self._warp(self.high + margin)

    def _warp(self, value: Any, library: ModuleType = math) -> Any:
        """Draws use `math`: NumPy's last digits depend on the processor."""
        if self.scale == "linear":
            return value
        return library.log(value) if self.scale == "log" else -library.log1p(-value)

    def _unwarp(self, quantile: float) -> float:
        start, end = self._ends()
        point = float(start + quantile * (end - start))
        if self.scale == "linear":
            return point
        return math.exp(point) if self.scale == "log" else -math.expm1(-point)


class Choices(_Table):
    """One of these, each as likely."""

    choices: list[Value] = Field(min_length=1)

    def at(self, quantile: float) -> Value:
        return self.choices[min(int(quantile * len(self.choices)), len(self.choices) - 1)]

    def quantile(self, value: Value) -> float:
        return (self.choices.index(value) + 0.5) / len(self.choices)


class Each(_Table):
    """Every one of these, crossed with the variants."""

    each: list[Value] = Field(min_length=1)


class SameAs(_Table):
    """In a variant: whatever level the trial has of this `each` setting."""

    same_as: str


Param = Range | Choices | Each | SameAs | Value


def parse_param(entry: Any) -> Param:
    """A `[params]` entry as its distribution. A constant stands for itself."""
    if not isinstance(entry, dict):
        return entry
    kinds: dict[str, Any] = {"each": Each, "choices": Choices, "same_as": SameAs}
    kind = next((kind for key, kind in kinds.items() if key in entry), Range)
    return kind.model_validate(entry)
