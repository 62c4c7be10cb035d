"""What planning, scheduling and storing cost a trial, with workers that answer at once."""

import argparse
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

import psutil
from common import print_machine

from odyssey.datasets.catalogue import load_data
from odyssey.search.backend_selection import BackendSelector
from odyssey.search.execution import Workforce
from odyssey.search.planning import plan
from odyssey.search.runner import Runner, tidy
from odyssey.search.study_file import load_study
from odyssey.store.status import status
from odyssey.store.writer import Writer
from odyssey.training.sizing import Device, Sizing
from odyssey.training.trial import Epoch, Result


class InstantPool:
    device = Device()

    def __init__(self):
        self.resident = []

    def workers(self):
        return [0]

    def submit(self, worker, stint):
        self.resident.append(
            psutil.Process().memory_info().rss if len(self.resident) % 100 == 0 else self.resident[-1]
        )
        epoch, future = Epoch(1, 1.0, stint.members[0].settings.input_noise, 0.0), Future()
        future.set_result([Result(False, 1, [epoch], epoch, 1.0, 0.0)])
        return future


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=54_000)
    count = parser.parse_args().trials
    print_machine()
    study = load_study("jsb", count // 9, changes={"data.name": "digits"})
    data, pool, before = load_data(study.data), InstantPool(), psutil.Process().memory_info().rss
    with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp may be in memory
        began = time.perf_counter()
        runner = Runner(study, data, plan(study, data), Path(folder), quiet=True)
        writer = Writer(Path(folder), runner.manifest)
        selector = BackendSelector(pool.device, "auto", print)
        runner.record(
            Workforce(pool, Sizing(pool.device), selector, 300, print), writer, lambda backends: None
        )
        tidy(writer)
        seconds, stored = time.perf_counter() - began, status(folder).count("ok")
    print(f"{stored} trials, {1000 * seconds / stored:.2f} ms each")
    quarters = [pool.resident[(len(pool.resident) - 1) * n // 4] for n in range(5)]
    print(
        f"Resident MB: {before / 1e6:.0f} before planning; by quarters of the run,",
        *(round(q / 1e6) for q in quarters),
    )


if __name__ == "__main__":
    main()
