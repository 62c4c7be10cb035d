"""Whole trials: the protocol against PyTorch, padding, noise, stopping and divergence."""

import math
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from helpers import Learner, builder, piano_rolls, train
from hypothesis import given
from hypothesis import strategies as st
from other_cells import GRU, NormalisedLSTM
from scipy import stats

from odyssey.datasets.readers.images import read_digits
from odyssey.networks.blueprint import Blueprint
from odyssey.networks.padding import padded_width
from odyssey.training import feed as feeding
from odyssey.training import trial
from odyssey.training.buckets import length_buckets
from odyssey.training.feed import Feed
from odyssey.training.noise import Noise
from odyssey.training.optimizers import Rates, Rule
from odyssey.training.settings import Settings, Stop
from odyssey.training.trial import Seeds

LENGTHS = [3, 9, 4, 1, 9, 7, 2, 8, 5, 6]
DATA = piano_rolls(LENGTHS)
WIDTH = 6


@pytest.fixture(scope="module")
def feed():
    return Feed(DATA)


class TorchTwin:
    """PyTorch's LSTM, which is NP, started from a learner's weights."""

    def __init__(self, network):
        self.lstm, self.head = torch.nn.LSTM(DATA.inputs, WIDTH), torch.nn.Linear(WIDTH, DATA.outputs)
        self.lstm.bias_hh_l0.requires_grad_(False).zero_()
        self.weights = [self.lstm.weight_ih_l0, self.lstm.weight_hh_l0, self.lstm.bias_ih_l0]
        self.weights += [self.head.weight, self.head.bias]
        for weight, array in zip(self.weights, self.in_torch_layout(network), strict=True):
            weight.data = torch.tensor(array)

    @staticmethod
    def in_torch_layout(network):
        gates = [network[f"layers.0.0.{name}"][..., [1, 2, 0, 3], :] for name in "WRb"]
        return [*(a.reshape(*a.shape[:-2], -1).T.copy() for a in gates), network["V"].T.copy(), network["b"]]

    def loss(self, example):
        inputs, targets = (torch.tensor(array, dtype=torch.float32) for array in example)
        logits = self.head(self.lstm(inputs)[0])
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"optimizer": "classical", "clip_value": 0.3, "learning_rate_decay": 0.5},
        {"optimizer": "adam", "learning_rate": 0.02, "momentum": 0.7, "weight_decay": 0.05},
        {"batch_size": 4, "clip_norm": 2.0},
    ],
    ids=["paper", "classical", "adam", "minibatches"],
)
@pytest.mark.usefixtures("optimised")
def test_updates_match_pytorch(feed, changes):
    """Two epochs: twenty updates at batch size 1."""
    s = Settings(**{"hidden_size": WIDTH, "learning_rate": 0.2, "momentum": 0.8} | changes)
    learner = Learner(builder("NP"), s, feed, Seeds(0))
    twin = TorchTwin(learner.named(learner.weights))
    start = [weight.detach().clone() for weight in twin.weights]
    if s.optimizer == "adam":
        optimizer = torch.optim.Adam(twin.weights, s.learning_rate, (s.momentum, 0.999), 1e-8, s.weight_decay)
    else:
        rate = s.learning_rate * (1 - s.momentum)
        optimizer = torch.optim.SGD(twin.weights, rate, s.momentum, nesterov=s.optimizer == "nesterov")
    decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, s.learning_rate_decay)
    by_start = dict(zip(np.cumsum([0, *LENGTHS[:-1]]), DATA.train, strict=True))

    for epoch in (1, 2):
        total = 0.0
        batches = feed.epoch(0, epoch, s.batch_size, 1)[1]
        for starts, lengths in zip(batches.starts, batches.lengths, strict=True):
            optimizer.zero_grad()
            losses = torch.stack([twin.loss(by_start[start]) for start in starts[lengths > 0]])
            losses.mean().backward()
            if s.clip_value:
                torch.nn.utils.clip_grad_value_(twin.weights, s.clip_value)
            if s.clip_norm:
                torch.nn.utils.clip_grad_norm_(twin.weights, s.clip_norm)
            optimizer.step()
            total += losses.sum().item()
        decay.step()
        assert learner.train_epoch(epoch) == pytest.approx(total / sum(LENGTHS), rel=1e-5)

    for ours, theirs, first in zip(
        twin.in_torch_layout(learner.named(learner.weights)), twin.weights, start, strict=True
    ):
        assert (theirs - first).abs().max() > 1e-3
        np.testing.assert_allclose(ours, theirs.detach(), atol=5e-6)
    for blocks, split in ((feed.valid, DATA.valid), (feed.test, DATA.test)):
        expected = sum(twin.loss(example).item() for example in split) / sum(LENGTHS)
        assert learner.score(blocks) == pytest.approx(expected, rel=1e-5)


def curve(result):
    return [value for epoch in result.history for value in epoch[1:3]] + [result.test_metric]


@pytest.mark.parametrize(
    ("cell", "batch_size"),
    [
        (builder("FGR"), 1),
        (builder("NOAF"), 3),
        (Blueprint(GRU, paddable=True), 1),
        (Blueprint(NormalisedLSTM), 3),
    ],
    ids=["FGR", "NOAF", "GRU", "normalised"],
)
def test_padding_changes_no_result(monkeypatch, cell, batch_size):
    settings = Settings(
        hidden_size=WIDTH,
        learning_rate=0.1,
        input_noise=0.2,
        dropout=0.2,
        depth=2,
        clip_norm=3.0,
        batch_size=batch_size,
    )
    monkeypatch.setattr(feeding, "length_buckets", lambda lengths, longest: (4, longest))
    padded = train(cell, settings, Stop(max_epochs=3), Feed(DATA), Seeds(0))
    monkeypatch.setattr(trial, "padded_width", lambda width, step: width)
    monkeypatch.setattr(feeding, "length_buckets", lambda lengths, longest: (longest,))
    exact = train(cell, settings, Stop(max_epochs=3), Feed(DATA), Seeds(0))
    assert curve(padded) == pytest.approx(curve(exact), rel=2e-5)
    assert padded.n_params == exact.n_params


def test_spare_weights_stay_exactly_zero(feed):
    learner = Learner(builder("FGR"), Settings(hidden_size=WIDTH, learning_rate=0.1), feed, Seeds(0))
    learner.train_epoch(1)
    arrays = jax.tree.leaves(learner.weights)
    assert sum(array.size for array in arrays) > learner.n_params(0) == sum(map(np.count_nonzero, arrays))


def test_scoring_in_several_blocks_gives_the_same_metric(monkeypatch, feed):
    monkeypatch.setattr(feeding, "_FEWEST_LANES", 1)
    monkeypatch.setattr(feeding, "_FRAMES_PER_BLOCK", 4 * max(LENGTHS))
    finer, settings = Feed(DATA), Settings(hidden_size=WIDTH, init_std=1.0)
    assert len(finer.valid.blocks) > len(feed.valid.blocks)
    first, second = (Learner(builder("V"), settings, own, Seeds(0)).score(own.valid) for own in (feed, finer))
    assert first == pytest.approx(second, rel=1e-6)


def test_a_trial_repeats_bit_for_bit_and_its_seed_matters(feed):
    settings = Settings(hidden_size=WIDTH, learning_rate=0.1, input_noise=0.3)
    a, b, other = (
        train(builder("NP"), settings, Stop(max_epochs=2), feed, Seeds(seed)) for seed in (1, 1, 2)
    )
    assert curve(a) == curve(b) != curve(other)


ROWS = np.arange(2000).reshape(1000, 2)


def noise(epoch, **settings):
    settings = Settings(**settings)
    return Noise.of(Rule.of(settings), Rates.at(settings, 1), np.array([1, 2], np.uint32), epoch)


def test_dropout_keeps_the_mean_and_differs_by_layer():
    first, second = (
        np.ravel(noise(1, dropout=0.25).dropout(ROWS)(np.ones((1000, 2, 10)), n)) for n in (0, 1)
    )
    assert np.unique(first) == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.015)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_noise_is_gaussian_and_fresh():
    first, second = (np.ravel(noise(n, input_noise=0.5).added(np.zeros((1000, 2, 10)), ROWS)) for n in (1, 2))
    assert first.std() == pytest.approx(0.5, rel=0.02)
    assert np.mean(np.abs(first) < 0.5) == pytest.approx(0.683, abs=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert stats.kstest(first, stats.norm(0, 0.5).cdf).pvalue > 0.001
    assert np.abs(np.corrcoef(first.reshape(-1, 20).T) - np.eye(20)).max() < 0.13


@pytest.mark.parametrize("setting", ["input_noise", "dropout"])
def test_noise_is_fresh_each_epoch_and_only_in_training(feed, setting):
    frozen = Settings(hidden_size=WIDTH, learning_rate=1e-30, init_std=1.0)
    quiet, noisy = (
        train(builder("NP"), replace(frozen, **{setting: strength}), Stop(max_epochs=2), feed, Seeds(0))
        for strength in (0.0, 0.5)
    )
    assert len({epoch.valid_metric for epoch in quiet.history + noisy.history}) == 1
    assert quiet.history[0].train_loss == pytest.approx(quiet.history[1].train_loss)
    assert noisy.history[0].train_loss != pytest.approx(noisy.history[1].train_loss, rel=1e-4)


def test_each_epoch_has_its_own_order_of_all_sequences(feed):
    first, second = (feed.epoch(0, epoch, 1, 1)[1].starts.ravel() for epoch in (1, 2))
    assert sorted(first) == sorted(second) == list(feed.starts[: len(LENGTHS)])
    assert list(first) != list(second)


def test_it_stops_after_more_than_patience_and_tests_the_best_epoch(feed):
    settings = Settings(hidden_size=WIDTH, learning_rate=0.3)
    result = train(builder("NP"), settings, Stop(max_epochs=100, patience=4), feed, Seeds(0))
    assert result.best == min(result.history, key=lambda epoch: epoch.valid_metric)
    assert len(result.history) == result.best.epoch + 5
    cut = train(builder("NP"), settings, Stop(max_epochs=result.best.epoch), feed, Seeds(0))
    assert result.test_metric == cut.test_metric


def test_divergence_is_recorded_and_stops_the_trial(feed):
    settings = Settings(hidden_size=WIDTH, learning_rate=1e20)
    result = train(builder("NIAF+NOAF"), settings, Stop(), feed, Seeds(0))
    assert result.diverged
    assert (len(result.history), result.best, result.test_metric) == (1, None, None)
    assert result.history[0].valid_metric is None


def test_digits_are_learned_and_nan_logits_are_no_answer():
    feed = Feed(read_digits(4))
    settings = Settings(hidden_size=16, learning_rate=0.02, optimizer="adam", batch_size=16)
    assert train(builder("V"), settings, Stop(max_epochs=12), feed, Seeds(0)).test_metric < 0.15
    learner = Learner(builder("V"), settings, feed, Seeds(0))
    assert math.isnan(learner.score(feed.valid, jax.tree.map(lambda a: a * np.nan, learner.weights)))


@given(st.integers(1, 8192))
def test_padded_widths_are_close_and_stable(width):
    padded = padded_width(width)
    assert width <= padded < max(width + 16, 1.125 * width + 1)
    assert padded_width(padded) == padded


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=200), st.integers(0, 50))
def test_buckets_hold_every_length(lengths, extra):
    buckets = length_buckets(np.array(lengths), max(lengths) + extra)
    assert list(buckets) == sorted(set(buckets))
    assert buckets[-1] == max(lengths) + extra


def test_buckets_follow_the_lengths():
    assert length_buckets(np.array([10] * 50 + [100] * 50), 100) == (10, 100)
    assert length_buckets(np.array([98, 99, 100]), 100) == (100,)
