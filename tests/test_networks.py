"""Directions, depth, packing and streams, against PyTorch and against single sequences."""

import jax
import numpy as np
import pytest
import torch
from helpers import Learner, builder, init
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from torch.nn import functional

from odyssey.cells.init import Init
from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import Dataset, Example
from odyssey.engine.unroll import SequenceLayout
from odyssey.tasks.ctc import Transcript
from odyssey.training import feed as feeding
from odyssey.training.feed import Feed
from odyssey.training.packing import balanced
from odyssey.training.settings import Settings
from odyssey.training.trial import Seeds

LENGTHS = [3, 14, 4, 2, 9, 7, 2, 8, 5, 6, 3]
INPUTS, WIDTH, OUTPUTS = 3, 5, 4
UNITS = [2.0, 0.5, 1.0, 30.0]


def made_up(task):
    rng = np.random.default_rng(0)

    def example(length):
        target = {
            "framewise": rng.integers(-1, OUTPUTS, length, np.int32),
            "classification": np.array(rng.integers(OUTPUTS), np.int32),
            "regression": rng.normal(size=OUTPUTS).astype(np.float32),
            "ctc": rng.integers(OUTPUTS - 1, size=length // 3, dtype=np.int32),
        }
        return Example(rng.normal(size=(length, INPUTS)).astype(np.float32), target[task])

    splits = [[example(length) for length in LENGTHS] for _ in range(3)]
    return Dataset(task, OUTPUTS, *splits, Codec(target_scale=UNITS))


class Twin(torch.nn.Module):
    """PyTorch's LSTM, which is NP, with a learner's weights. It takes one sequence at a time."""

    def __init__(self, learner):
        super().__init__()
        settings, weights = learner.settings, learner.named(learner.weights)
        self.lstm = torch.nn.LSTM(
            learner.feed.inputs, WIDTH, settings.depth, bidirectional=settings.bidirectional
        )
        self.head = torch.nn.Linear(*weights["V"].shape)
        for name, parameter in self.named_parameters():
            parameter.data = torch.tensor(self.ours(weights, name))
            parameter.requires_grad_("bias_hh" not in name)

    @staticmethod
    def ours(weights, name):
        if name.startswith("head"):
            return weights["V" if "weight" in name else "b"].T.copy()
        kind, side, layer, *backwards = name.removeprefix("lstm.").split("_")
        letter = "b" if kind == "bias" else "W" if side == "ih" else "R"
        array = weights[f"layers.{layer[1:]}.{len(backwards)}.{letter}"][..., [1, 2, 0, 3], :]
        return array.reshape(*array.shape[:-2], -1).T * np.float32(side == "ih" or kind == "weight")

    def judge(self, task, example):
        """The loss, and the sum behind the metric."""
        outputs, (ends, _) = self.lstm(torch.tensor(example.inputs))
        per_sequence = task in ("classification", "regression")
        logits, target = (
            self.head(ends[-2:].ravel() if per_sequence else outputs),
            torch.tensor(example.target),
        )
        if task == "regression":
            return ((logits - target) ** 2).sum() / 2, (((logits - target) * torch.tensor(UNITS)) ** 2).mean()
        if task == "ctc":
            path = [
                label for label in logits.argmax(-1).unique_consecutive().tolist() if label != OUTPUTS - 1
            ]
            loss = functional.ctc_loss(
                logits.log_softmax(-1), target, [len(logits)], [len(target)], OUTPUTS - 1, "sum"
            )
            return loss, torch.tensor(Levenshtein.distance(path, target.tolist()))
        loss = functional.cross_entropy(logits, target.long(), ignore_index=-1, reduction="sum")
        return loss, ((logits.argmax(-1) != target) & (target >= 0)).sum()

    def assert_equals(self, learner):
        for name, parameter in self.named_parameters():
            np.testing.assert_allclose(
                self.ours(learner.named(learner.weights), name), parameter.detach(), atol=2e-5
            )


@pytest.mark.parametrize(
    ("task", "depth", "batch_size"),
    [("framewise", 2, 4), ("classification", 1, 4), ("regression", 1, 1), ("ctc", 1, 4), ("ctc", 1, 1)],
)
def test_bidirectional_batches_match_pytorch_on_single_sequences(task, depth, batch_size):
    data = made_up(task)
    feed = Feed(data)
    shape = {"hidden_size": WIDTH, "depth": depth, "bidirectional": True, "batch_size": batch_size}
    learner = Learner(
        builder("NP"), Settings(learning_rate=0.05, momentum=0, init_std=0.7, **shape), feed, Seeds(0)
    )
    twin = Twin(learner)
    sgd, (grid, batches), total = torch.optim.SGD(twin.parameters(), 0.05), feed.epoch(0, 1, batch_size, 1), 0
    assert grid.lanes < batch_size or batch_size == 1  # so that packing is tested
    for numbers, lengths in zip(batches.numbers, batches.lengths, strict=True):
        sgd.zero_grad()
        losses = torch.stack([twin.judge(task, data.train[n])[0] for n in numbers[lengths > 0]])
        losses.mean().backward()
        sgd.step()
        total += losses.sum().item()

    def predictions(split):
        return sum(np.sum(e.target >= 0) if task != "regression" else 1 for e in split)

    assert learner.train_epoch(1) == pytest.approx(total / predictions(data.train), rel=1e-5)
    twin.assert_equals(learner)
    mean = sum(twin.judge(task, example)[1].item() for example in data.test) / predictions(data.test)
    assert learner.score(feed.test) == pytest.approx(mean**0.5 if task == "regression" else mean, rel=1e-5)


def test_truncated_backpropagation_carries_the_state_and_cuts_the_gradient(monkeypatch):
    monkeypatch.setattr(feeding, "_FRAMES_PER_BLOCK", 16)
    text = np.random.default_rng(0).integers(OUTPUTS, size=42).astype(np.int16)
    split = [Example(text[:-1], text[1:])]
    feed = Feed(Dataset("language", OUTPUTS, split, split, split, Codec(symbols=OUTPUTS)))
    settings = Settings(
        hidden_size=WIDTH, learning_rate=0.1, momentum=0, init_std=0.7, batch_size=2, truncation=8
    )
    learner = Learner(builder("NP"), settings, feed, Seeds(0))
    twin, symbols = Twin(learner), torch.tensor(text).long()
    sgd, states = torch.optim.SGD(twin.parameters(), 0.1), [None, None]

    def loss(start, end, state):
        outputs, state = twin.lstm(torch.eye(OUTPUTS)[symbols[start:end]], state)
        nats = functional.cross_entropy(twin.head(outputs), symbols[start + 1 : end + 1], reduction="sum")
        return nats, [part.detach() for part in state]

    for offset in (0, 8, 16):
        sgd.zero_grad()
        for lane, (first, last) in enumerate([(0, 21), (21, 41)]):
            nats, states[lane] = loss(first + offset, min(first + offset + 8, last), states[lane])
            (nats / 2).backward()
        sgd.step()
    learner.train_epoch(1)
    twin.assert_equals(learner)
    assert learner.score(feed.test) == pytest.approx(loss(0, 41, None)[0].item() / 41 / np.log(2), rel=1e-5)


@jax.jit
def ctc(logits, labels, length):
    targets, layout = jax.numpy.broadcast_to(labels, (len(logits), 1, len(labels))), SequenceLayout(length)
    loss = jax.value_and_grad(
        lambda logits: Transcript().loss(logits[:, None], targets, layout)[length - 1, 0]
    )
    return *loss(logits), Transcript().metric(logits[:, None], targets, layout)[length - 1, 0]


@given(st.lists(st.integers(0, 2), max_size=9), st.integers(0, 20), st.sampled_from([0.1, 3, 30]))
def test_ctc_matches_pytorch_down_to_the_tightest_alignment(labels, spare, confidence):
    length = max(1, len(labels) + sum(np.diff(labels) == 0) + spare)
    logits = init(spare, confidence)(40, 4)
    loss, gradient, edits = ctc(logits, np.array(labels + [-1] * (9 - len(labels))), length)
    theirs = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    expected = functional.ctc_loss(
        theirs.log_softmax(-1), torch.tensor(labels).long(), [length], [len(labels)], 3, "sum"
    )
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5, abs=1e-5)
    np.testing.assert_allclose(gradient, theirs.grad, atol=2e-4)
    path = [label for label in theirs[:length].argmax(-1).unique_consecutive().tolist() if label != 3]
    assert edits == Levenshtein.distance(path, labels)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30), st.integers(1, 30))
def test_packed_sequences_never_overlap_and_fit_the_spare_bucket(lengths, lanes):
    lanes, numbers = min(lanes, len(lengths)), np.arange(len(lengths))[None]
    batch = jax.tree.map(lambda a: a[0], balanced(numbers, numbers, np.array([lengths]), lanes))
    assert dict(zip(batch.numbers, batch.lengths, strict=True)) == dict(enumerate(lengths))
    cells = [
        (lane, first + t)
        for lane, first, n in zip(batch.lanes, batch.offsets, batch.lengths, strict=True)
        for t in range(n)
    ]
    assert cells == sorted(set(cells))
    assert all(lane < lanes for lane, _ in cells)
    assert batch.steps <= sum(lengths) // lanes + max(lengths)


def test_one_long_sequence_costs_its_own_frames_and_few_programs():
    examples = [Example(np.zeros((n, 1), np.uint8), np.array(0, np.int32)) for n in [4000, *[10] * 2000]]
    feed = Feed(Dataset("classification", 2, examples, examples, examples))
    assert feed.frames.inputs.size == 3 * 24_000
    assert feed.scoring.lanes * 4000 * len(feed.valid.blocks) == 24_000
    epochs = [feed.epoch(0, epoch, 32, 1) for epoch in range(20)]
    assert len({grid for grid, _ in epochs}) <= 2
    grid, batches = epochs[0]
    assert (
        grid.lanes * np.array(grid.buckets)[np.searchsorted(grid.buckets, batches.steps)].sum() < 2.5 * 24_000
    )


@pytest.mark.parametrize("shape", [(6, 4, 6), (3, 2, 7), (7, 3)])
def test_orthogonal_and_glorot_treat_each_gate_as_a_matrix(shape):
    weights = Init(np.random.default_rng(0), "orthogonal")(*shape)
    for matrix in weights.reshape(shape[0], -1, shape[-1]).transpose(1, 0, 2):
        np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 1, atol=1e-6)
    cell = builder("V")(100, 200, Init(np.random.default_rng(0), "glorot"))
    assert (cell.W[...].var(), cell.R[...].var()) == pytest.approx((2 / 300, 2 / 400), rel=0.02)
    assert not cell.b[...].any()


def test_chrono_spreads_the_memories_up_to_its_span():
    _, i, f, _ = builder("V", chrono=101)(1, 500, init()).b[...]
    np.testing.assert_array_equal(i, -f)
    assert np.quantile(np.exp(f), [0, 0.5, 1]) == pytest.approx([1, 50.5, 100], abs=5)
    coupled = builder("CIFG", chrono=101)(1, 2000, init()).b[1]
    assert np.median(np.exp(-coupled)) == pytest.approx(50.5, abs=5)
