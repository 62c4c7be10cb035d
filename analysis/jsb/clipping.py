"""Train NOAF's trials again with the loss of the paper's own library, which clips its probabilities.

`python analysis/jsb/clipping.py N` brings clipped.csv up to the study's first N draws.
"""

import csv
import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

from odyssey.datasets.catalogue import load_data
from odyssey.engine.unroll import SequenceLayout
from odyssey.search.planning import plan
from odyssey.search.study_file import load_study
from odyssey.tasks.heads import Binary
from odyssey.training.environment import training_environment
from odyssey.training.feed import Feed
from odyssey.training.population import Form
from odyssey.training.stint import Stint, run_stint

RESULTS = Path(__file__).with_name("clipped.csv")
LEAST = 1e-6


class Clipped(Binary):
    def loss(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        right = jax.nn.sigmoid(jnp.where(targets > 0, logits, -logits))
        # The slope is taken at the clipped probability, and then passes through the true sigmoid.
        clipped = right + jax.lax.stop_gradient(jnp.clip(right, LEAST, 1 - LEAST) - right)
        return -jnp.log(clipped).sum(-1)


def main(trials: int) -> None:
    os.environ.update(training_environment())
    study = load_study("jsb", trials, "NOAF")
    data = load_data(study.data)
    feed = Feed(data)
    feed.layout = feed.layout._replace(head=Clipped())
    with RESULTS.open("a+", newline="", buffering=1) as file:
        file.seek(0)
        done, rows = (
            {int(row["trial"]) for row in csv.DictReader(file)},
            csv.writer(file, lineterminator="\n"),
        )
        if not file.tell():
            rows.writerow(["trial", "epochs", "valid_metric", "test_metric"])
        for trial in (trial for trial in plan(study, data) if trial.number not in done):
            (result,) = run_stint(Stint([trial.member], Form(trial.width), study.stop), feed)
            valid = result.best and result.best.valid_metric
            rows.writerow([trial.number, len(result.history), valid, result.test_metric])


if __name__ == "__main__":
    main(int(sys.argv[1]))
