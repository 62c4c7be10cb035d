"""A model on disk: safetensors, whose metadata says how to rebuild and feed the network. It holds no code."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, field_validator

from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import KINDS
from odyssey.errors import OdysseyError
from odyssey.files import write_atomically
from odyssey.space import Value

FORMAT_VERSION = 1
_KEY = "odyssey"


class Card(BaseModel):
    study: str
    trial: str
    cell: str
    cell_sha256: str | None  # of a user's own
    settings: dict[str, Value]
    task: str
    inputs: int
    outputs: int
    image: tuple[int, int] | None = None
    codec: Codec
    valid_metric: float
    test_metric: float | None

    @field_validator("task")
    @classmethod
    def _is_task(cls, task: str) -> str:
        if task not in KINDS:
            raise ValueError(f"unknown task '{task}'")
        return task


def write_model(path: Path, card: Card, weights: dict[str, np.ndarray]) -> None:
    described = json.dumps({"format_version": FORMAT_VERSION} | card.model_dump())
    # safetensors writes an array's memory as it lies.
    arrays = {name: np.asarray(array, order="C") for name, array in weights.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {_KEY: described}))


def read_model(path: Path) -> tuple[Card, dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if _KEY not in (metadata := file.metadata() or {}):
                raise OdysseyError(f"{path} holds tensors, but was not written by `odyssey export model`.")
            described = dict(json.loads(metadata[_KEY]))
            if (version := described.get("format_version", 0)) > FORMAT_VERSION:
                raise OdysseyError(
                    f"{path} has model format {version}, "
                    f"and this Odyssey reads up to {FORMAT_VERSION}. Upgrade it."
                )
            return Card.model_validate(described), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise OdysseyError(
            f"{path} is damaged, or is not a safetensors model: {str(error).splitlines()[0]}"
        ) from None
