"""Unfinished trials on disk, a file for each. One that is damaged costs only its trial's progress."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from odyssey.files import write_atomically
from odyssey.search.trials import Key, Trial, file_stem
from odyssey.store.files import CHECKPOINTS
from odyssey.store.reader import Store
from odyssey.training.trial import Epoch, Progress


class Checkpoints:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.seconds = seconds  # between one and the next
        self._folder = folder / CHECKPOINTS
        self._present = {path.name for path in self._folder.glob("*.npz")}

    def load(self, trial: Trial) -> Progress | None:
        if not self._present or (name := _name(trial.key)) not in self._present:
            return None
        try:
            with (
                (self._folder / name).open("rb") as file,
                np.load(file) as saved,
            ):  # zip checks each array's CRC
                record = json.loads(saved["record"].item())
                arrays = [saved[f"arr_{n}"] for n in range(record["arrays"])]
        except (
            OSError,
            ValueError,
            KeyError,
            EOFError,
            NotImplementedError,
            RuntimeError,
            zipfile.BadZipFile,
        ):
            return None
        history = [Epoch(*epoch) for epoch in record["history"]]
        return Progress(history, record["seconds"], arrays, history[record["best"] - 1])

    def save(self, trial: Trial, progress: Progress) -> None:
        assert progress.best  # or it would have diverged
        record = {"history": progress.history, "seconds": progress.seconds, "best": progress.best.epoch}
        content = io.BytesIO()
        np.savez(content, *progress.arrays, record=json.dumps(record | {"arrays": len(progress.arrays)}))
        write_atomically(self._folder / (name := _name(trial.key)), content.getvalue())
        self._present.add(name)

    def discard(self, trial: Trial) -> None:
        if self._present and (name := _name(trial.key)) in self._present:
            (self._folder / name).unlink(missing_ok=True)
            self._present.remove(name)


def prune_checkpoints(store: Store) -> None:
    """Remove those of finished trials, which a kill at the wrong instant leaves."""
    if present := {path.name: path for path in (store.folder / CHECKPOINTS).glob("*.npz")}:
        for row in store.trials.select([*store.key, "status"]).to_pylist():
            if row.pop("status") != "failed" and (name := _name(tuple(row.values()))) in present:
                present[name].unlink()


def _name(key: Key) -> str:
    return f"{file_stem(key)}.npz"
