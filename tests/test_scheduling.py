"""The scheduler, with workers that answer at once."""

from concurrent.futures import BrokenExecutor, Future
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from helpers import PAPER_RANGES, ROLLS, result
from hypothesis import given
from hypothesis import strategies as st

from odyssey import OdysseyError
from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.networks.blueprint import measured
from odyssey.search import devices, scheduling
from odyssey.search.backend_selection import BackendSelector, format_backends
from odyssey.search.execution import Workforce
from odyssey.search.planning import plan
from odyssey.search.study import parse_study
from odyssey.store.locks import Shard
from odyssey.training.backend_check import CheckResult
from odyssey.training.prefetch import CalibrationJob, CheckJob
from odyssey.training.settings import Settings, Stop
from odyssey.training.sizing import CostModel, Device, Sizing
from odyssey.training.trial import Progress, shape_of

STUDY = {"name": "s", "variants": ["V", "NP"], "trials": 100, "params": PAPER_RANGES}
TRIALS = plan(parse_study(STUDY), ROLLS)
BY_SEED = {trial.seeds: trial for trial in TRIALS}
CARD = Device("gpu", "a card", 1, 60 * 10**9, 90)
# Seconds per epoch for the launches, for the widest trial's loops, and for the padded products.
TIME_COEFFICIENTS = 0.04, 5e-7, 1e-8
BYTES_PER_UNIT = 10**5


def simulate_check(spec, setup_seconds=0.01, message=None):
    work = measured(spec.members[0].cell, shape_of(Settings(spec.form.width), ROLLS)).work
    seconds = np.dot(TIME_COEFFICIENTS, (1, work, spec.form.places * work))
    times = {"training": {"kernel": seconds, "xla": seconds}, "evaluation": {"kernel": 0, "xla": 0}}
    uses_kernel = dict.fromkeys(times, spec.mode != "xla" and not message)
    memory_bytes = 10**6 + BYTES_PER_UNIT * spec.form.places * spec.form.width
    return CheckResult(90, uses_kernel, times, memory_bytes, setup_seconds, message)


class InstantPool:
    def __init__(
        self,
        count=1,
        fault=lambda trials: None,
        answer=lambda stint: [result(1.0)] * len(stint.members),
        check=simulate_check,
    ):
        self.fault, self.answer, self.given, self.stints = fault, answer, [[] for _ in range(count)], []
        self.check = check
        self.checked_specs = []
        self.messages = []

    def workers(self):
        return range(len(self.given))

    def submit(self, worker, job):
        future = Future()
        try:
            future.set_result(self.run_job(worker, job))
        except Exception as error:
            future.set_exception(error)
        return future

    def run_job(self, worker, job):
        if isinstance(job, CalibrationJob):
            return list(map(self.check, job.specs))
        if isinstance(job, CheckJob):
            self.checked_specs.append(job.spec)
            return self.check(job.spec)
        trials = [BY_SEED[member.seeds] for member in job.members]
        self.given[worker] += trials
        self.stints.append(job)
        if error := self.fault(trials):
            raise error
        return self.answer(job)


def make_workforce(pool, device, population=None):
    selector = BackendSelector(device, "auto", pool.messages.append)
    return Workforce(pool, Sizing(device, population), selector, 300, pool.messages.append)


def outcomes(pool, device=Device(), failed=None):  # noqa: B008
    pool.workforce = make_workforce(pool, device)
    ended = [own for batch in pool.workforce.train(TRIALS, Stop(), failed_before=failed) for own in batch]
    assert sorted(trial.key for trial, _ in ended) == sorted(trial.key for trial in TRIALS)
    return {trial.key: outcome for trial, outcome in ended}


def plan_crews(device, population=None, setup_seconds=8.0, stop=Stop()):  # noqa: B008
    workforce = make_workforce(
        InstantPool(check=partial(simulate_check, setup_seconds=setup_seconds)), device, population
    )
    return [crew for queue in workforce.build_queues(TRIALS, stop) for crew in queue]


def test_every_trial_runs_once_in_waves_with_few_changes_of_program():
    pool = InstantPool(3)
    assert max(number for _, number in list(outcomes(pool))[:60]) < 50
    loads = sum(len({(t.kin, t.width, t.number // 50) for t in given}) for given in pool.given)
    assert loads <= len({(t.kin, t.width, t.number // 50) for t in TRIALS}) + 4


@pytest.mark.parametrize(("device", "most_tries"), [(Device(), 4), (CARD, 15)])
def test_a_fault_in_every_trial_stops_the_run_with_its_cause(device, most_tries):
    pool = InstantPool(fault=lambda trials: RuntimeError("no kernel"))
    with pytest.raises(OdysseyError, match=r"3 trials in a row failed.*RuntimeError: no kernel"):
        outcomes(pool, device)
    assert len(pool.stints) <= most_tries


@pytest.mark.parametrize("device", [Device(), CARD])
def test_a_trial_that_kills_its_workers_fails_alone(device):
    pool = InstantPool(fault=lambda trials: TRIALS[7] in trials and BrokenExecutor())
    found = outcomes(pool, device)
    assert "worker process died" in found.pop(TRIALS[7].key)
    assert list(found.values()) == [result(1.0)] * 199
    assert [stint.members for stint in pool.stints].count([TRIALS[7].member]) == 2


def test_trials_that_failed_before_go_last():
    failed = {trial.key for trial in TRIALS if trial.width > 150}
    assert set(list(outcomes(InstantPool(), failed=failed))[-len(failed) :]) == failed


def test_an_accelerator_gets_few_large_populations_that_fit_its_memory():
    def sizes(device, population=None):
        crews = plan_crews(device, population)
        assert all(crew.form.width == max(trial.width for trial in crew.trials) for crew in crews)
        assert all(len({trial.variant for trial in crew.trials}) == 1 for crew in crews)
        return [len(crew.trials) for crew in crews]

    assert len(sizes(CARD)) <= 4
    small_crews = plan_crews(Device("gpu", "a small card", 1, 2 * 10**8, 90))
    assert (
        10**8 < max(BYTES_PER_UNIT * crew.form.places * crew.form.width for crew in small_crews) < 1.2 * 10**8
    )
    assert (max(sizes(Device())), max(sizes(Device(), 5))) == (1, 5)


def test_cost_model_recovers_the_simulated_costs():
    cost_model = plan_crews(CARD)[0].cost_model
    assert cost_model.time_coefficients == pytest.approx(TIME_COEFFICIENTS)
    assert cost_model.memory_coefficients == pytest.approx((10**6, 0, BYTES_PER_UNIT), abs=1e-3)


def test_populations_split_by_width_only_where_that_repays_a_compilation():
    assert len(plan_crews(CARD, stop=Stop(max_epochs=2))) == len(plan_crews(CARD, setup_seconds=100)) == 2
    assert len(plan_crews(CARD, setup_seconds=0.01)) > 2


@given(
    widths=st.lists(st.integers(1, 6), min_size=1, max_size=7),
    coefficients=st.tuples(*[st.floats(0, 10)] * 4),
)
def test_partition_is_as_cheap_as_any_other(widths, coefficients):
    widths = sorted(widths, reverse=True)
    works = [width**2 for width in widths]
    cost_model = CostModel(coefficients[:3], (0, 0, 0), coefficients[3])

    def compute_cost(groups):
        return sum(
            coefficients[3] + 2 * cost_model.estimate_epoch_seconds(len(g), works[g[0]]) for g in groups
        )

    groups = Sizing(CARD).partition_trials(widths, works, cost_model, 2)
    assert [index for group in groups for index in group] == list(range(len(widths)))
    cuts = (cut for count in range(len(widths)) for cut in combinations(range(1, len(widths)), count))
    lowest_cost = min(compute_cost(list(map(range, (0, *cut), (*cut, len(widths))))) for cut in cuts)
    assert compute_cost(groups) == pytest.approx(lowest_cost)


def test_each_population_is_checked_once_and_compiled_while_the_previous_one_trains():
    pool = InstantPool()
    outcomes(pool, CARD)
    assert [spec.members for spec in pool.checked_specs] == [stint.members for stint in pool.stints]
    assert [stint.next_population for stint in pool.stints] == [*pool.checked_specs[1:], None]
    assert all(stint.form.train_backend == GpuKernel(stint.form.width, 90) for stint in pool.stints)
    assert format_backends(pool.workforce.selector.record) == "kernel: V, NP"


def test_disagreement_is_reported_once_and_its_variant_uses_the_xla_loop():
    def check(spec):
        return simulate_check(
            spec, message="it disagrees" if BY_SEED[spec.members[0].seeds].variant == "NP" else None
        )

    pool = InstantPool(check=check)
    outcomes(pool, CARD)
    assert pool.messages[1:] == ["NP uses the XLA loop: it disagrees."]
    assert format_backends(pool.workforce.selector.record) == "kernel: V; xla: NP"


def test_kernel_that_kills_the_first_measurement_is_disabled_for_the_run():
    def check(spec):
        if spec.mode != "xla":
            raise BrokenExecutor
        return simulate_check(spec)

    pool = InstantPool(check=check)
    assert list(outcomes(pool, CARD).values()) == [result(1.0)] * 200
    assert sum("so this run uses the XLA loop" in message for message in pool.messages) == 1
    assert {stint.form.train_backend for stint in pool.stints} == {XlaLoop(is_accelerator=True)}


@pytest.mark.parametrize("error", [BrokenExecutor(), RuntimeError("illegal address")])
@pytest.mark.parametrize("phase", ["check", "training"])
def test_kernel_that_fails_costs_no_trial_and_no_other_variant_its_kernel(phase, error):
    def check(spec):
        if phase == "check" and pool.checked_specs and BY_SEED[spec.members[0].seeds].variant == "NP":
            raise error
        return simulate_check(spec)

    def fault(trials):
        return trials[0].variant == "NP" and pool.stints[-1].form.has_kernel and error

    pool = InstantPool(check=check, fault=fault)
    assert list(outcomes(pool, CARD).values()) == [result(1.0)] * 200
    (message,) = pool.messages[1:]
    assert message.startswith("NP uses the XLA loop") and phase in message
    assert pool.workforce.selector.record["V"]["training"] == ["kernel"]


def test_sigterm_does_not_wait_for_a_check():
    def submit_endless_job(worker, job):
        scheduler.winding_down.set()
        return Future()

    pool = InstantPool()
    workforce = make_workforce(pool, CARD)
    crew_queues = workforce.build_queues(TRIALS, Stop())
    pool.submit, pool.recall = submit_endless_job, lambda: None
    scheduler = scheduling.Scheduler(crew_queues, pool, workforce.sizing, workforce.selector, Stop())
    assert list(scheduler) == []
    assert sum(len(crew.trials) for queue in crew_queues for crew in queue) == len(TRIALS)


def test_population_whose_check_runs_out_of_memory_is_halved():
    def check(spec):
        if pool.checked_specs and len(spec.members) > 20:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return simulate_check(spec)

    pool = InstantPool(check=check)
    outcomes(pool, CARD)
    assert max(len(stint.members) for stint in pool.stints) <= 20
    assert format_backends(pool.workforce.selector.record) == "kernel: V, NP"

    dry_run = make_workforce(pool, CARD)
    dry_run.selector.check_variants(plan_crews(CARD), pool, dry_run.sizing)
    assert format_backends(dry_run.selector.record) == "kernel: V, NP"


def test_kernel_backend_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.raises(OdysseyError, match="`backend` is 'kernel', which needs an NVIDIA GPU"):
        BackendSelector(Device(), "kernel", print)


def test_every_card_gets_a_share_of_a_few_large_populations():
    pool = InstantPool(8)
    outcomes(pool, CARD)
    assert all(pool.given)
    assert len(pool.checked_specs) == len(pool.stints)


def test_a_population_is_halved_until_it_fits():
    pool = InstantPool(
        fault=lambda trials: len(trials) > 20 and RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
    )
    assert list(outcomes(pool, CARD).values()) == [result(1.0)] * 200
    assert max(size for stint in pool.stints if (size := len(stint.members)) <= 20) > 10
    assert sum(len(stint.members) > 20 for stint in pool.stints) <= 12


def test_a_population_shrinks_by_halves_and_reports_its_members_as_they_stop(monkeypatch):
    monkeypatch.setattr(scheduling, "_SECONDS_BETWEEN_LOOKS", 0)
    pool = InstantPool(
        answer=lambda stint: [Progress() if n >= 5 else result(1.0) for n in range(len(stint.members))]
    )
    batches = list(make_workforce(pool, CARD).train(TRIALS[:100], Stop()))
    assert (max(map(len, batches)), sum(map(len, batches))) == (5, 100)
    assert all(len(s.members) <= s.form.places < 2 * len(s.members) or not s.fewest for s in pool.stints)
    assert 2 < len({stint.form for stint in pool.stints}) <= 10
    assert {(spec.form.width, spec.form.places) for spec in pool.checked_specs} == {
        s.form[:2] for s in pool.stints
    }

    pool.stints.clear()
    pool.check = partial(simulate_check, setup_seconds=100)
    list(make_workforce(pool, CARD).train(TRIALS[:100], Stop()))
    assert len({stint.form for stint in pool.stints}) == 1


def test_shards_share_out_the_trials_evenly_whatever_else_the_study_has():
    parts = [[trial.key for trial in TRIALS if trial.is_in(Shard.parse(f"{n}/7"))] for n in range(1, 8)]
    assert sorted(key for part in parts for key in part) == sorted(trial.key for trial in TRIALS)
    assert {len(part) for part in parts} <= {28, 29, 30}
    fewer = plan(parse_study(STUDY | {"variants": ["NP"], "trials": 30}), ROLLS)
    assert {trial.key for trial in fewer if trial.is_in(Shard(1, 7))} <= set(parts[0])
    for wrong in ("0/4", "5/4", "3", "a/b", ""):
        with pytest.raises(OdysseyError, match="I from 1 to N"):
            Shard.parse(wrong)


def test_each_gpu_gets_a_process_and_an_unseen_card_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 5")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert devices.share_out(Device("gpu", "", 2)) == [{"CUDA_VISIBLE_DEVICES": name} for name in "35"]
    assert devices.share_out(Device("tpu", "", 8)) == [{}]
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    assert devices.idle_card_advice() is None
    (tmp_path / "nvidia0").touch()
    assert "'.[cuda]'" in devices.idle_card_advice()
    assert "V100: pip install '.[cuda12]'" in devices.idle_card_advice()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert devices.idle_card_advice() is None
