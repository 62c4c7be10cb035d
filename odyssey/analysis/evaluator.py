"""Odyssey's functional ANOVA behind Optuna's interface."""

import logging
from collections.abc import Callable
from typing import Literal

from optuna import Study
from optuna.importance import BaseImportanceEvaluator
from optuna.trial import FrozenTrial, TrialState

from odyssey.analysis.importance import Options, explain
from odyssey.analysis.trials import trials_of
from odyssey.errors import unknown
from odyssey.sources.optuna_studies import results_of

# Optuna rescales the result to sum to one, which would make a leader among main effects this small.
_NEGLIGIBLE = 0.05


class FanovaEvaluator(BaseImportanceEvaluator):
    """For `optuna.importance.get_param_importances(study, evaluator=FanovaEvaluator())`.

    Args:
        effect: each parameter's "main" effect, or its "total" one, which includes its interactions.
    """

    def __init__(self, *, effect: Literal["main", "total"] = "main") -> None:
        if effect not in ("main", "total"):
            raise ValueError(unknown("effect", effect, ("main", "total")))
        self._effect = effect

    def evaluate(
        self,
        study: Study,
        params: list[str] | None = None,
        *,
        target: Callable[[FrozenTrial], float] | None = None,
    ) -> dict[str, float]:
        if target is None and len(study.directions) > 1:
            raise ValueError(
                "The study has several objectives. Pick one, as in target=lambda t: t.values[0]."
            )
        results = results_of(study, target)
        names = list(results.settings or {})
        for name in params or []:
            if name not in names:
                raise ValueError(unknown("parameter", name, names))
        trials = trials_of(results, None, target is not None and _is_maximised(study, target), None)
        found = explain(trials, Options(untreated=False))
        if not found.terms:
            logging.getLogger("odyssey").warning("%s Every importance is 0.", found.notes[-1])
        mains = {term.params[0]: term.share for term in found.mains}
        shares = (
            found.total if self._effect == "total" else mains if sum(mains.values()) > _NEGLIGIBLE else {}
        )
        ranked = sorted(names if params is None else params, key=lambda name: -shares.get(name, 0))
        return {name: shares.get(name, 0.0) for name in ranked}


def _is_maximised(study: Study, target: Callable[[FrozenTrial], float]) -> bool:
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    return any(
        direction.name == "MAXIMIZE" and all(target(trial) == trial.values[n] for trial in complete)
        for n, direction in enumerate(study.directions)
    )
