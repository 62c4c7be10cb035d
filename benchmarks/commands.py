"""The commands that read a store, timed from the shell on made-up stores of the paper's size and more."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import print_machine
from functions import jsb_like

from odyssey.datasets.catalogue import load_data
from odyssey.networks.blueprint import measured
from odyssey.search.manifest import manifest
from odyssey.search.planning import plan
from odyssey.search.study_file import load_study
from odyssey.search.trials import rows
from odyssey.store.files import write_table
from odyssey.store.schema import schemas
from odyssey.store.writer import Writer
from odyssey.training.trial import Epoch, Result

EPOCHS = 130


def make_store(folder, trials):
    study, rng = load_study("jsb", trials // 9, changes={"data.name": "digits"}), np.random.default_rng(0)
    data = load_data(study.data)
    described = manifest(study, data)
    Writer(folder, described)
    records = []
    for trial in plan(study, data):
        own = trial.settings
        names = "learning_rate", "hidden_size", "input_noise", "momentum"
        quality = jsb_like(*(study.params[name].quantile(getattr(own, name)) for name in names))
        quality += 0.1 * (trial.variant == "NFG") + rng.normal(0, 0.05)
        if trial.variant == "NOAF" and own.learning_rate > 1e-3:
            quality *= rng.uniform(1, 200)
        valid, test = quality + rng.normal(0, 0.02, 2)
        best, seconds = Epoch(EPOCHS, valid, valid, 0.1), own.hidden_size * rng.uniform(0.1, 0.2)
        result = Result(False, measured(trial.cell, trial.shape).parameters, [best], best, test, seconds)
        records.append(rows(study.name, trial, result)[0])
    table = pa.Table.from_pylist(records, schemas(described)["trials"])
    write_table(folder / "trials" / "all.parquet", table)
    keys = table.select(["study", "variant", "trial"]).take(np.arange(len(table)).repeat(EPOCHS))
    columns = [*keys.columns, np.tile(np.arange(EPOCHS) + 1, len(table)), *rng.random((3, len(keys)))]
    write_table(folder / "epochs" / "all.parquet", pa.table(columns, schema=schemas(described)["epochs"]))


def show(label, repeats, *arguments):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "odyssey", *arguments], capture_output=True, check=True)
        times.append(time.perf_counter() - began)
    print(f"{label:<36}{np.median(times):6.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", nargs="+", type=int, default=[1800, 5400, 54000])
    print_machine("duckdb")
    show("--help", 5, "--help")
    show("list", 3, "list")
    for trials in parser.parse_args().trials:
        with tempfile.TemporaryDirectory() as folder:
            make_store(Path(folder), trials)
            for table in ("trials", "epochs"):
                sql = f"SELECT variant, median(valid_metric) FROM {table} GROUP BY 1"
                show(f"query {table}, {trials} trials", 3, "query", folder, sql)
            for command, repeats in {"status": 3, "importance": 1, "compare": 1, "report": 1}.items():
                show(f"{command}, {trials} trials", repeats, command, folder)


if __name__ == "__main__":
    main()
