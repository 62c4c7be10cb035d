"""Each task's head."""

from odyssey.datasets.codec import Codec
from odyssey.tasks.ctc import Transcript
from odyssey.tasks.heads import Binary, Head, Label, NextSymbol, Values

_HEADS = {
    "next-frame": Binary,
    "language": NextSymbol,
    "translation": NextSymbol,
    "framewise": Label,
    "classification": Label,
    "ctc": Transcript,
}


def head_for(task: str, codec: Codec) -> Head:
    return _HEADS[task]() if task in _HEADS else Values(tuple(codec.target_scale))
