"""A user's files: every format gives the same arrays, and every fault is named with its place."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import odyssey
from odyssey import OdysseyError
from odyssey.datasets.baselines import trivial_baseline

RNG = np.random.default_rng(0)
LENGTHS = RNG.integers(3, 8, 40)
X = [RNG.normal(50, 9, (length, 2)).round(2) for length in LENGTHS]
Y = [("run", "sit", "walk")[n % 3] for n in range(40)]
LONG = pd.DataFrame(
    [(n, t, *row, Y[n], f"p{n % 8}") for n, x in enumerate(X) for t, row in enumerate(x)],
    columns=["id", "step", "a", "b", "label", "person"],
)
KEYS = {"task": "classification", "sequence": "id", "time": "step", "target": "label"}
CSV = LONG.to_csv(index=False)


def read(**data):
    return odyssey.data({}, data=data).dataset


def saved(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.fixture(scope="module")
def clean():
    return read(task="classification", x=X, y=Y)


def test_it_is_split_by_class_and_scaled_on_training_alone(clean):
    assert clean.codec.labels == ["run", "sit", "walk"]
    assert [np.bincount([e.target for e in split]).tolist() for split in (clean.valid, clean.test)] == [
        [2] * 3
    ] * 2
    pooled = np.concatenate([example.inputs for example in clean.train])
    np.testing.assert_allclose([pooled.mean(axis=0), pooled.std(axis=0) - 1], 0, atol=1e-5)
    raw = {x.tobytes(): y for x, y in zip(X, Y, strict=True)}
    for example in clean.test:
        restored = (example.inputs * np.array([clean.codec.scale]) + clean.codec.mean).round(2)
        assert raw[restored.tobytes()] == clean.codec.labels[example.target]
    assert trivial_baseline(clean).test == pytest.approx(2 / 3)


def test_every_format_gives_the_same_arrays(clean, tmp_path):
    lists = pd.DataFrame({"a": [x[:, 0] for x in X], "b": [list(x[:, 1]) for x in X], "label": Y})
    LONG.sample(frac=1, random_state=0).to_parquet(tmp_path / "long.parquet")
    lists.to_parquet(tmp_path / "lists.parquet")
    lists.to_csv(tmp_path / "lists.csv")
    nested = pd.DataFrame({"frames": [x.tolist() for x in X], "label": Y})
    nested.to_csv(tmp_path / "nested.csv", index=False)
    padded = np.stack([np.pad(x, [(0, 7 - len(x)), (0, 0)], constant_values=np.nan) for x in X])
    np.savez(tmp_path / "padded.npz", X=padded, y=Y, lengths=LENGTHS)
    np.savez(tmp_path / "joined.npz", inputs=np.concatenate(X), labels=np.array(Y, bytes), lengths=LENGTHS)
    rows = [":".join([*(",".join(map(str, column)) for column in x.T), y]) for x, y in zip(X, Y, strict=True)]
    saved(
        tmp_path / "a.ts", "\r\n".join(["\ufeff# note", "@CLASSLABEL True run sit walk", "@data", "", *rows])
    )
    wide = {"task": "classification", "target": "label"}
    for keys in [
        KEYS | {"table": LONG},
        KEYS | {"path": tmp_path / "long.parquet"},
        wide | {"table": nested},
        wide | {"table": nested.assign(frames=X)},
        *(wide | {"path": tmp_path / name} for name in ("lists.parquet", "lists.csv", "nested.csv")),
        *({"task": "classification", "path": tmp_path / name} for name in ("padded.npz", "joined.npz")),
        {"path": tmp_path / "a.ts"},
    ]:
        assert read(**keys).digest() == clean.digest(), keys.get("path")


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        LONG.to_csv(),
        LONG.rename_axis("row").to_csv(),
        LONG.to_csv(sep=";", decimal=",", index=False),
        "\ufeffMy export\r\n\r\n" + CSV.replace("\n", "\r\n\r\n") + "Source: the lab\r\n",
        LONG.iloc[::-1, ::-1].rename(columns=str.upper).to_csv(sep="\t", index=False),
        LONG.assign(a=LONG.a.map("${:,.2f}".format)).to_csv(index=False).replace("p0", "p0\0"),
        CSV.replace(",", " , ").replace("walk", "Walk", 2),
        LONG.assign(label=LONG.label.where(LONG.step == 0)).to_csv(index=False),
    ],
    ids=["plain", "index", "counter", "semicolons", "windows", "reversed", "prices", "typed", "label once"],
)
def test_a_csv_as_people_save_it(clean, tmp_path, text):
    assert read(path=saved(tmp_path / "a.csv", text), **KEYS).digest() == clean.digest()


def changed(line, column, value):
    rows = [row.split(",") for row in CSV.splitlines()]
    rows[line - 1][list(LONG).index(column)] = value
    return "\n".join(map(",".join, rows))


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (changed(9, "b", ""), {}, "line 9: The value of b is missing"),
        ("\n\n" + changed(9, "a", "N/A"), {}, "line 11: The value of a is missing"),
        (changed(9, "a", "inf"), {}, "line 9: The value of a is infinite"),
        (changed(9, "a", "12 kg"), {}, "line 9: '12 kg' in column 'a' is not a number"),
        (changed(9, "id", ""), {}, "line 9: The value of id is missing"),
        (changed(3, "label", "sit"), {}, "line 3: label is 'sit', but 'run' in line 2 .* \"framewise\""),
        (changed(3, "step", "0"), {}, "line 3: step is 0, as it is in line 2"),
        (CSV, {"target": "lable"}, "Did you mean 'label'"),
        (CSV, {"sequence": None}, "data.sequence"),
        (CSV, {"inputs": ["a", "label"]}, "cannot be an input too"),
        (CSV, {"task": "regression"}, "line 2: 'run' in column 'label' is not a number"),
        (CSV, {"task": "ctc"}, r"line \d+: CTC needs 4 frames for these 4 labels.* has 3"),
        (CSV, {"task": "next-frame", "target": None}, "line 2: a is 48.84.*0 or 1"),
        (CSV, {"length": 5}, "data.length does not apply to a table"),
        (CSV, {"target": "id", "inputs": ["a"]}, "Is the target a class"),
        (CSV.splitlines()[0], {}, "no rows"),
    ],
    ids=lambda value: "" if isinstance(value, dict) or "\n" in value else value,
)
def test_a_fault_in_a_table_is_named(tmp_path, text, keys, message):
    keys = {key: value for key, value in (KEYS | keys).items() if value}
    with pytest.raises(OdysseyError, match=message):
        read(path=saved(tmp_path / "a.csv", text), **keys)


def test_faults_in_lists_arrays_and_ts_files_are_named(tmp_path):
    ragged = pd.DataFrame({"a": [[1, 2], [1, 2]], "b": [[1, 2], [1]], "label": [0, 1]})
    gap = ragged.assign(b=[[1, 2], [1, None]])
    np.savez(tmp_path / "pickled.npz", x=np.array(X, object), y=Y)
    header = "@classLabel true a b\n@data\n1,2:3,4:a\n"
    for keys, message in [
        ({"table": ragged, "target": "label"}, "row 2: b has 1 steps, but a has 2"),
        ({"table": gap, "target": "label"}, "row 2, step 2: The value of b is missing"),
        ({"x": [*X[:5], X[5][:, :1]], "y": Y[:6]}, r"x\[5\]: It has 1 channels"),
        ({"x": [X[0], np.array([[1, 2], [3, np.nan]])], "y": Y[:2]}, r"x\[1\]\[1\]: .* channel 2 is missing"),
        ({"x": X, "y": Y[1:]}, "x has 40 sequences, but y has 39"),
        ({"x": X, "y": [None, *Y[1:]]}, r"x\[0\]: The value of the target is missing"),
        ({"path": tmp_path / "pickled.npz"}, "A pickle can run code"),
        ({"path": saved(tmp_path / "1.ts", header + "1,2:3:b")}, "line 4: Channel 2 has 1 values"),
        (
            {"path": saved(tmp_path / "2.ts", header + "1,?:3,4:b")},
            "line 4: The value of channel 1 is missing",
        ),
        ({"path": saved(tmp_path / "3.ts", header + "1,2:3,4:c")}, "line 4: The label 'c' is not among"),
    ]:
        with pytest.raises(OdysseyError, match=message):
            read(task="classification", **keys)


def test_given_splits_are_used_and_an_unseen_label_is_caught(tmp_path):
    table = LONG.assign(Split=np.select([LONG.id < 20, LONG.id < 25], ["Training", "dev"], "TEST"))
    given = read(table=table, **KEYS)
    assert [len(split) for split in given.splits.values()] == [20, 5, 15]
    files = {key: tmp_path / f"{key}.csv" for key in ("path", "valid", "test")}
    for file, (_, part) in zip(files.values(), table.groupby("Split", sort=False), strict=True):
        part.drop(columns="Split").to_csv(file, index=False)
    assert read(**files, **KEYS).digest() == given.digest()
    carved = read(path=files["path"], test=files["test"], **KEYS)
    assert [len(split) for split in carved.splits.values()] == [17, 3, 15]
    files["test"].write_text(files["test"].read_text().replace("sit", "sat"))
    with pytest.raises(
        OdysseyError, match=r"test.csv, line 2: The label 'sat' is in the test split, but never"
    ):
        read(**files, **KEYS)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5)), min_size=30, max_size=60), st.booleans())
def test_no_group_is_in_two_splits_and_training_has_every_label(rows, grouped):
    groups, labels = np.array([*rows, *((n, label) for n in range(10) for label in (0, 1))]).T
    keys = {"x": groups[:, None, None], "y": labels, "scale": False} | ({"group": groups} if grouped else {})
    try:
        data = read(task="classification", **keys)
    except OdysseyError as error:
        assert grouped and "held out" in str(error)
        return
    assert sum(map(len, data.splits.values())) == len(labels)
    assert {data.codec.labels[example.target] for example in data.train} == set(labels)
    members = [{example.inputs.item() for example in split} for split in data.splits.values()]
    assert not grouped or sum(map(len, members)) == 10


def test_transcripts_keep_their_zeros_and_their_case(tmp_path):
    table = LONG.assign(label=[("01", "aA", "0")[n % 3] for n in LONG.id])
    data = read(path=saved(tmp_path / "a.csv", table.to_csv()), **KEYS | {"task": "ctc"})
    assert {"".join(data.codec.labels[n] for n in example.target) for example in data.train} == {
        "01",
        "aA",
        "0",
    }
    assert data.outputs == 5


def test_text_as_an_input_is_one_hot():
    data = read(table=LONG, inputs=["a", "person"], **KEYS)
    assert data.inputs == 9
    assert all((example.inputs[:, 1:].sum(axis=1) == 1).all() for example in data.train)


DAYS = pd.date_range("2021-01-01", periods=200)
SERIES = pd.DataFrame(
    {
        "day": DAYS,
        "sales": (np.arange(200) + RNG.normal(0, 1, 200)).round(1),
        "rain": RNG.random(200).round(2),
    }
)
FORECAST = {"task": "forecast", "time": "day", "target": "sales"}


def test_a_series_is_split_in_time_and_each_step_is_scored_once():
    data = read(table=SERIES, **FORECAST)
    changes = np.diff(SERIES.sales)
    for split, expected in zip(data.splits.values(), np.split(changes, [139, 169]), strict=True):
        targets = np.concatenate([example.target[:, 0] for example in split])
        np.testing.assert_allclose(targets[~np.isnan(targets)] * data.codec.target_scale, expected, atol=1e-5)
    assert all(np.isnan(example.target[:12]).all() for example in data.test)
    assert trivial_baseline(data).test == pytest.approx(np.sqrt(np.mean(changes[169:] ** 2)))
    assert (data.codec.levels, data.codec.changes) == ([1], [0])


def test_the_future_does_not_reach_training():
    future = SERIES.assign(
        sales=SERIES.sales.where(SERIES.index < 140, 1e6), rain=SERIES.rain.where(SERIES.index < 140, -5)
    )
    first, second = (read(table=table, **FORECAST) for table in (SERIES, future))
    assert first.codec == second.codec
    np.testing.assert_equal(first.train, second.train)
    with pytest.raises(OdysseyError, match=r"row 51: A train row comes later in time than a test row"):
        read(table=SERIES.assign(split=["test"] * 50 + ["train"] * 150), **FORECAST)
    with pytest.raises(OdysseyError, match="bidirectional network would simply read"):
        odyssey.run(
            {"params": {"bidirectional": {"choices": [False, True]}}}, data=FORECAST | {"table": SERIES}
        )


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%-m/%-d/%y",
        "%d.%m.%Y %H:%M",
        "%b %-d, %Y",
        "%d-%b-%y",
        "%d%b%Y",
        "%d%m%Y",
        "%G-W%V-%u",
        "%y/%m/%d",
        "%d/%m/%y",
        "%Y%m%d",
        "%Y/%m/%d %I:%M %p",
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%A, %d %B %Y",
    ],
)
def test_dates_in_any_spelling_and_order(tmp_path, form):
    text = SERIES.sample(frac=1, random_state=0).to_csv(index=False, date_format=form)
    assert (
        read(path=saved(tmp_path / "a.csv", text), **FORECAST).digest()
        == read(table=SERIES, **FORECAST).digest()
    )


def test_a_date_that_is_ambiguous_or_alone_is_named(tmp_path):
    early = SERIES[SERIES.day.dt.day <= 12]
    in_order = saved(tmp_path / "a.csv", early.to_csv(index=False, date_format="%d/%m/%Y"))
    assert read(path=in_order, **FORECAST).digest() == read(table=early, **FORECAST).digest()
    lines = SERIES.to_csv(index=False).splitlines()
    for text, message in [
        (early.sample(frac=1, random_state=0).to_csv(date_format="%d/%m/%Y"), "its day or its month first"),
        ("\n".join([*lines[:9], "2021-01-09,,", *lines[10:]]), "line 10: The value of sales is missing"),
        ("\n".join([*lines[:9], "2021-02-30,1,1", *lines[10:]]), "line 10: In column 'day', '2021-02-30'"),
    ]:
        with pytest.raises(OdysseyError, match=message):
            read(path=saved(tmp_path / "b.csv", text), **FORECAST)


@pytest.mark.parametrize("first", ["1960", "1990"])
@pytest.mark.parametrize("form", ["%b-%y", "%y-%b", "%m/%y", "%m/%d/%y", "%m.%Y", "%m%Y", "%YM%m", "%B %Y"])
def test_months_keep_their_order_across_a_century(tmp_path, first, form):
    months = SERIES.assign(day=pd.date_range(first, periods=200, freq="MS"))
    file = saved(
        tmp_path / "a.csv", months.sample(frac=1, random_state=0).to_csv(index=False, date_format=form)
    )
    assert read(path=file, **FORECAST).digest() == read(table=months, **FORECAST).digest()


def test_a_series_in_every_shape(tmp_path):
    clean, unnamed = read(table=SERIES, **FORECAST), SERIES.set_index("day").rename_axis(None)
    night = pd.date_range("2020-01-01 22:00", periods=200, freq="min").strftime("%I:%M %p")
    files = {key: tmp_path / f"{key}.csv" for key in ("path", "valid", "test")}
    for file, rows in zip(files.values(), np.s_[:140, 140:170, 170:], strict=True):
        SERIES[rows].to_csv(file, index=False)
    titled = "Station,Berlin,DE\n" + SERIES.to_csv(index=False) + "Total,9,9\nAverage,1,1\n"
    for keys in [
        files,
        {"path": saved(tmp_path / "a.csv", unnamed[::-1].to_csv()), "time": "index"},
        {"path": saved(tmp_path / "b.csv", titled)},
        {"path": saved(tmp_path / "c.csv", SERIES.assign(day=night).to_csv())},
        {"path": saved(tmp_path / "d.csv", SERIES.assign(day=17 * 10**17 + 100 * SERIES.index).to_csv())},
        {"table": SERIES.assign(day=SERIES.day.dt.to_period())},
    ]:
        assert read(**FORECAST | keys).digest() == clean.digest()

    alone = {"task": "forecast", "target": "sales"}
    thousands = "t;sales\n" + "".join(f"{n};{n:,}\n".replace(",", ".") for n in range(950, 1050))
    for keys, message in [
        (FORECAST | {"path": files["valid"], "test": files["path"]}, "Held-out rows must come later"),
        (alone | {"table": unnamed[::-1]}, 'backwards in time. Add time = "index"'),
        (
            alone
            | {"path": saved(tmp_path / "e.csv", SERIES.sales.where(SERIES.index != 5).to_csv(index=False))},
            "line 7: .* missing",
        ),
        (alone | {"path": saved(tmp_path / "f.csv", thousands)}, "1.000 could have decimals or thousands"),
        ({"task": "forecast", "x": np.ma.masked_less(np.arange(99.0), 1)}, "is missing"),
        ({"task": "forecast", "x": np.arange(99), "split": ["train", "test"]}, "99 steps, but 2 splits"),
    ]:
        with pytest.raises(OdysseyError, match=message):
            read(**keys)


def test_labels_that_only_pad_are_no_class():
    x, y = RNG.normal(size=(20, 5, 1)), np.tile([0, 1, 0, -1, -1], (20, 1))
    assert (
        read(task="framewise", x=x, y=y).digest() == read(task="framewise", x=x[:, :3], y=y[:, :3]).digest()
    )
    assert read(task="framewise", x=x, y=y[:, ::-1]).codec.labels == [-1, 0, 1]
    assert "copies of training ones" in read(task="framewise", x=x * 0, y=y).notes[-1]


def test_text(tmp_path):
    text = "to be, or not to bé\n" * 10
    data = read(path=saved(tmp_path / "a.txt", text))
    (train,), _, (test,) = data.splits.values()
    assert "".join(data.codec.labels[n] for n in train.inputs) == text[:179]
    assert "".join(data.codec.labels[n] for n in test.target) == text[191:]
    assert (
        read(
            path=saved(tmp_path / "b.txt", "\ufeff" + text.replace("\n", "\r\n").replace("é", "e\u0301"))
        ).digest()
        == data.digest()
    )
    with pytest.raises(OdysseyError, match=r"c.txt, line 2: The character 'x' is not in the training text"):
        read(path=tmp_path / "a.txt", test=saved(tmp_path / "c.txt", "to\nbox"))


def test_the_generated_tasks_have_the_right_answers():
    def examples(name, length):
        data = read(name=name, length=length, sequences=300)
        every = [example for split in data.splits.values() for example in split]
        assert len({example.inputs.tobytes() for example in every}) == len(every) > 50
        return every

    for inputs, target in examples("adding", 10):
        assert (inputs[:, 1].sum(), inputs[inputs[:, 1] == 1, 0].sum()) == pytest.approx((2, target[0] + 1))
    for inputs, target in examples("addition", 3):
        first, second, total = (
            int("".join(map(str, part))) for part in (inputs[:3], inputs[4:7], target[7:])
        )
        assert first + second == total
    for name, wait in (("copying", 10), ("memorisation", 0)):
        for inputs, target in examples(name, 10):
            assert target.tolist() == [-1] * (10 + wait) + inputs[:10].tolist()
            assert len(set(inputs[-10:])) == 1
    assert all(inputs.sum() % 2 == target for inputs, target in examples("parity", 6))


def test_trivial_baselines_match_the_known_ones(real_data):
    assert trivial_baseline(read(name="jsb")).test == pytest.approx(11.09, abs=0.005)
    assert trivial_baseline(read(name="adding")).test ** 2 == pytest.approx(1 / 6, rel=0.1)
    vowels = read(name="vowels")
    assert (len(vowels.train) + len(vowels.valid), len(vowels.test), vowels.inputs) == (270, 370, 12)
    assert read(path=real_data / "japanese_vowels" / "JapaneseVowels_TRAIN.ts").digest() == vowels.digest()
