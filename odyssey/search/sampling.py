"""Optuna's draws, as a pure function of the study's seed and the trial's number.

Optuna draws a quantile for each setting, and the setting's distribution turns it into a value. So
variants with ranges of their own stay paired, and QMC spreads categories evenly too.
"""

import hashlib
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import optuna

from odyssey.search.study import Study
from odyssey.space import Choices, Range

_UNIT = optuna.distributions.FloatDistribution(0, 1)


def derive_seed(*key: Any) -> int:
    """128 bits that depend on nothing but `key`."""
    return int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()[:16])


class Quantiles:
    """The draws for one variant, or for all of them in a paired study."""

    def __init__(self, study: Study, variant: str | None) -> None:
        self._key = study.seed, variant
        with _quietly():
            self._memory = optuna.create_study()
            self._trial = self._memory.tell(self._memory.ask(), 0.0)
            self._sobol = optuna.samplers.QMCSampler(scramble=True, seed=derive_seed(*self._key) % 2**32)
        # A variant's own ranges stay out of the sequence, or adding one would move every point.
        drawn = sorted(name for name, param in study.params.items() if isinstance(param, Range | Choices))
        self._sobol_space = dict.fromkeys(drawn if study.sampler == "qmc" else [], _UNIT)
        self._points: list[dict[str, float]] = []
        self.draw = cache(self._draw)

    def _draw(self, number: int, setting: str) -> float:
        if setting in self._sobol_space:
            while len(self._points) <= number:
                self._points.append(
                    self._sobol.sample_relative(self._memory, self._trial, {**self._sobol_space})
                )
            return float(self._points[number][setting])
        # A sampler of its own, so that neither resuming nor the order of the settings matters.
        sampler = optuna.samplers.RandomSampler(seed=derive_seed(*self._key, number, setting) % 2**32)
        return float(sampler.sample_independent(self._memory, self._trial, setting, _UNIT))


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
