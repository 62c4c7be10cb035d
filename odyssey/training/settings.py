"""Everything that can be set for a trial, with its default and its bounds. A study checks the bounds."""

from dataclasses import dataclass, field
from typing import Any, Literal

WIDEST = 8192
Objective = Literal["valid_metric", "train_loss"]


def _setting(default: Any, **bounds: float) -> Any:
    return field(default=default, metadata=bounds)


@dataclass(frozen=True, slots=True)
class Settings:
    """One value for each entry of a study's `[params]` table."""

    hidden_size: int = _setting(64, ge=1, le=WIDEST)
    param_budget: int = _setting(0, ge=0, le=10**9)
    depth: int = _setting(1, ge=1, le=1000)
    bidirectional: bool = False
    learning_rate: float = _setting(1e-3, gt=0)
    momentum: float = _setting(0.9, ge=0, lt=1)
    input_noise: float = _setting(0.0, ge=0)
    dropout: float = _setting(0.0, ge=0, lt=1)
    optimizer: Literal["nesterov", "classical", "adam"] = "nesterov"
    batch_size: int = _setting(1, ge=1, le=1_000_000)
    truncation: int = _setting(64, ge=1, le=100_000)
    learning_rate_decay: float = _setting(1.0, gt=0, le=1)
    weight_decay: float = _setting(0.0, ge=0)
    clip_value: float = _setting(0.0, ge=0)
    clip_norm: float = _setting(0.0, ge=0)
    init: Literal["normal", "glorot", "he", "orthogonal"] = "normal"
    init_std: float = _setting(0.1, ge=0)
    forget_bias: float = 0.0
    chrono: int = _setting(0, ge=0)
    # Recent GPUs and TPUs round the operands of a product unless they are told not to.
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, slots=True)
class Stop:
    """A study's `[stop]` table, and the objective that its best epoch is the lowest in."""

    max_epochs: int = _setting(150, ge=1, le=1_000_000)
    patience: int = _setting(15, ge=0)
    objective: Objective = "valid_metric"


DEFAULTS = Settings().to_dict()
