"""A population gives each member what it would get alone, and its programs lower for accelerators."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import builder, make_accelerator_form, piano_rolls, train
from other_cells import GRU
from test_networks import made_up
from test_zoo import IMAGES, PAIRS

from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import Dataset, Example
from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.networks.blueprint import Blueprint
from odyssey.training import feed as feeding
from odyssey.training.feed import Feed
from odyssey.training.population import Form, Population
from odyssey.training.settings import Settings, Stop
from odyssey.training.stint import Stint, run_stint
from odyssey.training.trial import Member, Progress, Seeds

TEXT = np.random.default_rng(0).integers(4, size=50).astype(np.int16)
CASES = {
    "music": (piano_rolls([3, 9, 4, 1, 9, 7]), builder("FGR"), {"clip_norm": 2.0}),
    "ctc": (made_up("ctc"), Blueprint(GRU, paddable=True), {"bidirectional": True, "optimizer": "adam"}),
    "classes": (
        made_up("classification"),
        builder("NP"),
        {"bidirectional": True, "batch_size": 4, "dropout": 0.2},
    ),
    "text": (
        Dataset("language", 4, *[[Example(TEXT[:-1], TEXT[1:])]] * 3, Codec(symbols=4)),
        builder("CIFG"),
        {"batch_size": 2, "truncation": 8},
    ),
}
LOWERED = CASES | {
    "images": (IMAGES, builder("Grid3D"), {"depth": 2, "dropout": 0.2}),
    "pairs": (PAIRS, builder("Reencoder"), {"depth": 2, "batch_size": 2}),
}


@pytest.fixture(autouse=True)
def one_bucket(monkeypatch):
    """Each bucket is a compilation, and they are tested elsewhere."""
    monkeypatch.setattr(feeding, "length_buckets", lambda lengths, longest: (longest,))


def members_of(case):
    _, cell, shared = LOWERED[case]
    own = [(16, 0.03, 0.5, 0.1), (3, 0.1, 0.0, 0.3), (9, 0.01, 0.9, 0.5)]
    return [
        Member(
            cell,
            Settings(width, learning_rate=rate, momentum=momentum, input_noise=noise, **shared),
            Seeds(n),
        )
        for n, (width, rate, momentum, noise) in enumerate(own)
    ]


def values(result):
    weights = [array.ravel() for array in result.weights.values()]
    return np.concatenate(
        [[v for epoch in result.history for v in epoch[:3]], [result.test_metric], *weights]
    )


@pytest.mark.parametrize("case", CASES)
def test_a_population_as_an_accelerator_runs_it_matches_single_trials(case):
    feed, members, stop = Feed(CASES[case][0]), members_of(case), Stop(max_epochs=4, patience=0)
    together = run_stint(Stint(members, make_accelerator_form(32, 4), stop), feed)
    for member, result in zip(members, together, strict=True):
        alone = train(member.cell, member.settings, stop, feed, member.seeds)
        assert result.n_params == alone.n_params
        np.testing.assert_allclose(values(result), values(alone), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("variant", "dataset"), [("Grid3D", IMAGES), ("MDLSTM", IMAGES), ("Reencoder", PAIRS)]
)
def test_kernels_inside_a_scan_over_rows_match_the_xla_loop(variant, dataset):
    feed = Feed(replace(dataset, **{name: split[:1] for name, split in dataset.splits.items()}))
    members = [
        Member(builder(variant), Settings(width, learning_rate=0.3, init_std=0.4), Seeds(0))
        for width in (4, 3)
    ]
    actual, expected = (
        run_stint(Stint(members, Form(4, 2, 1, "cpu", backend, backend), Stop(max_epochs=1)), feed)
        for backend in (GpuKernel(4), XlaLoop())
    )
    for results in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*map(values, results), atol=1e-5)


def test_one_members_nan_changes_no_bit_of_another():
    feed, members = Feed(CASES["music"][0]), members_of("music")
    wild = members[1]._replace(settings=replace(members[1].settings, learning_rate=1e38, init_std=1e30))
    calm, stormy = (
        run_stint(Stint(own, make_accelerator_form(32, 4), Stop(max_epochs=3)), feed)
        for own in (members, [members[0], wild, members[2]])
    )
    assert [result.diverged for result in stormy] == [False, True, False]
    for n in (0, 2):
        np.testing.assert_array_equal(values(stormy[n]), values(calm[n]))


def test_a_trial_goes_on_from_its_progress_bit_for_bit_and_in_any_population():
    feed, members, stop = Feed(CASES["ctc"][0]), members_of("ctc"), Stop(max_epochs=4)
    whole = train(members[1].cell, members[1].settings, stop, feed, members[1].seeds)
    outcome, stints = None, 0
    while outcome is None or isinstance(outcome, Progress):
        (outcome,) = run_stint(Stint(members[1:2], Form(16), stop, outcome and [outcome], seconds=0), feed)
        stints += 1
    assert stints == 4
    np.testing.assert_array_equal(values(outcome), values(whole))
    begun = run_stint(Stint(members, make_accelerator_form(32, 4), stop), feed, is_recalled=lambda: True)
    (moved,) = run_stint(Stint(members[1:2], Form(16), stop, begun[1:2]), feed)
    np.testing.assert_allclose(values(moved), values(whole), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("case", LOWERED)
def test_the_programs_lower_for_accelerators_with_no_call_to_the_host(case, platform):
    form = make_accelerator_form(32, 4, "gpu" if platform == "cuda" else platform)
    population = Population(members_of(case), Feed(LOWERED[case][0]), form)
    _, training = population.trace_training(population.make_segments(1, form.train_backend))
    for program in (training, population.trace_evaluation(form.eval_backend)):
        text = program.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text
        assert not re.search(r"custom_call|stablehlo\.(infeed|outfeed|send|recv)", text)
        products = re.findall(r"stablehlo.dot_general.*", text)
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


def test_the_accelerator_benchmark_needs_only_the_numerical_libraries(tmp_path):
    for name in (
        "pydantic",
        "optuna",
        "pyarrow",
        "duckdb",
        "loky",
        "pooch",
        "sklearn",
        "safetensors",
        "psutil",
    ):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    script = Path(__file__).parents[1] / "benchmarks" / "accelerator.py"
    options = [
        "--trials",
        "3",
        "--widest",
        "24",
        "--population",
        "3",
        "--epochs",
        "2",
        "--processes",
        "1",
        "--seconds",
        "0.1",
    ]
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "ODYSSEY_DATA": str(tmp_path)}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "compiled")
    environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    done = subprocess.run(
        [sys.executable, script, "--only-v", *options], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"random data.*populations of \[3\].* \d+\.\d times", done.stdout, re.DOTALL)
