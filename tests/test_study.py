"""Study files, and the trials that they stand for."""

import numpy as np
import pytest
from helpers import PAPER_RANGES, ROLLS, TINY_STUDY, VARIANTS, made_up_store
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import odyssey
from odyssey import OdysseyError
from odyssey.search.planning import plan
from odyssey.search.study import parse_study
from odyssey.search.study_file import bundled_studies, load_study
from odyssey.search.trials import rows
from odyssey.space import Range


def trials(**table):
    return plan(parse_study({"name": "s", "variants": ["V"], "params": PAPER_RANGES} | table), ROLLS)


def drawn(planned, setting):
    return np.array([getattr(trial.settings, setting) for trial in planned])


def test_the_bundled_studies():
    assert {"jsb", "timit", "iam", "quickstart"} <= {load_study(name).name for name in bundled_studies()}
    jsb = load_study("jsb")
    assert ([v.name for v in jsb.variants], jsb.trials) == (VARIANTS, 200)
    assert (jsb.stop.max_epochs, jsb.stop.patience) == (150, 15)
    assert jsb.params == parse_study({"name": "s", "params": PAPER_RANGES}).params
    assert len(plan(load_study("quickstart"), ROLLS)) == 180


def test_draws_follow_the_papers_distributions():
    planned = trials(trials=600)
    for values, low, high in [
        (np.log(drawn(planned, "learning_rate")), np.log(1e-6), np.log(1e-2)),
        (np.log(1 - drawn(planned, "momentum")), np.log(0.01), 0),
        (np.log(drawn(planned, "hidden_size")), np.log(19.5), np.log(200.5)),
        (drawn(planned, "input_noise"), 0, 1),
    ]:
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 0.001
    assert abs(stats.spearmanr(drawn(planned, "learning_rate"), drawn(planned, "momentum"))[0]) < 0.15


@pytest.mark.parametrize("sampler", ["random", "qmc"])
def test_a_trial_depends_on_its_key_alone(sampler):
    few = trials(trials=3, sampler=sampler)
    own_range = {"name": "biased", "base": "V", "forget_bias": {"low": 0, "high": 2}}
    reordered = dict(reversed(PAPER_RANGES.items()))
    many = trials(trials=9, sampler=sampler, variants=["NP", own_range, "V"], params=reordered)
    assert few == [trial for trial in many if trial.variant == "V"][:3]
    assert len({trial.seeds for trial in many}) == len(many)
    assert few[0].settings != trials(trials=1, sampler=sampler, seed=1)[0].settings


@pytest.mark.parametrize("sampler", ["random", "qmc"])
@pytest.mark.parametrize("paired", [True, False])
def test_variants_share_their_draws_only_if_paired(sampler, paired):
    rates = drawn(trials(trials=4, variants=["V", "NP"], paired=paired, sampler=sampler), "learning_rate")
    assert len(set(rates)) == (4 if paired else 8)
    assert (rates[:4] == rates[4:]).all() == paired


def test_qmc_puts_one_draw_in_each_stratum():
    params = {"input_noise": {"low": 0, "high": 1}, "optimizer": {"choices": ["nesterov", "adam"]}}
    planned = trials(trials=16, sampler="qmc", params=params)
    assert sorted((drawn(planned, "input_noise") * 16).astype(int)) == list(range(16))
    assert (drawn(planned, "optimizer") == "adam").sum() == 8


def test_each_is_crossed_with_the_variants():
    planned = trials(trials=2, variants=["V", "NP"], params=PAPER_RANGES | {"batch_size": {"each": [1, 8]}})
    assert {trial.key for trial in planned} == {
        (v, b, n) for v in ("V", "NP") for b in (1, 8) for n in (0, 1)
    }
    assert all(trial.settings.batch_size == trial.key[1] for trial in planned)
    assert len(set(drawn(planned, "learning_rate"))) == 2


def test_a_setting_that_a_variant_lacks_is_null():
    planned = trials(trials=1, variants=["V", {"name": "V1", "base": "V", "forget_bias": 1}, "NFG", "CIFG"])
    assert [rows("s", trial, "")[0]["forget_bias"] for trial in planned] == [0.0, 1.0, None, None]


def test_integer_ends_are_drawn_as_often_as_the_middle():
    values = [Range(low=1, high=4).at(quantile) for quantile in (np.arange(400) + 0.5) / 400]
    assert np.bincount(values).tolist() == [0, 100, 100, 100, 100]


@given(
    st.sampled_from(["linear", "log", "log-complement"]),
    st.floats(1e-6, 0.4),
    st.floats(0.5, 0.999),
    st.floats(0, 1),
)
def test_quantile_inverts_at(scale, low, high, quantile):
    span = Range(low=low, high=high, scale=scale)
    assert low <= span.at(quantile) <= high
    assert span.quantile(span.at(quantile)) == pytest.approx(quantile, abs=1e-9)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY_STUDY)
    return tmp_path / "tiny.toml"


def test_changes_from_the_command_line(file):
    changes = ["stop.max_epochs=5", "params.optimizer=adam", "params.learning_rate.high = 1"]
    study = load_study(file, trials=7, variants="NFG, CIFG+NP", changes=changes)
    assert (study.trials, study.stop.max_epochs, study.params["optimizer"]) == (7, 5, "adam")
    assert [variant.name for variant in study.variants] == ["NFG", "CIFG+NP"]
    assert study.params["learning_rate"].high == 1.0
    assert load_study(file, changes={"stop.max_epochs": 5}).stop == study.stop
    assert parse_study(study.to_dict()) == study


def test_a_file_saved_on_windows_is_the_same_study(file):
    clean = load_study(file)
    file.write_bytes(TINY_STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_study(file) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("trails=3", "Unknown key 'trails'. Did you mean 'trials'"),
        ("stop.max_epoch=3", "stop: Unknown key 'max_epoch'. Did you mean 'max_epochs'"),
        ("params.lerning_rate=0.1", "Did you mean 'learning_rate'"),
        ("params.Momentum={low=0, high=0.9}", "Did you mean 'momentum'"),
        ("params.momentum={low=0, hihg=0.9}", "Did you mean 'high'"),
        ("params.optimizer={choises=['adam']}", "Did you mean 'choices'"),
        ("params.patience=3", r"'patience' belongs under \[stop\]"),
        ("params.momentum={low=0}", "params.momentum.high: This key is missing"),
        ("params.momentum=1", "params.momentum: Input should be less than 1, not 1"),
        ("params.momentum={low=0.5, high=0.1}", "must be below high"),
        ("params.momentum={low=0, high=0.9, scale='log'}", "log scale needs low above 0"),
        ("params.momentum={low=0, high=0.9, each=[0.1]}", "does not go with"),
        ("params.momentum=[0.1, 0.9]", "A list is ambiguous"),
        ("params.momentum={choices=[]}", "at least 1 item"),
        ("params.batch_size={each=[1, 1]}", "1 is listed twice"),
        ("params.hidden_size=2.5", "valid integer"),
        ("params.hidden_size=100000", "8192"),
        ("params.learning_rate=nan", "finite"),
        ("params.optimizer=sgd", "'nesterov', 'classical' or 'adam'"),
        ("params.optimizer={low='adam', high='nesterov'}", "params.optimizer.low"),
        ("data.name=jbs", "Did you mean 'jsb'"),
        ("data=jsb", r"Expected a table, \[data\]"),
        ("variants=['V', 'V']", "'V' is listed twice"),
        ("variants=['V', 'nfg']", "Did you mean 'NFG'"),
        ("variants=[]", "Expected a list"),
        ("variants=[{name='x', base='NFG', forget_bias=1}]", "which NFG does not have"),
        ("variants=[{name='x', base='V', batch_size={each=[1]}}]", "'each' is for all variants"),
        ("trials=0", "greater than or equal to 1"),
        ("trials=999999999", "limit is 1,000,000"),
        ("name=../up", "cannot name a folder"),
        ("trials", "KEY=VALUE"),
    ],
)
def test_a_mistake_is_named(file, change, message):
    with pytest.raises(OdysseyError, match=message):
        load_study(file, changes=[change])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"trials = ", "not valid TOML"), ("a=1".encode("utf-16"), "not UTF-8"), (b"#" * 2_000_000, "limit")],
    ids=["syntax", "utf-16", "huge"],
)
def test_an_unreadable_file_is_named(file, content, message):
    file.write_bytes(content)
    with pytest.raises(OdysseyError, match=f"tiny.toml.*{message}"):
        load_study(file)


def test_arguments_as_a_script_or_a_shell_gives_them():
    own = {"name": "a, b", "base": "V", "forget_bias": np.float32(1)}
    study = load_study("jsb", np.int64(3), ["NP", own], {"params.batch_size": {"each": np.array([1, 8])}})
    assert (study.trials, study.each) == (3, {"batch_size": [1, 8]})
    assert study.variants[1].params == {"forget_bias": 1.0}
    assert load_study("jsb", variants="a, b", changes={"variants": ["V", own]}).variants == study.variants[1:]
    typed = load_study("jsb", changes=["paired=False", "params.momentum=.5"])
    assert (typed.paired, typed.params["momentum"]) == (False, 0.5)
    with pytest.raises(OdysseyError, match="needs another name"):
        load_study("jsb", variants=[{"name": "NFG", "base": "V"}])


def test_a_budget_gives_each_variant_its_widest_network():
    own = {"name": "small", "base": "V", "hidden_size": 3}
    planned = trials(trials=1, variants=["V", "NFG", "FGR", own], params={"param_budget": 5000})

    def count(width, blocks, fed_back=0):
        return blocks * width * (5 + width + 1) + (blocks - 1) * width + fed_back * width**2 + 5 * width + 5

    for width, parts in zip(drawn(planned, "hidden_size"), [(4,), (3,), (4, 9)], strict=False):
        assert count(width, *parts) <= 5000 < count(width + 1, *parts)
    assert [planned[3].columns[name] for name in ("hidden_size", "param_budget")] == [3, None]
    assert "hidden_size" not in load_study("jsb", changes=["params.param_budget=9000"]).params
    with pytest.raises(OdysseyError, match="'each' is for all variants"):
        trials(variants=[own], params={"param_budget": {"each": [300, 600]}})
    with pytest.raises(OdysseyError, match="only one of them"):
        trials(params={"param_budget": 5000, "hidden_size": 8})
    with pytest.raises(OdysseyError, match="V has 41 parameters at width 1"):
        trials(params={"param_budget": 40})


def test_a_width_that_follows_from_the_budget_is_no_setting(tmp_path):
    params = {"param_budget": {"low": 500, "high": 9000}, "init": {"choices": ["normal", "glorot"]}}
    params |= {"init_std": {"low": 0.01, "high": 0.3}}
    store = made_up_store(
        tmp_path, lambda t: t.settings.param_budget / 1e4, variants=["V", "FGR"], trials=30, params=params
    )
    assert set(odyssey.importance(store).total) == {"variant", "param_budget", "init", "init_std"}
    assert odyssey.export_optuna(store, tmp_path / "a.db") == 60
