"""Each relative of the LSTM as its paper's equations: plain PyTorch loops, for one example.

`logits(name, weights, inputs, settings)` takes weights by the names that a model file has.
"""

import torch
from torch import exp, sigmoid, tanh
from torch.nn.functional import logsigmoid, pad

PHI = {"tanh": tanh, "relu": torch.relu, "identity": lambda x: x}


def under(weights, prefix, layer=None):
    own = {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}
    return own if layer is None else {name: w[layer] for name, w in own.items()}


def dot(x, W):
    return torch.tensordot(x, W, 1)


def highway(w, x, phi, drive=0):
    net = dot(x, w["W"]) + w["b"] + drive
    T = sigmoid(net[1])
    return phi(net[0]) * T + x * (sigmoid(net[2]) if len(net) == 3 else 1 - T)


def step(name, w, s, state, x):
    h, a = state[0], dot(x, w["W"]) + w.get("b", 0)
    match name:
        case "RNN" | "IRNN":
            return [PHI[s.get("activation", "relu")](a[0] + h @ w["R"])]
        case "GRU":
            r, z = sigmoid(a[:2] + dot(h, w["R"][:, :2]))
            recurrent = (r * h) @ w["Rn"] if s["reset"] == "before" else r * (h @ w["R"][:, 2] + w["bn"])
            return [z * h + (1 - z) * tanh(a[2] + recurrent)]
        case "JANET":
            f, c = a + dot(h, w["R"])
            return [sigmoid(f) * h + (1 - sigmoid(f - 1)) * tanh(c)]
        case "minGRU":
            return [(1 - sigmoid(a[0])) * h + sigmoid(a[0]) * a[1]]
        case "minLSTM":
            f, i = sigmoid(a[:2])
            return [(f * h + i * a[2]) / (f + i)]
        case "sLSTM":  # without the stabiliser, which changes nothing in exact arithmetic
            z, i, f, o = a + dot(h, w["R"])
            c, n = exp(logsigmoid(f)) * state[1] + exp(i) * tanh(z), sigmoid(f) * state[2] + exp(i)
            return [sigmoid(o) * c / n, c, n]
    for n in range(s["recurrence_depth"]):
        layer, drive = under(w, f"transition.{n}."), a if n == 0 else 0
        if name == "DTS-RNN" and n:
            drive = state[0] @ w["S"][:, n - 1]
        h = highway(layer, h, tanh, drive) if name == "RHN" else tanh(h @ layer["W"] + layer["b"] + drive)
    return [h]


def recurrent(name, weights, xs, s):
    for layer in range(s["depth"]):
        w, state, ys = under(weights, f"layers.{layer}.0."), [xs.new_zeros(s["hidden_size"])] * 3, []
        for x in xs:
            state = step(name, w, s, state, x)
            ys.append(state[0])
        xs = torch.stack(ys)
    return xs


def feed_forward(name, weights, xs, s):
    phi, x = PHI[s["activation"]], xs.flatten()
    has_entry = s["widen"] == "projection"
    x = (
        phi(x @ weights["entry.W"] + weights["entry.b"])
        if has_entry
        else pad(x, (0, s["hidden_size"] - len(x)))
    )
    for layer in range(s["depth"] - has_entry):
        w = under(weights, "layers.", layer)
        if name == "residual":
            x = x + phi(x @ w["hidden.W"] + w["hidden.b"]) @ w["V"]
        else:
            x = highway(w, x, phi) if name == "highway" else phi(x @ w["W"] + w["b"])
    return x[None]


def affine(w, sides):
    return (
        dot(torch.cat([side[0] for side in sides]), torch.cat([w[f"W.{j}"] for j in range(len(sides))]))
        + w["b"]
    )


def block(name, weights, layer, s, sides):
    w = under(weights, "layers.", None if s["tied"] else layer)
    if name == "MDLSTM":
        g, i, o, *f = affine(under(w, "affine."), sides)
        m = sigmoid(f[0]) * sides[0][1] + sigmoid(f[1]) * sides[1][1] + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(m)
        return [h, m], [h, m], [h]

    def transform(k, seen):
        net = affine(under(w, f"dimensions.{k}."), seen)
        if k == len(sides) - 1 and not s["depth_memory"]:
            return [PHI[s["activation"]](net[0])]
        u, f, o = sigmoid(net[:3])
        m = f * sides[k][1] + u * tanh(net[3])
        return [o * tanh(m), m]

    new = [transform(k, sides) for k in range(len(sides))]
    if (first := {"time": 0, "depth": len(sides) - 1}.get(s.get("priority"))) is not None:
        new[first] = transform(first, [*new[:first], sides[first], *new[first + 1 :]])
    return new


def entering(weights, x):
    return [x @ W for W in under(weights, "entry.").values()]


def grid_1d(name, weights, xs, s):
    side = entering(weights, xs.flatten())
    for layer in range(s["depth"]):
        (side,) = block(name, weights, layer, s, [side])
    return torch.cat(side)[None]


def grid_2d(name, weights, xs, s):
    states, ys = [[xs.new_zeros(s["hidden_size"])] * 2] * s["depth"], []
    for x in xs:
        side = entering(weights, x)
        for layer in range(s["depth"]):
            states[layer], side = block(name, weights, layer, s, [states[layer], side])
        ys.append(torch.cat(side))
    return torch.stack(ys)


def sweep(name, weights, layer, s, places, rows, columns, lefts, tops):
    tops = dict(tops)
    for row in rows:
        left = lefts[row]
        for column in columns:
            sides = [left, tops[column], places[row, column]]
            left, tops[column], places[row, column] = block(name, weights, layer, s, sides)


def image_grid(name, weights, image, s):
    size, zero = s["patch"], [image.new_zeros(s["hidden_size"])] * 2
    image = pad(image, (0, -image.shape[1] % size, 0, -image.shape[0] % size))
    rows, columns = (range(0, side, size) for side in image.shape)
    places = {
        (r, c): entering(weights, image[r : r + size, c : c + size].flatten()) for r in rows for c in columns
    }
    for layer, (down, across) in zip(range(s["depth"]), [(1, 1), (-1, -1), (1, -1), (-1, 1)], strict=False):
        edges = dict.fromkeys(rows, zero), dict.fromkeys(columns, zero)
        sweep(name, weights, layer, s, places, rows[::down], columns[::across], *edges)
    return torch.cat([array for side in places.values() for array in side])[None]


def reencoder(name, weights, xs, s):
    end = int(xs[:, 0].argmax())
    tokens = {n: entering(weights, x) for n, x in enumerate(xs)}
    rows, columns = range(end, len(xs)), range(end)
    places = {(r, c): tokens[c][: 1 + s["depth_memory"]] for r in rows for c in columns}
    for layer in range(s["depth"]):
        order = columns[:: (-1) ** layer]
        sweep(name, weights, layer, s, places, rows, order, tokens, tokens)
    return pad(torch.stack([torch.cat(places[row, order[-1]]) for row in rows]), (0, 0, end, 0))


NETWORKS = dict.fromkeys(["plain", "highway", "residual"], feed_forward) | {
    "Grid1D": grid_1d,
    "Grid2D": grid_2d,
    "Grid3D": image_grid,
    "MDLSTM": image_grid,
    "Reencoder": reencoder,
}


def logits(name, weights, inputs, settings):
    return NETWORKS.get(name, recurrent)(name, weights, inputs, settings) @ weights["V"] + weights["b"]
