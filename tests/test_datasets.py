import hashlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pooch
import pytest
from helpers import piano_rolls

from odyssey import OdysseyError
from odyssey.datasets.catalogue import fetch, load_data
from odyssey.datasets.choice import DataChoice

CONTENT = b"some notes"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def test_digits_are_split_evenly_and_scaled_on_the_training_part():
    digits = load_data(DataChoice(name="digits"))
    splits = digits.train, digits.valid, digits.test
    assert [len(split) for split in splits] == [1079, 359, 359]
    assert len({example.inputs.tobytes() for split in splits for example in split}) == 1797
    assert all(np.ptp(np.bincount([example.target for example in split])) <= 6 for split in splits)
    pixels = np.array([example.inputs for example in digits.train])
    assert pixels.shape[1:] == (16, 4)
    assert (pixels.mean(), pixels.std()) == pytest.approx((0, 1), abs=1e-4)


def test_the_digest_sees_one_changed_note():
    data = piano_rolls([3, 4])
    assert data.digest() == piano_rolls([3, 4]).digest()
    data.test[1].target[-1, 0] ^= 1
    assert data.digest() != piano_rolls([3, 4]).digest()


@pytest.mark.parametrize(
    ("name", "pieces", "frames"),
    [
        ("jsb", [229, 76, 77], [13_807, 4_602, 4_725]),
        ("nottingham", [694, 173, 170], [176_561, 45_513, 44_463]),
        ("musedata", [524, 135, 124], [245_202, 82_755, 64_339]),
        ("piano-midi", [87, 12, 25], [75_911, 8_540, 19_036]),
    ],
)
def test_piano_rolls_have_their_published_sizes(real_data, name, pieces, frames):
    data = load_data(DataChoice(name=name))
    splits = data.train, data.valid, data.test
    assert [len(split) for split in splits] == pieces
    assert [sum(len(example.inputs) + 1 for example in split) for split in splits] == frames


def test_jsb_matches_an_independent_copy(real_data):
    copy = real_data / "music" / "jsb-chorales-quarter.json"
    if not copy.exists():
        pytest.skip(f"ODYSSEY_DATA has no music/{copy.name}")
    data = load_data(DataChoice(name="jsb"))
    assert data.inputs == data.outputs == 54
    for example, piece in zip(data.test, json.loads(copy.read_text())["test"], strict=True):
        assert [set(np.flatnonzero(frame) + 43) for frame in example.inputs] == list(map(set, piece[:-1]))
        assert [set(np.flatnonzero(frame) + 43) for frame in example.target] == list(map(set, piece[1:]))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a file on this machine, with an empty download cache."""
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("ODYSSEY_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "a.mat").write_bytes(CONTENT)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        http.url = f"http://127.0.0.1:{http.server_port}/a.mat"
        yield http
        http.shutdown()


def go_offline(server):
    server.shutdown()
    server.server_close()


def test_a_file_is_downloaded_once(server):
    path = fetch("music/a.mat", SHA256, server.url)
    go_offline(server)
    assert fetch("music/a.mat", SHA256, server.url) == path
    assert path.read_bytes() == CONTENT


def test_a_wrong_download_is_refused_and_not_kept(server, tmp_path):
    with pytest.raises(OdysseyError, match="does not match its sha256"):
        fetch("music/a.mat", "0" * 64, server.url)
    assert not list((tmp_path / "cache").rglob("*.mat"))


def test_offline_it_says_what_to_put_where_and_then_checks_it(server, tmp_path):
    go_offline(server)
    own = tmp_path / "own" / "music" / "a.mat"
    with pytest.raises(OdysseyError) as error:
        fetch("music/a.mat", SHA256, server.url)
    assert f"Get it from {server.url} and save it as {own}" in str(error.value)
    own.parent.mkdir(parents=True)
    own.write_bytes(b"other notes")
    with pytest.raises(OdysseyError, match="not the expected file"):
        fetch("music/a.mat", SHA256, server.url)
    own.write_bytes(CONTENT)
    assert fetch("music/a.mat", SHA256, server.url) == own
