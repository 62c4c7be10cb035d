"""Parallel text and MNIST's files, from the disk to a model's predictions."""

import gzip

import numpy as np
import pytest

import odyssey
from odyssey import OdysseyError
from odyssey.datasets.numerals import spoken

NUMBERS = range(1, 100)
ENGLISH, GERMAN = ([" ".join(spoken(n)[side]) for n in NUMBERS] for side in (0, 1))


def pairs(folder, source=ENGLISH, target=GERMAN, end="\n", encoding="utf-8", **keys):
    for name, lines in (("a.en", source), ("a.de", target)):
        (folder / name).write_bytes((end.join(lines) + end).encode(encoding))
    return {"path": folder / "a.en", "path_target": folder / "a.de"} | keys


def read(keys):
    return odyssey.data({}, data=keys).dataset


@pytest.mark.parametrize(
    ("number", "english", "german"),
    [
        (1, "one", "eins"),
        (21, "twenty one", "ein und zwanzig"),
        (101_017, "one hundred one thousand seventeen", "ein hundert ein tausend siebzehn"),
        (760_001, "seven hundred sixty thousand one", "sieben hundert sechzig tausend eins"),
    ],
)
def test_numbers_in_words(number, english, german):
    assert spoken(number) == (english.split(), german.split())


def test_pairs_are_read_alike_however_they_are_saved(tmp_path):
    clean = read(pairs(tmp_path)).digest()
    spaced = [f" {line.replace(' ', '  ')}\t" for line in GERMAN]
    decomposed = [line.replace("ü", "u\u0308").replace(" ", "\u2028") for line in GERMAN]
    for options in [
        {"end": "\r\n", "encoding": "utf-8-sig"},
        {"target": [*spaced, "", ""]},
        {"target": decomposed},
        {"source": ["", "lone", *ENGLISH], "target": ["", "", *GERMAN]},
    ]:
        assert read(pairs(tmp_path, **options)).digest() == clean


def test_a_source_is_in_one_split_and_the_vocabulary_is_trainings(tmp_path):
    data = read(pairs(tmp_path, ENGLISH * 3, [f"{line} w{n}" for n, line in enumerate(GERMAN * 3)]))
    train, valid, test = ({e.inputs[e.target < 0].tobytes() for e in split} for split in data.splits.values())
    assert sum(len(split) for split in data.splits.values()) == 297
    assert sum(label[0] == "w" for label in data.codec.labels) == len(data.train)
    assert all(e.target[-2] == 1 for e in data.valid)
    assert len(train) + len(valid) + len(test) >= 90 and len(train) == len(data.train) / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": GERMAN[1:]}, "has 99 lines and .* has 98"),
        ({"path_target": None, "task": "translation"}, "give both data.path and data.path_target"),
        ({"target": [*GERMAN[:-1], "a " * 501]}, r"a.de, line 99: It has 501 tokens"),
        ({"encoding": "latin-1"}, "not UTF-8"),
        ({"window": 3}, "data.window does not apply"),
    ],
)
def test_bad_pairs_are_refused(tmp_path, options, message):
    with pytest.raises(OdysseyError, match=message):
        read({key: value for key, value in pairs(tmp_path, **options).items() if value is not None})


def test_the_reencoder_learns_to_translate(tmp_path):
    params = {
        "hidden_size": 16,
        "optimizer": "adam",
        "learning_rate": 0.02,
        "batch_size": 8,
        "init": "glorot",
    }
    study = {
        "trials": 1,
        "variants": ["Reencoder"],
        "stop": {"max_epochs": 60, "patience": 60},
        "params": params,
    }
    keys = pairs(tmp_path)
    keys |= {"valid": keys["path"], "valid_target": keys["path_target"]}
    keys |= {"test": keys["path"], "test_target": keys["path_target"]}
    run = odyssey.run(study, data=keys, out=tmp_path / "store", quiet=True)
    model = odyssey.load(run)
    assert np.mean(np.array(model.predict(ENGLISH)) == GERMAN) > 0.95
    assert odyssey.sample(model, prompt=" forty  two") == "zwei und vierzig"
    assert model("forty two").shape == (4, model.card.outputs)
    with pytest.raises(OdysseyError, match="No token of 'zwei'"):
        odyssey.sample(model, prompt="zwei")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.fixture
def mnist():
    rng = np.random.default_rng(0)
    return {
        f"{part}-{kind}-ubyte": rng.integers(top, size=(count, *shape), dtype=np.uint8)
        for part, count in (("train", 60), ("t10k", 10))
        for kind, top, shape in (("images-idx3", 256, (6, 5)), ("labels-idx1", 10, ()))
    }


def saved(folder, files, name=str, pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for file, array in files.items():
        (folder / name(file)).write_bytes(pack(idx(array)))
    return {"name": "mnist", "path": folder}


def test_mnist_is_read_from_its_files_as_people_keep_them(tmp_path, mnist, monkeypatch):
    data = read(saved(tmp_path / "plain", mnist))
    assert [len(split) for split in data.splits.values()] == [50, 10, 10]
    images = mnist["train-images-idx3-ubyte"]
    np.testing.assert_allclose(
        data.valid[0].inputs, (images[50] - images[:50].mean()) / images[:50].std(), atol=1e-6
    )
    assert [int(e.target) for e in data.test] == mnist["t10k-labels-idx1-ubyte"].tolist()
    assert data.description == "70 images of 6 x 5 pixels, in MNIST's format"
    dotted = saved(tmp_path / "dotted", mnist, lambda name: name.replace("-idx", ".idx"))
    saved(tmp_path / "mnist" / "MNIST" / "raw", mnist, "{}.gz".format, gzip.compress)
    monkeypatch.setenv("ODYSSEY_DATA", str(tmp_path))
    assert read(dotted).digest() == read({"name": "mnist"}).digest() == data.digest()
    with pytest.raises(OdysseyError, match="holds two sets"):
        read({"name": "mnist", "path": tmp_path})


@pytest.mark.parametrize(
    ("name", "pack", "message"),
    [
        (str, lambda content: content[:-1], "is damaged"),
        (str, lambda content: b"\0\0\x08\3" + b"\xff" * 12, "may have from 1 to"),
        (str, lambda content: b"<html>" * 9, "not an IDX file of images"),
        ("{}.gz".format, lambda content: gzip.compress(content)[:-20], "train-images-idx3-ubyte.gz: "),
        (str, lambda content: content[:-1] + b"\x63", "The label 99 is held out"),
        ("x{}".format, bytes, "has no file train-images"),
    ],
)
def test_bad_mnist_files_are_refused(tmp_path, mnist, name, pack, message):
    with pytest.raises(OdysseyError, match=message):
        read(saved(tmp_path, mnist, name, pack))


def test_mlxtends_images_are_split_within_each_class():
    data = read({"name": "mnist-5k"})
    counts = [np.bincount([e.target for e in split]).tolist() for split in data.splits.values()]
    assert (counts, data.image) == ([[300] * 10, [100] * 10, [100] * 10], (28, 28))
