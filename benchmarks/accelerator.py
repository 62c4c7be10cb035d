"""JSB trials per hour on an accelerator: populations, beside cuDNN's LSTM in one process and in several.

It first checks a population there against single trials on the CPU. It then trains the trials of V to their
end, from cold caches. It needs only JAX, Flax, Optax, NumPy, SciPy, Triton and PyTorch, and runs from a
checkout. A peer or an estimate that is still running at the timeout is left out.
The last line of its output is JSON.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from jsb_workload import load_jsb

from odyssey.training.environment import GIL_SWITCH_INTERVAL_SECONDS, training_environment
from odyssey.training.settings import Settings, Stop

START_TIME = time.monotonic()
# The number of the nine variants whose recurrent weights are as large as this one's.
VARIANT_COUNTS = {"V": 4, "NFG": 4, "FGR": 1}
TOLERANCE = 1e-3


def draw_settings(count, max_width):
    """Draw from the paper's ranges, with the widths at even quantiles, the widest first."""
    widths = 20 * (max_width / 20) ** ((np.arange(count)[::-1] + 0.5) / count)
    quantiles = np.random.default_rng(0).random((count, 3)).tolist()
    return [
        Settings(
            round(width), learning_rate=10 ** (4 * rate - 6), momentum=1 - 0.01**momentum, input_noise=noise
        )
        for width, (rate, momentum, noise) in zip(widths.tolist(), quantiles, strict=True)
    ]


class PopulationRunner:
    """Sizes, checks, prefetches and trains populations as a worker of `odyssey run` does, in this process."""

    def __init__(self, options, gpu_mode="auto"):
        from odyssey.training.feed import Feed
        from odyssey.training.prefetch import PopulationLoader
        from odyssey.training.sizing import Device, Sizing

        self.sizing = Sizing(Device.here(), options.population)
        self.loader = PopulationLoader(Feed(load_jsb()[0]))
        self.mode = gpu_mode if self.sizing.device.compute_capability else "xla"
        self.cost_model = None

    def pad_members(self, variant, all_settings):
        from odyssey.networks.blueprint import measured
        from odyssey.training.sizing import PaddedMember
        from odyssey.training.trial import Member, Seeds, compiled_width, shape_of
        from odyssey.zoo import built_in

        feed = self.loader.feed
        cell = built_in(variant).blueprint.given(Settings().to_dict())
        trials = []
        for index, settings in enumerate(all_settings):
            width = compiled_width(cell, settings.hidden_size, feed.training_frames * Stop().max_epochs)
            work = measured(cell, shape_of(Settings(width), feed)).work
            trials.append(PaddedMember(Member(cell, settings, Seeds(index)), width, work))
        return trials

    def plan_populations(self, trials, stop):
        from odyssey.training.backend_check import PopulationSpec

        members, widths, works = zip(*trials, strict=True)
        return [
            PopulationSpec(
                [members[n] for n in group], self.sizing.form(widths[group[0]], len(group)), self.mode
            )
            for group in self.sizing.partition_trials(widths, works, self.cost_model, stop.max_epochs)
        ]

    def train_populations(self, specs, stop):
        """Yield the seconds per epoch and the results of each population of V."""
        from odyssey.training.stint import Stint

        for spec, next_spec in zip(specs, [*specs[1:], None], strict=True):
            check = self.loader.run_check(spec)
            epoch_seconds = report_check("V", spec, check)
            form = check.apply_backends(spec.form)
            job = Stint(spec.members, form, stop, result_batching_seconds=np.inf, next_population=next_spec)
            yield epoch_seconds, job.run(self.loader, lambda: False)


def report_check(variant, spec, check):
    """Print a population's check, and return the seconds per epoch of each backend and of those selected."""
    times = {
        name: sum(phase.get(name, np.nan) for phase in check.seconds.values()) for name in ("kernel", "xla")
    }
    print(
        f"{variant}, {len(spec.members)} trials at width {spec.form.width}: "
        f"{times['kernel']:.3f} s an epoch with kernels and {times['xla']:.3f} s with XLA loops; "
        f"{check.setup_seconds:.0f} s to compile. {check.message or ''}",
        file=sys.stderr,
    )
    return times | {"selected": check.epoch_seconds}


def run_agreement_stage(options):
    runner, stop = PopulationRunner(options, gpu_mode="kernel"), Stop(max_epochs=2)
    all_settings = [Settings(width, learning_rate=1e-3, input_noise=0.2) for width in (32, 29, 26)]
    specs = runner.plan_populations(runner.pad_members("V", all_settings), stop)
    results = [result for _, results in runner.train_populations(specs, stop) for result in results]
    values = [[(epoch.train_loss, epoch.valid_metric) for epoch in result.history] for result in results]
    return {"device": str(runner.sizing.device), "values": values}


def run_odyssey_stage(options):
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    runner, stop = PopulationRunner(options), Stop(max_epochs=options.epochs)
    trials = runner.pad_members("V", draw_settings(options.trials, options.widest))
    runner.cost_model = runner.sizing.measure_cost_model(trials, runner.mode, runner.loader.run_checks)
    print(f"Measured the cost of populations after {time.monotonic() - START_TIME:.0f} s", file=sys.stderr)
    epoch_seconds, results = zip(
        *runner.train_populations(runner.plan_populations(trials, stop), stop), strict=True
    )
    return {
        "seconds": time.monotonic() - START_TIME,
        "populations": list(map(len, results)),
        "mean_epochs": np.mean([len(result.history) for group in results for result in group]),
        "epoch_seconds": {name: sum(times[name] for times in epoch_seconds) for name in epoch_seconds[0]},
        "cost_model": runner.cost_model,
    }


def run_estimate_stage(options):
    """Check the populations of the variants other than V, and return their total seconds per epoch."""
    from odyssey.training.sizing import CostModel

    runner, stop = PopulationRunner(options), Stop(max_epochs=options.epochs)
    runner.cost_model = CostModel(*json.loads(options.cost_model))
    all_settings = draw_settings(options.trials, options.widest)
    total_seconds = 0
    for variant in list(VARIANT_COUNTS)[1:]:
        specs = runner.plan_populations(runner.pad_members(variant, all_settings), stop)
        for spec, check in zip(specs, runner.loader.run_checks(specs), strict=True):
            total_seconds += VARIANT_COUNTS[variant] * report_check(variant, spec, check)["selected"]
    return total_seconds


def run_peer_stage(options):
    import torch
    from torch_epoch import torch_epoch

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = load_jsb()[0]
    epochs = [torch_epoch(dataset, settings, device) for settings in draw_settings(4, options.widest)]
    for epoch in epochs:
        epoch()
    print("ready", flush=True)
    input()  # so that all processes are timed while they share the GPU
    start_time, epoch_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < options.seconds:
        epoch_count += len([epoch() for epoch in epochs])
    return {"device": device, "epochs_per_second": epoch_count / (time.perf_counter() - start_time)}


STAGES = {
    "agreement": run_agreement_stage,
    "odyssey": run_odyssey_stage,
    "peer": run_peer_stage,
    "estimate": run_estimate_stage,
}


def run_in_processes(options, stage, *arguments, count=1, **variables):
    """Run a stage in processes of its own, so that no library holds the GPU while another is timed."""
    if (seconds := int(START_TIME + options.timeout - time.monotonic())) < 1:
        return None
    command = [
        sys.executable,
        __file__,
        *sys.argv[1:],
        "--stage",
        stage,
        "--timeout",
        str(seconds),
        *arguments,
    ]
    with ExitStack() as stack:
        cache_directory = stack.enter_context(tempfile.TemporaryDirectory())
        environment = os.environ | training_environment(one_core=False) | variables
        environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        if stage == "odyssey":
            environment |= dict.fromkeys(("TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), cache_directory)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [
            stack.enter_context(subprocess.Popen(command, env=environment, **pipes)) for _ in range(count)
        ]
        if stage == "peer" and all([process.stdout.readline() for process in processes]):  # noqa: C419
            for process in processes:
                print(file=process.stdin, flush=True)
        outputs = [process.communicate()[0] for process in processes]
    return None if any(process.returncode for process in processes) else list(map(json.loads, outputs))


def check_agreement(options):
    actual = run_in_processes(options, "agreement")
    expected = run_in_processes(options, "agreement", "--population", "1", JAX_PLATFORMS="cpu")
    if not (actual and expected):
        sys.exit("The comparison with the CPU did not finish.")
    error = np.abs(np.divide(actual[0]["values"], expected[0]["values"]) - 1).max()
    device = actual[0]["device"]
    print(f"{device}, on {load_jsb()[1]}. Largest relative difference from the CPU: {error:.1e}", flush=True)
    if not error < TOLERANCE:
        sys.exit(f"That is over {TOLERANCE}, so no speed is measured.")
    return device


def compare_speeds(options):
    device = check_agreement(options)
    if not (outputs := run_in_processes(options, "odyssey")):
        sys.exit("Odyssey's trials did not finish.")
    (training,) = outputs
    rate = 3600 * options.trials / training["seconds"]
    print(
        f"Odyssey: {options.trials} trials of V in populations of {training['populations']}, "
        f"{training['seconds']:.0f} s with start-up and compilation; "
        f"{training['mean_epochs']:.0f} epochs on average",
        flush=True,
    )
    peer_rates = []
    for count in options.processes:
        if not (outputs := run_in_processes(options, "peer", count=count)):
            print(f"PyTorch, {count} at a time: did not finish", flush=True)
            continue
        peer_rate = 3600 * sum(output["epochs_per_second"] for output in outputs) / training["mean_epochs"]
        print(
            f"PyTorch, {count} at a time: {peer_rate:.0f} trials an hour on {outputs[0]['device']}",
            flush=True,
        )
        if (outputs[0]["device"] == "cpu") == (device == "cpu"):  # a CPU is no peer for a GPU
            peer_rates.append(peer_rate)
    speedup = rate / max(peer_rates, default=np.nan)
    print(f"Odyssey: {rate:.0f} trials an hour, {speedup:.1f} times PyTorch's extrapolated rate", flush=True)

    epoch_seconds = training["epoch_seconds"]
    summary = {
        "device": device,
        "trials_per_hour": rate,
        "speedup_over_pytorch": speedup,
        "kernel_speedup_over_xla": epoch_seconds["xla"] / epoch_seconds["kernel"],
    }
    cost_model = json.dumps(training["cost_model"])
    if not options.only_v and (outputs := run_in_processes(options, "estimate", "--cost-model", cost_model)):
        study_epoch_seconds = VARIANT_COUNTS["V"] * epoch_seconds["selected"] + outputs[0]
        summary["estimated_study_minutes_without_compilation"] = options.epochs * study_epoch_seconds / 60
    print(json.dumps({name: None if value != value else value for name, value in summary.items()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="of each variant")
    parser.add_argument("--epochs", type=int, default=Stop().max_epochs)
    parser.add_argument("--widest", type=int, default=200)
    parser.add_argument("--population", type=int, help="by default, as `odyssey run` chooses")
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 4, 12], help="of PyTorch")
    parser.add_argument("--seconds", type=float, default=5, help="for which PyTorch is timed")
    parser.add_argument("--timeout", type=int, default=330, help="in seconds")
    parser.add_argument("--only-v", action="store_true", help="leave out the estimate for the whole study")
    parser.add_argument("--stage", choices=STAGES, help=argparse.SUPPRESS)
    parser.add_argument("--cost-model", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stage:
        signal.alarm(options.timeout)
        print(json.dumps(STAGES[options.stage](options)))
    else:
        compare_speeds(options)


if __name__ == "__main__":
    main()
