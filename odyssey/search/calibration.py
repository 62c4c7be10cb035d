"""Measure what populations cost on an accelerator, before trials are grouped into them."""

from collections.abc import Callable, Hashable

from odyssey.search.backend_selection import BackendSelector
from odyssey.search.pool import Pool, PoolLost, summarize_failure
from odyssey.search.trials import Trial
from odyssey.training.backend_check import CheckResult, PopulationSpec
from odyssey.training.prefetch import CalibrationJob
from odyssey.training.sizing import CostModel, PaddedMember, Sizing, is_out_of_memory


def measure_cost_models(
    trials: list[Trial],
    pool: Pool,
    sizing: Sizing,
    selector: BackendSelector,
    log_message: Callable[[str], None],
) -> dict[Hashable, CostModel]:
    """Return a cost model for each `Trial.cost_key` whose trials can share a population.

    Each is measured on its most expensive variant.
    """
    if not sizing.device.is_accelerator or sizing.most == 1:
        return {}
    trials_by_population_key: dict[Hashable, list[Trial]] = {}
    for trial in sorted(trials, key=lambda trial: -trial.size.work):
        trials_by_population_key.setdefault((trial.kin, trial.seeds.order), []).append(trial)
    samples_by_cost_key: dict[Hashable, list[Trial]] = {}
    for group in trials_by_population_key.values():
        if len(group) > 1:
            samples_by_cost_key.setdefault(group[0].cost_key, group)
    if samples_by_cost_key:
        log_message(f"Measuring populations on {sizing.device.kind}.")

    def run_checks(specs: list[PopulationSpec]) -> list[CheckResult]:
        return pool.submit(pool.workers()[0], CalibrationJob(specs)).result()

    cost_models = {}
    for key, sample in samples_by_cost_key.items():
        padded_members = [PaddedMember(trial.member, trial.width, trial.size.work) for trial in sample]
        while key not in cost_models:
            try:
                cost_models[key] = sizing.measure_cost_model(padded_members, selector.mode, run_checks)
            except PoolLost:
                raise
            except Exception as error:  # of the worker, where a user's cell may raise anything
                summary = summarize_failure(error)
                if selector.mode == "xla" or is_out_of_memory(error):
                    log_message(f"Could not measure {sample[0].variant}, so widths are not mixed. {summary}")
                    break
                selector.mode = "xla"
                log_message(f"The check of a kernel failed, so this run uses the XLA loop. {summary}")
    return cost_models
