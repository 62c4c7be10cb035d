"""How long a run will take, from timing a few epochs of its own trials."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from odyssey.errors import OdysseyError
from odyssey.search.crews import Crew
from odyssey.search.execution import Workforce
from odyssey.training.settings import Stop

_PROBES = 5
_EPOCHS = 3


@dataclass(frozen=True)
class Estimate:
    """Wall-clock seconds, if every trial stops as early as it can, and if none stops early."""

    shortest: float
    longest: float


def estimate(crews: list[Crew], programs: int, workforce: Workforce, stop: Stop, parallel: int) -> Estimate:
    """Time crews from the smallest to the largest, and interpolate for the rest."""
    sizes = np.array([crew.trials[0].effort * crew.form.places for crew in crews])
    ranks = np.linspace(0, len(crews) - 1, _PROBES).round().astype(int)
    probes = list(dict.fromkeys(np.argsort(sizes, kind="stable")[ranks]))
    probe_of = {trial.key: n for n, probe in enumerate(probes) for trial in crews[probe].trials}
    probe_queues = [deque([replace(crews[probe])]) for probe in probes]
    epoch_seconds, setup_seconds = np.zeros((2, len(probes)))
    for ended in workforce.train_crews(probe_queues, Stop(max_epochs=_EPOCHS, patience=_EPOCHS)):
        for trial, result in ended:
            if isinstance(result, str):
                raise OdysseyError(f"A trial failed while it was being timed. {result}")
            fastest = min(epoch.seconds for epoch in result.history)
            epoch_seconds[probe_of[trial.key]] += fastest
            setup_seconds[probe_of[trial.key]] += result.seconds - len(result.history) * fastest
    per_epoch = float(np.interp(sizes, sizes[probes], epoch_seconds).sum())
    # On an accelerator, populations compile in the background or in their checks, outside `result.seconds`.
    measured_setup_seconds = [crew.cost_model.setup_seconds for crew in crews if crew.cost_model]
    setup = max(float(np.median(setup_seconds)), float(np.median(measured_setup_seconds or [0]))) * programs
    fewest = min(stop.max_epochs, stop.patience + 2)
    return Estimate(*((setup + epochs * per_epoch) / parallel for epochs in (fewest, stop.max_epochs)))
