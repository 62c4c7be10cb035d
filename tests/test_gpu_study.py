"""A short study on a GPU, against the same study on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import cli

import odyssey

pytestmark = pytest.mark.gpu

STUDY = """
trials = 6
variants = ["V", "kernel_cells.py:TransposedCell", "kernel_cells.py:RollingCell"]
data = { path = "data.npz", task = "regression" }
stop = { max_epochs = 3 }

[params]
hidden_size = { choices = [24, 30] }
learning_rate = { low = 0.001, high = 0.01, scale = "log" }
input_noise = 0.1
"""
SCRIPT = """
import jax, odyssey
from jax._src.xla_bridge import backends_are_initialized

odyssey.run("study.toml", out="gpu", backend="kernel", report=False)
assert not backends_are_initialized()
assert jax.default_backend() == "gpu"
"""


def test_study_on_gpu_matches_cpu_and_leaves_the_gpu_to_the_caller(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(60, 30, 2))
    np.savez(tmp_path / "data.npz", x=inputs, y=inputs[:, -3:, 0].sum(axis=1))
    (tmp_path / "study.toml").write_text(STUDY)
    (tmp_path / "kernel_cells.py").write_text(Path(__file__).with_name("kernel_cells.py").read_text())
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as gpu:
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        cpu = cli(
            "run", "study.toml", "--out", "cpu", "--workers", 3, "--no-report", cwd=tmp_path, env=environment
        )
        messages = gpu.communicate()[1]
    assert (gpu.returncode, cpu.returncode) == (0, 0), messages + cpu.stderr
    assert "RollingCell uses the XLA loop: the kernel generator does not support its step" in messages

    (run,) = json.loads((tmp_path / "gpu" / "study.json").read_text())["runs"]
    training_backends = {variant: phases["training"] for variant, phases in run["backends"].items()}
    assert training_backends == {"V": ["kernel"], "TransposedCell": ["kernel"], "RollingCell": ["xla"]}, (
        messages
    )
    query = "SELECT train_loss, valid_metric FROM epochs ORDER BY variant, trial, epoch"
    actual, expected = (odyssey.query(tmp_path / name, query).columns for name in ("gpu", "cpu"))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
