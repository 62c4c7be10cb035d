"""Refuse a network that does not fit its data, before anything is trained."""

from typing import Any

from odyssey.datasets.sequences import KINDS, Dataset
from odyssey.errors import OdysseyError
from odyssey.networks.base import Shape
from odyssey.networks.blueprint import Blueprint, measured
from odyssey.search.variants import Variant
from odyssey.training.settings import DEFAULTS


def check_task(variant: Variant, params: dict[str, Any], dataset: Dataset) -> None:
    task, network, name = dataset.task, variant.cell.network, variant.name
    if KINDS[task].predicts_inputs and params["bidirectional"] is not False:
        raise OdysseyError(
            f"Task '{task}' predicts the next input, which a bidirectional network would simply read. "
            "Leave out `bidirectional`."
        )
    if not network.can_be_bidirectional and params["bidirectional"] is not False:
        raise OdysseyError(f"{name} cannot be bidirectional. Set `bidirectional` only in the other variants.")
    if task != "language" and params["truncation"] != DEFAULTS["truncation"]:
        raise OdysseyError(
            f"`truncation` is for task 'language'. In '{task}', gradients span the whole sequence."
        )
    if network.reads == "pairs" and task != "translation":
        raise OdysseyError(f"{name} is for task 'translation', and this data's is '{task}'.")
    if network.reads == "wholes" and KINDS[task].per != "sequence":
        raise OdysseyError(
            f"{name} gives one answer for a whole input, so it is for classification or regression, "
            f"and this data's task is '{task}'."
        )
    if network.reads == "wholes" and dataset.image is None:
        lengths = [len(example.inputs) for split in dataset.splits.values() for example in split]
        raise OdysseyError(
            f"{name} takes inputs of one size, but these sequences have from {min(lengths):,} "
            f"to {max(lengths):,} frames."
        )


def check_size(name: str, cell: Blueprint, shape: Shape) -> None:
    if shape.depth > cell.network.deepest:
        raise OdysseyError(f"{name} can have {cell.network.deepest} layers at most, not {shape.depth}.")
    if cell.network.reads == "wholes":
        try:
            measured(cell, shape)
        except OdysseyError as error:
            raise OdysseyError(f"{name}: {error}") from None
