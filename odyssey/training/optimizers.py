"""The update rule, split into what must be compiled in and what can be passed as numbers."""

from typing import NamedTuple, Self

import numpy as np
import optax
from jax.typing import ArrayLike

from odyssey.training.settings import Settings


class Rates(NamedTuple):
    """Traced, so that trials which differ only in these share a program."""

    step_size: ArrayLike
    momentum: ArrayLike
    weight_decay: ArrayLike
    clip_value: ArrayLike
    clip_norm: ArrayLike
    input_noise: ArrayLike
    dropout: ArrayLike

    @classmethod
    def at(cls, settings: Settings, epoch: int) -> Self:
        step_size = settings.learning_rate * settings.learning_rate_decay ** (epoch - 1)
        if settings.optimizer != "adam":
            # The paper's rescaling, which Optax leaves out. Adam's average has it built in.
            step_size *= 1 - settings.momentum
        values = step_size, *(getattr(settings, name) for name in cls._fields[1:])
        with np.errstate(over="ignore"):
            return cls(*np.array(values, np.float32))


class Rule(NamedTuple):
    """Compiled in, so that a trial pays only for the stages that it uses."""

    optimizer: str
    precision: str
    decays_weights: bool
    clips_values: bool
    clips_norm: bool
    adds_noise: bool
    drops_out: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        strengths = (getattr(settings, name) for name in Rates._fields[2:])
        return cls(settings.optimizer, settings.precision, *(strength > 0 for strength in strengths))

    def build(self, rates: Rates) -> optax.GradientTransformation:
        stages = []
        if self.clips_values:
            stages.append(optax.clip(rates.clip_value))
        if self.clips_norm:
            stages.append(optax.clip_by_global_norm(rates.clip_norm))
        if self.decays_weights:
            stages.append(optax.add_decayed_weights(rates.weight_decay))
        if self.optimizer == "adam":
            return optax.chain(*stages, optax.adam(rates.step_size, b1=rates.momentum))
        nesterov = self.optimizer == "nesterov"
        return optax.chain(*stages, optax.sgd(rates.step_size, rates.momentum, nesterov=nesterov))
