"""Speech with phone labels, in the features of Greff et al.: 12 MFCCs and energy, with two derivatives."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.labels import UNLABELLED
from odyssey.datasets.readers.cache import cached
from odyssey.datasets.records import SPLIT_NAMES, Corpus, Record, reading
from odyssey.errors import OdysseyError

SOUNDS = ".wav", ".flac", ".sph", ".wav.wav", ".ogg", ".mp3"
_WINDOW_MS, _STEP_MS = 25, 10
_STATIC = ["energy", *(f"MFCC {n}" for n in range(1, 13))]
FEATURES = [f"{prefix}{name}" for prefix in ("", "delta ", "delta delta ") for name in _STATIC]


def _libraries() -> tuple[Any, Any]:
    try:
        import kaldi_native_fbank
        import soundfile
    except ImportError as error:
        raise OdysseyError(
            f"Reading audio needs {error.name}. Install Odyssey with its audio extra: pip install '.[audio]'."
        ) from None
    return soundfile, kaldi_native_fbank


def mfcc(samples: np.ndarray, rate: int) -> np.ndarray:
    """Samples from -1 to 1, as a row of 39 features for every 10 ms."""
    from scipy.ndimage import correlate1d

    kaldi = _libraries()[1]
    options = kaldi.MfccOptions()
    framing = options.frame_opts
    framing.samp_freq, framing.frame_length_ms, framing.frame_shift_ms = rate, _WINDOW_MS, _STEP_MS
    framing.window_type, framing.preemph_coeff, framing.dither = "hamming", 0.97, 0
    options.mel_opts.num_bins, options.num_ceps, options.use_energy = 26, 13, True
    extractor = kaldi.OnlineMfcc(options)
    extractor.accept_waveform(rate, (samples * 2**15).tolist())  # Kaldi's floors are for 16-bit values
    extractor.input_finished()
    blocks = [np.array([extractor.get_frame(n) for n in range(extractor.num_frames_ready)]).reshape(-1, 13)]
    for _ in range(2):  # the slope of a line through five frames
        blocks.append(correlate1d(blocks[-1], np.arange(-2, 3) / 10, axis=0, mode="nearest"))
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def features_of(path: Path, rate: int | None) -> np.ndarray:
    soundfile = _libraries()[0]
    with reading(path, soundfile.SoundFileError):
        samples, own = soundfile.read(path, dtype="float32", always_2d=True)
    if own != rate:
        raise OdysseyError(f"{path}: It has {own} samples a second, and the other recordings have {rate}.")
    return mfcc(samples.mean(axis=1), own)


def files_under(folder: Path) -> dict[str, Path]:
    """By their paths within it, in lower case. Hidden files, such as macOS leaves, are not among them."""
    found = {path.relative_to(folder).as_posix().lower(): path for path in folder.rglob("*")}
    return {name: found[name] for name in sorted(found) if "/." not in f"/{name}"}


def read_recordings(folder: Path, task: str | None, group: str | None) -> Corpus:
    """Folders named train, valid and test are splits. A recording's own folder is its speaker."""
    files = files_under(folder)
    stems = [name.removesuffix(".phn") for name in files if name.endswith(".phn")]
    if not stems:
        raise OdysseyError(f"{folder}: A folder must hold recordings with .phn labels, and this has none.")
    if group not in (None, "folder"):
        raise OdysseyError(
            f'Recordings can be grouped only by their folder: group = "folder", not "{group}".'
        )
    corpus = read_speech(files, stems, task or "framewise")
    for stem, record in zip(stems, corpus.records, strict=True):
        parents = stem.split("/")[:-1]
        record.split = next((SPLIT_NAMES[name] for name in parents if name in SPLIT_NAMES), None)
        record.group = "/".join(parents) if group else None
    labelled = {stem + suffix for stem in stems for suffix in SOUNDS}
    if bare := [name for name in files if name.endswith(SOUNDS) and name not in labelled]:
        corpus.notes.append(
            f"Recordings left out for having no .phn: {len(bare)}, such as {files[bare[0]].name}."
        )
    return corpus


def read_speech(files: dict[str, Path], stems: list[str], task: str) -> Corpus:
    if task not in ("framewise", "ctc"):
        raise OdysseyError(f"Recordings with phone labels serve the tasks framewise and ctc, not {task}.")
    sounds = []
    for stem in stems:
        if not (found := [files[stem + suffix] for suffix in SOUNDS if stem + suffix in files]):
            raise OdysseyError(f"{files[stem + '.phn']}: There is no recording of the same name beside it.")
        sounds.append(found[0])
    soundfile = _libraries()[0]
    with reading(sounds[0], soundfile.SoundFileError):
        rate = soundfile.info(sounds[0]).samplerate
    features = cached(f"mfcc 1 {version('kaldi-native-fbank')}", sounds, lambda path: features_of(path, rate))
    records = [
        _labelled(own, files[f"{stem}.phn"], rate, task) for stem, own in zip(stems, features, strict=True)
    ]
    notes = _coverage(records) if task == "framewise" else []
    return Corpus(
        task, records, notes=notes, codec=Codec(front_end="audio", sample_rate=rate, features=FEATURES)
    )


def _coverage(records: list[Record]) -> list[str]:
    labelled = [record.target != UNLABELLED for record in records]
    if not any(own[round(0.6 * len(own)) :].any() for own in labelled):
        raise OdysseyError(
            f"{records[0].place(0)}: In every file, the phones end long before the recording does. "
            "Are its times in samples, at the recording's own rate?"
        )
    share = 1 - np.concatenate(labelled).mean()
    return [f"{share:.0%} of the frames have no phone, and are not scored."] * bool(share > 0.05)


def _labelled(features: np.ndarray, path: Path, rate: int, task: str) -> Record:
    """A frame takes the phone that covers most of it, and is not scored if none touches it."""
    lines, spans, phones = _segments(path)
    if task == "ctc":
        return Record(features, phones, lambda label: f"{path}, line {lines[label]}")
    starts = np.arange(len(features))[:, None] * (rate * _STEP_MS // 1000)
    ends = starts + rate * _WINDOW_MS // 1000
    if len(features) and spans[-1, 0] > ends[-1, 0] + rate // 10:
        raise OdysseyError(f"{path}, line {lines[-1]}: The phone starts after the recording has ended.")
    # Only neighbours can overlap a frame, which keeps a long recording's cost linear.
    first = np.searchsorted(spans[:, 1], starts[:, 0], side="right")
    reach = np.searchsorted(spans[:, 0], ends[:, 0]) - first
    near = np.minimum(first[:, None] + np.arange(max(reach.max(initial=1), 1)), len(spans) - 1)
    overlaps = np.minimum(ends, spans[near, 1]) - np.maximum(starts, spans[near, 0])
    best, covered = np.take_along_axis(near, overlaps.argmax(axis=1)[:, None], 1)[:, 0], overlaps.max(1) > 0
    labels = np.where(covered, phones[best], UNLABELLED)
    return Record(features, labels, lambda frame: f"{path}, line {lines[best[frame] if len(best) else 0]}")


def _segments(path: Path) -> tuple[list[int], np.ndarray, np.ndarray]:
    with reading(path):
        rows = {n: line.split() for n, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1)}
    rows = {line: row for line, row in rows.items() if row and not row[0].startswith("#")}
    previous = 0
    for line, row in rows.items():
        if len(row) != 3 or not (row[0].isdecimal() and row[1].isdecimal()):
            raise OdysseyError(
                f"{path}, line {line}: Expected a start and an end, in samples, "
                f"and a phone: not '{' '.join(row)}'."
            )
        if not previous <= int(row[0]) <= int(row[1]):
            raise OdysseyError(f"{path}, line {line}: Its times run backwards.")
        previous = int(row[0])
    if not rows:
        raise OdysseyError(f"{path}: It has no phones.")
    table = np.array(list(rows.values()))
    return list(rows), table[:, :2].astype(int), table[:, 2]
