"""Group trials into the populations that workers are given, in an order that reuses compiled programs."""

import math
from collections import deque
from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from odyssey.search.checkpoints import Checkpoints
from odyssey.search.trials import Key, Trial
from odyssey.training.population import Form
from odyssey.training.settings import Stop
from odyssey.training.sizing import CostModel, Sizing
from odyssey.training.trial import Progress

# Trials run in waves of this many numbers, so that a study in progress is a fair sample.
_WAVE = 50


@dataclass(slots=True)
class Crew:
    """Trials that train together."""

    trials: list[Trial]
    form: Form
    cost_model: CostModel | None = None
    progress: list[Progress] | None = field(default=None, repr=False)
    unsaved: float = 0.0  # seconds of training since its last checkpoint
    lost_a_worker: bool = False
    checked_by: Hashable | None = None  # the worker whose check selected the backends of `form`

    @property
    def size(self) -> int:
        """In weights."""
        return self.form.places * self.trials[0].size.parameters

    def part(self, kept: Any, form: Form) -> "Crew":
        progress = self.progress and [self.progress[n] for n in kept]
        return Crew([self.trials[n] for n in kept], form, self.cost_model, progress, self.unsaved)

    def halves(self, sizing: Sizing) -> list["Crew"]:
        middle = len(self.trials) // 2
        parts = range(middle), range(middle, len(self.trials))
        return [self.part(kept, sizing.form(self.trials[kept[0]].width, len(kept))) for kept in parts]

    def find_last_shrink_epoch(self, sizing: Sizing, stop: Stop) -> float:
        """Return the last epoch after which half as many slots would repay their compilation.

        Early stopping is expected to leave half of the remaining epochs.
        """
        work = self.trials[0].size.work
        return stop.max_epochs - 2 * sizing.count_break_even_epochs(self.form, work, self.cost_model)

    def get_shrink_threshold(self, sizing: Sizing, stop: Stop) -> int:
        """Return the number of trials at which the population should be halved, or 0 if it should not."""
        epoch = len(self.progress[0].history) if self.progress else 0
        return self.form.places // 2 if epoch <= self.find_last_shrink_epoch(sizing, stop) else 0

    def shrink_form(self, sizing: Sizing, stop: Stop) -> None:
        """Halve the slots as often as the trials allow, so that few sizes are ever compiled."""
        while len(self.trials) <= self.get_shrink_threshold(sizing, stop):
            self.form = sizing.form(self.trials[0].width, math.ceil(self.form.places / 2))
            self.checked_by = None


def queues(
    trials: list[Trial],
    sizing: Sizing,
    stop: Stop,
    cost_models: Mapping[Hashable, CostModel],
    last: Container[Key],
    saved: Checkpoints | None,
) -> list[deque[Crew]]:
    """Crews that share a program. The slowest of a wave come first, so that workers end together."""
    wave, resumed = max(_WAVE, sizing.most), dict[Key, Progress]()
    kindred: dict[Any, list[Trial]] = {}
    for trial in trials:
        if progress := saved and saved.load(trial):
            resumed[trial.key] = progress
        # A population moves in step, so its members are all at one epoch. The furthest on go first.
        stage = trial.key in last, -len(progress.history) if progress else 0, trial.number // wave
        kindred.setdefault((stage, trial.kin, trial.seeds.order), []).append(trial)

    queued: dict[Any, deque[Crew]] = {}
    for (stage, kin, _), own in kindred.items():
        own.sort(key=lambda trial: -trial.width)
        cost_model = cost_models.get(own[0].cost_key)
        widths, works = [trial.width for trial in own], [trial.size.work for trial in own]
        remaining_epochs = stop.max_epochs + stage[1]
        for group in sizing.partition_trials(widths, works, cost_model, remaining_epochs):
            members = own[group.start : group.stop]
            crew = Crew(members, sizing.form(members[0].width, len(members)), cost_model)
            crew.progress = [resumed[trial.key] for trial in members] if stage[1] else None
            queued.setdefault((stage, -members[0].effort, kin, crew.form), deque()).append(crew)
    return [queued[key] for key in sorted(queued, key=lambda key: key[:2])]
