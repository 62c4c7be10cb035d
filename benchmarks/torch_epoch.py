"""The peer: an epoch in PyTorch, with its validation. By default it is of the fused LSTM.

Its batches are padded, which is PyTorch's fastest way, though the backward direction then reads the padding.
"""

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch_loops import BuiltIn


def torch_epoch(data, settings, device="cpu", body=None):
    body = body or BuiltIn(
        torch.nn.LSTM(data.inputs, settings.hidden_size, bidirectional=settings.bidirectional)
    )
    body, head = (
        body.to(device),
        torch.nn.Linear(body.features * (1 + settings.bidirectional), data.outputs).to(device),
    )
    step = settings.learning_rate * (1 - settings.momentum)
    sgd = torch.optim.SGD(
        [*body.parameters(), *head.parameters()], step, settings.momentum, nesterov=True, fused=True
    )
    kind = torch.float32 if data.task == "next-frame" else torch.int64
    one_hot = torch.eye(data.inputs)
    train, valid = (
        [
            (
                (one_hot[x.tolist()] if x.ndim == 1 else torch.tensor(x).float()).to(device),
                torch.tensor(y, dtype=kind, device=device).reshape(-1, *y.shape[1:]),
            )
            for x, y in split
        ]
        for split in (data.train, sorted(data.valid, key=lambda example: len(example.inputs)))
    )

    def padded(pieces):
        xs, ys = zip(*pieces, strict=True)
        lengths = [[len(array) for array in column] for column in (xs, ys)]
        if len(pieces) == 1:
            return xs[0][:, None], ys[0][:, None], *lengths
        return pad_sequence(xs), pad_sequence(ys, padding_value=-1), *lengths

    def loss(logits, targets, frames, labels):
        if data.task == "ctc":
            return functional.ctc_loss(
                logits.log_softmax(-1), targets.T, frames, labels, data.outputs - 1, "sum"
            )
        if data.task != "next-frame":
            return functional.cross_entropy(
                logits.flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="sum"
            )
        mask = None if len(frames) == 1 else targets[..., :1] >= 0
        return functional.binary_cross_entropy_with_logits(logits, targets, mask, reduction="sum")

    def metric(logits, *rest):
        """For labels, just the best path: the peer is spared the edit distance."""
        return loss(logits, *rest) if data.task == "next-frame" else logits.argmax(-1).sum()

    # Batches of similar lengths, which is faster than one padded batch or single pieces.
    size = 256 if data.image else 16
    valid_batches = [padded(valid[first : first + size]) for first in range(0, len(valid), size)]

    def run():
        for batch in torch.randperm(len(train)).split(settings.batch_size):
            inputs, *rest = padded([train[n] for n in batch.tolist()])
            sgd.zero_grad()
            if settings.input_noise:
                inputs = inputs + settings.input_noise * torch.randn_like(inputs)
            logits = head(body(inputs))
            (loss(logits, *rest) / len(batch) if len(batch) > 1 else loss(logits, *rest)).backward()
            sgd.step()
        with torch.inference_mode():
            return sum(metric(head(body(inputs)), *rest).item() for inputs, *rest in valid_batches)

    return run
