"""Speech and ink: their features, and the loaders of the two licensed corpora."""

import shutil

import numpy as np
import pytest
import soundfile
from corpora import write_iam, write_timit
from scipy.fft import dct

import odyssey
from odyssey import OdysseyError
from odyssey.datasets.readers import audio, iam
from odyssey.datasets.readers.ink import ink_features, pen_digits


def read(**data):
    return odyssey.data({"data": data}).dataset


def unscaled(dataset, example):
    return example.inputs * np.array([dataset.codec.scale]) + dataset.codec.mean


@pytest.fixture(scope="module")
def digits(real_data):
    return pen_digits(real_data / "pendigits" / "pendigits.parquet")


def test_mfccs_match_the_textbook_in_float64(real_data):
    path = real_data / "arctic" / "arctic_a0001.wav"
    frames = np.lib.stride_tricks.sliding_window_view(soundfile.read(path)[0] * 2**15, 400)[::160]
    frames = frames - frames.mean(axis=1, keepdims=True)
    emphasised = frames - 0.97 * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(np.fft.rfft(emphasised * np.hamming(400), 512)) ** 2
    mels = 1127 * np.log1p(np.r_[20, 8000, np.fft.rfftfreq(512, 1 / 16000)] / 700)
    edges = np.linspace(*mels[:2], 28)
    filters = np.array([np.interp(mels[2:], edges[n : n + 3], [0, 1, 0]) for n in range(26)])
    static = dct(np.log(power @ filters.T), norm="ortho")[:, :13] * (
        1 + 11 * np.sin(np.pi * np.arange(13) / 22)
    )
    static[:, 0] = np.log((frames**2).sum(axis=1))
    ours = audio.features_of(path, 16000)
    np.testing.assert_allclose(ours[:, :13], static, atol=5e-3)
    np.testing.assert_allclose(ours[100, 13:], np.polyfit(range(5), ours[98:103, :26], 1)[0], atol=1e-4)


def test_arctic_has_its_known_size(real_data):
    data = read(name="arctic")
    assert sum(len(e.inputs) for split in data.splits.values() for e in split) == 14_812
    assert (data.inputs, data.outputs) == (39, 39)


def test_timit(real_data, tmp_path, monkeypatch):
    used = write_timit(tmp_path / "upper" / "TIMIT", real_data / "arctic")
    data = read(name="timit", path=tmp_path / "upper")
    assert [len(split) for split in data.splits.values()] == [4, 2, 2]
    assert (data.task, data.inputs, data.outputs) == ("framewise", 39, 61)
    pooled = np.concatenate([example.inputs for example in data.train])
    np.testing.assert_allclose([pooled.mean(axis=0), pooled.std(axis=0) - 1], 0, atol=1e-4)
    for name, split in data.splits.items():
        for example, source in zip(split, used[name], strict=True):
            np.testing.assert_allclose(unscaled(data, example), audio.features_of(source, 16000), atol=1e-4)
            by_sample = np.full(10**5, -1)
            for number, line in enumerate(lines := source.with_suffix(".phn").read_text().splitlines()[1:-1]):
                by_sample[slice(*map(int, line.split()[:2]))] = number
            for frame, label in enumerate(example.target):
                heard = [number for number in by_sample[160 * frame :][:400] if number >= 0]
                expected = (
                    lines[np.bincount(heard).argmax()].split()[2].replace("pau", "h#") if heard else None
                )
                assert (data.codec.labels[label] if label >= 0 else None) == expected

    write_timit(tmp_path / "lower", real_data / "arctic", str.lower)
    assert read(name="timit", path=tmp_path / "lower").digest() == data.digest()
    monkeypatch.setattr(audio, "mfcc", lambda *_: pytest.fail("not cached"))
    assert read(name="timit", path=tmp_path / "lower").digest() == data.digest()
    monkeypatch.undo()
    shutil.copy(used["train"][0], tmp_path / "lower/test/dr1/mdab0/sx37.wav")
    shutil.copy(used["train"][0].with_suffix(".phn"), tmp_path / "lower/test/dr1/mdab0/sx37.phn")
    assert len(read(name="timit", path=tmp_path / "lower").test[1].inputs) == len(data.train[0].inputs)
    shutil.rmtree(tmp_path / "lower" / "test")
    with pytest.raises(OdysseyError, match=r"not a whole TIMIT.*4 to train, 0 to validate"):
        read(name="timit", path=tmp_path / "lower")


def test_ink_features_by_hand():
    strokes = [np.array([[0, 0, 5.0], [1, 1, 5.1], [2, 4, 5.2]]), np.array([[9, 9, 7.0], [8, 6, 7.5]])]
    np.testing.assert_allclose(
        ink_features(strokes), [[0, 0, 0, 0], [2, 4, 0.2, 1], [6, 2, 0.5, 1]], atol=1e-6
    )


def test_iam(digits, tmp_path):
    written = write_iam(tmp_path, digits)
    data = read(name="iam", path=tmp_path)
    assert [len(split) for split in data.splits.values()] == [6, 6, 3]
    assert (data.task, data.inputs, data.outputs) == ("ctc", 4, 82)
    for example, (strokes, text) in zip(data.test, written["a02-000"], strict=True):
        assert "".join(data.codec.labels[n] for n in example.target) == text
        np.testing.assert_allclose(unscaled(data, example), ink_features(strokes), atol=1e-4)
        assert np.diff(unscaled(data, example)[:2, 2]) == pytest.approx(0.02, abs=1e-4)

    labels = tmp_path / "ascii/d04/d04-081/d04-081.txt"
    labels.write_bytes(labels.read_bytes() + b"a line too many")
    shorter = read(name="iam", path=tmp_path)
    assert len(shorter.train) == 3
    assert "d04-081" in shorter.notes[0]
    (tmp_path / "lineStrokes/a02/a02-000/a02-000-02.xml").write_text("<WhiteboardCaptureSession>")
    with pytest.raises(OdysseyError, match=r"a02-000-02\.xml: no element found: line 1"):
        read(name="iam", path=tmp_path)


@pytest.mark.parametrize("study", ["timit", "iam"])
def test_the_papers_studies_run_and_their_models_read_the_files(real_data, digits, tmp_path, study):
    with pytest.raises(OdysseyError, match="not downloaded for you"):
        odyssey.data(study, set={"data.path": tmp_path / "nowhere"})
    if study == "timit":
        write_timit(tmp_path / study, real_data / "arctic")
        files = sorted((tmp_path / study / "TEST/DR1/MDAB0").glob("S[IX]*.WAV"))
    else:
        write_iam(tmp_path / study, digits)
        files = sorted((tmp_path / study / "lineStrokes/a02/a02-000").iterdir())
    changes = {"data.path": tmp_path / study, "stop.max_epochs": 2, "params.hidden_size": 8}
    model = odyssey.load(
        odyssey.run(study, out=tmp_path / "out", variants="V", trials=1, set=changes, quiet=True)
    )
    for encoded, example in zip(
        model.encode(files), odyssey.data(study, set=changes).dataset.test, strict=True
    ):
        np.testing.assert_array_equal(encoded, example.inputs)
    raw = soundfile.read(files[0])[0] if study == "timit" else iam.read_strokes(files[0])
    np.testing.assert_allclose(model(raw), model(files[0]), atol=1e-6)


def test_pen_strings_use_every_digit_once(real_data):
    data = read(name="pen-strings")
    counts = [sum(len(example.target) for example in split) for split in data.splits.values()]
    assert (sum(counts[:2]), counts[2]) == (7494, 3498)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("0 0.5 a\n", "line 1: Expected a start and an end, in samples"),
        ("0 900 a\n\n800 700 b\n", "line 3: Its times run backwards"),
        ("0 9000000 a\n9000000 9900000 b\n", "line 2: The phone starts after the recording has ended"),
        ("0 4000 a\n4000 8000 b\n", "Are its times in samples"),
    ],
)
def test_a_faulty_label_file_is_named(tmp_path, labels, message):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, 16000), 16000)
    (tmp_path / "a.phn").write_text(labels)
    with pytest.raises(OdysseyError, match=rf"a\.phn.*{message}"):
        read(path=tmp_path)
