"""Have a worker check each population's loop backends, and record and report the outcome."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future

from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.errors import OdysseyError
from odyssey.search.crews import Crew
from odyssey.search.pool import Pool, PoolLost, summarize_failure
from odyssey.training.backend_check import BackendMode, CheckResult, PopulationSpec, is_interpreter_enabled
from odyssey.training.prefetch import CheckJob
from odyssey.training.sizing import Device, Sizing, is_out_of_memory

# For each variant and each phase, "training" or "evaluation", the names of the backends in use.
BackendRecord = dict[str, dict[str, list[str]]]


class BackendSelector:
    """The backend decisions of one run.

    Attributes:
        mode: The backends to consider. It becomes "xla" if the first measurements fail.
        record: The backends that have been selected so far.
    """

    def __init__(self, device: Device, mode: BackendMode, log_message: Callable[[str], None]) -> None:
        if mode == "kernel" and device.compute_capability is None and not is_interpreter_enabled():
            raise OdysseyError(
                f"`backend` is 'kernel', which needs an NVIDIA GPU, but the workers' device is {device}. "
                "To run the kernels in Triton's interpreter, which is very slow, set TRITON_INTERPRET=1."
            )
        self.mode: BackendMode = "xla" if mode == "auto" and device.compute_capability is None else mode
        self.record: BackendRecord = {}
        self._rejected_keys: set[Hashable] = set()
        self._reported: set[tuple[str, str]] = set()
        self._log_message = log_message

    def make_spec(self, crew: Crew, worker: Hashable) -> PopulationSpec:
        """Describe `crew` for `worker`. The `mode` is None unless `worker` has yet to check it."""
        members = [trial.member for trial in crew.trials]
        trial = crew.trials[0]
        if self.mode == "xla" or not trial.kind.network.has_time_loop or trial.kin in self._rejected_keys:
            return PopulationSpec(members, crew.form.reset_backends())
        if crew.checked_by == worker:
            return PopulationSpec(members, crew.form)
        return PopulationSpec(members, crew.form.reset_backends(), self.mode)

    def apply_check(self, crew: Crew, worker: Hashable, future: Future[CheckResult]) -> bool:
        """Set the backends of `crew` from its finished check. Returns False if `crew` is too large."""
        error = future.exception()
        if isinstance(error, PoolLost):
            raise error
        if error and is_out_of_memory(error) and len(crew.trials) > 1:
            return False
        if error:
            self.reject_kernel(crew, "the check of its kernel failed", error)
        else:
            crew.checked_by = worker
            crew.form = future.result().apply_backends(crew.form)
            self._report_fallback(crew, future.result().message)
        return True

    def reject_kernel(self, crew: Crew, reason: str, error: BaseException) -> None:
        """Use the XLA loop from now on for `crew`, and for all trials with its compilation key."""
        self._rejected_keys.add(crew.trials[0].kin)
        crew.form = crew.form.reset_backends()
        crew.lost_a_worker = False
        summary = summarize_failure(error).removesuffix(".")
        self._report_fallback(crew, f"{reason} ({summary})")

    def check_variants(self, crews: list[Crew], pool: Pool, sizing: Sizing) -> None:
        """For a dry run: check and record the first of `crews` that holds each variant."""
        worker = pool.workers()[0]
        for crew in crews:
            if all(trial.variant in self.record for trial in crew.trials):
                continue
            spec = self.make_spec(crew, worker)
            if spec.mode and not self.apply_check(crew, worker, pool.submit(worker, CheckJob(spec))):
                self.check_variants(crew.halves(sizing), pool, sizing)
            else:
                self.record_backends(crew)

    def record_backends(self, crew: Crew) -> None:
        """Add the backends that `crew` is about to train with to `record`."""
        backends = {"training": crew.form.train_backend, "evaluation": crew.form.eval_backend}
        for variant in {trial.variant for trial in crew.trials}:
            for phase, backend in backends.items():
                names = self.record.setdefault(variant, {}).setdefault(phase, [])
                names[:] = sorted({*names, "kernel" if isinstance(backend, GpuKernel) else "xla"})

    def _report_fallback(self, crew: Crew, message: str | None) -> None:
        for variant in dict.fromkeys(trial.variant for trial in crew.trials):
            if message and (variant, message) not in self._reported:
                self._reported.add((variant, message))
                self._log_message(f"{variant} uses the XLA loop: {message}.")


def format_backends(record: BackendRecord) -> str:
    """Group the variants by their backends, as in "kernel: V, NP; xla: MyCell"."""
    variants_by_description: dict[str, list[str]] = {}
    for variant, phases in record.items():
        training, evaluation = (" and ".join(phases[phase]) for phase in ("training", "evaluation"))
        description = training if training == evaluation else f"{training}, evaluated by {evaluation}"
        variants_by_description.setdefault(description, []).append(variant)
    return "; ".join(f"{text}: {', '.join(names)}" for text, names in variants_by_description.items())
