"""The JSB study as a researcher would write it with Optuna and Flax, and nothing of Odyssey.

    python plain_flax.py JSB_Chorales.mat OUT_DIR MAX_EPOCHS

Start one per core: they share an Optuna journal, and take the queued trials in turn. It is plain but
not careless: an epoch is one compiled call, hyperparameters are traced, and validation is batched.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optuna
from flax import nnx
from optuna.storages.journal import JournalFileBackend, JournalStorage
from scipy.io import loadmat

KEYS, PATIENCE = 54, 15
VARIANTS = ["V", "NIG", "NFG", "NOG", "NIAF", "NOAF", "NP", "CIFG", "FGR"]


class Model(nnx.Module):
    def __init__(self, variant, width, rng):
        removed = {"NIG": "i", "NFG": "f", "CIFG": "f", "NOG": "o"}.get(variant)
        self.variant, self.gates = variant, tuple(gate for gate in "ifo" if gate != removed)
        n = len(self.gates)

        def weights(*shape):
            return nnx.Param(jnp.asarray(rng.normal(0, 0.1, shape).astype("float32")))

        self.W, self.R = weights(KEYS, (n + 1) * width), weights(width, (n + 1) * width)
        self.b, self.V, self.c = weights((n + 1) * width), weights(width, KEYS), weights(KEYS)
        self.p = None if variant == "NP" else weights(n, width)
        self.G = weights(3 * width, 3 * width) if variant == "FGR" else None

    def step(self, state, x):
        y, c, last_gates = state
        z, *nets = jnp.split(x @ self.W[...] + y @ self.R[...] + self.b[...], len(self.gates) + 1)
        if self.G is not None:
            nets = [
                net + extra for net, extra in zip(nets, jnp.split(last_gates @ self.G[...], 3), strict=True)
            ]

        def gate(name, c):
            if name not in self.gates:
                return 1.0
            k = self.gates.index(name)
            return jax.nn.sigmoid(nets[k] if self.p is None else nets[k] + self.p[k] * c)

        i = gate("i", c)
        f = 1 - i if self.variant == "CIFG" else gate("f", c)
        c = (z if self.variant == "NIAF" else jnp.tanh(z)) * i + c * f
        o = gate("o", c)
        y = (c if self.variant == "NOAF" else jnp.tanh(c)) * o
        return (y, c, None if self.G is None else jnp.concatenate([i, f, o])), y

    def loss(self, inputs, targets, mask):
        zero = jnp.zeros(self.R.shape[0])
        start = zero, zero, None if self.G is None else jnp.tile(zero, 3)
        _, ys = jax.lax.scan(lambda state, x: self.step(state, x), start, inputs)
        losses = optax.sigmoid_binary_cross_entropy(ys @ self.V[...] + self.c[...], targets)
        return jnp.where(mask, losses.sum(-1), 0).sum()


@jax.jit
def train_epoch(model, memory, rate, momentum, noise, key, data):
    optimizer = optax.sgd(rate * (1 - momentum), momentum, nesterov=True)
    shuffling, noising = jax.random.split(key)
    order = jax.random.permutation(shuffling, len(data[0]))
    inputs, targets, mask = (array[order] for array in data)

    def update(state, piece):
        model, memory = state
        steps, memory = optimizer.update(jax.grad(Model.loss)(model, *piece), memory)
        return (optax.apply_updates(model, steps), memory), None

    noisy = inputs + noise * jax.random.normal(noising, inputs.shape)
    return jax.lax.scan(update, (model, memory), (noisy, targets, mask))[0]


@jax.jit
def score(model, data):
    return jax.vmap(model.loss)(*data).sum() / data[2].sum()


def padded(rolls):
    longest = max(map(len, rolls))
    frames = np.stack([np.pad(roll[:, 22:76], ((0, longest - len(roll)), (0, 0))) for roll in rolls])
    mask = np.arange(1, longest) < np.array([[len(roll)] for roll in rolls])
    return jax.device_put((frames[:, :-1].astype("float32"), frames[:, 1:].astype("float32"), mask))


def objective(train, valid, test, max_epochs, trial):
    variant = trial.suggest_categorical("variant", VARIANTS)
    width = trial.suggest_int("hidden_size", 20, 200, log=True)
    rate = trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True)
    momentum = 1 - trial.suggest_float("one_minus_momentum", 0.01, 1, log=True)
    noise = trial.suggest_float("input_noise", 0, 1)
    model = Model(variant, width, np.random.default_rng(trial.number))
    memory = optax.sgd(rate, momentum).init(model)
    best, best_model, best_epoch = np.inf, model, 0
    for epoch in range(1, max_epochs + 1):
        key = jax.random.fold_in(jax.random.key(trial.number), epoch)
        model, memory = train_epoch(model, memory, rate, momentum, noise, key, train)
        metric = float(score(model, valid))
        if metric < best:
            best, best_model, best_epoch = metric, model, epoch
        if not np.isfinite(metric) or epoch - best_epoch > PATIENCE:
            break
    trial.set_user_attr("epochs", epoch)
    trial.set_user_attr("test", float(score(best_model, test)))
    return best


def open_study(folder):
    storage = JournalStorage(JournalFileBackend(str(Path(folder) / "journal.log")))
    return optuna.create_study(study_name="jsb", storage=storage, load_if_exists=True)


if __name__ == "__main__":
    data_file, folder, max_epochs = sys.argv[1:]
    matrices = loadmat(data_file)
    splits = [padded(matrices[name][0]) for name in ("traindata", "validdata", "testdata")]
    study = open_study(folder)
    while study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.WAITING]):
        study.optimize(partial(objective, *splits, int(max_epochs)), n_trials=1)
