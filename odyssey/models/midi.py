"""A piano roll as a MIDI file."""

import io

import mido
import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.readers.rolls import LOWEST_PIANO_KEY
from odyssey.errors import OdysseyError

_KEYS = 128
_TICKS_PER_BEAT = 480
_VELOCITY = 80


def lowest_key(codec: Codec) -> int:
    """A user's own roll is taken to be a piano's, or else to lie in the middle of MIDI's range."""
    if (keys := len(codec.features)) > _KEYS:
        raise OdysseyError(f"This model has {keys} outputs, and MIDI has only {_KEYS} notes.")
    if codec.lowest_key is not None:
        return codec.lowest_key
    return LOWEST_PIANO_KEY if keys == 88 else (_KEYS - keys) // 2


def midi_bytes(roll: np.ndarray, codec: Codec) -> bytes:
    """A key that stays down is one long note: a roll does not say when it is struck again."""
    track, ticks, previous = mido.MidiTrack(), _TICKS_PER_BEAT // codec.frames_per_beat, 0
    changes = np.diff(roll.astype(int), axis=0, prepend=0, append=0)
    for frame, key in np.argwhere(changes).tolist():
        kind, wait = "note_on" if changes[frame, key] > 0 else "note_off", (frame - previous) * ticks
        track.append(mido.Message(kind, note=lowest_key(codec) + key, velocity=_VELOCITY, time=wait))
        previous = frame
    track.append(mido.MetaMessage("end_of_track", time=(len(roll) - previous) * ticks))
    content = io.BytesIO()
    mido.MidiFile(ticks_per_beat=_TICKS_PER_BEAT, tracks=[track]).save(file=content)
    return content.getvalue()
